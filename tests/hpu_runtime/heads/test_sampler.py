"""The sampler's distributions, on logits made up for the purpose."""

import copy
from collections import Counter
from contextlib import nullcontext

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

pytestmark = pytest.mark.engine

PROBABILITIES = torch.tensor([0.4, 0.25, 0.15, 0.1, 0.06, 0.03, 0.009, 0.001])
SAMPLES = 20_000


def make_request(seed, length=1, **options):
    from vllm import SamplingParams

    from hpu_runtime.batch.requests import Request

    params = options.pop("params", None) or SamplingParams(**options)
    params = copy.copy(params)
    params.seed = seed
    return Request(f"{seed}-{length}", params, 1, [0] * length, [], 0)


@pytest.fixture
def sample(plugin, hpu):
    from hpu_runtime.compiler import Compiler
    from hpu_runtime.heads.sampler import Sampler, Settings

    def sample(probabilities, draws):
        sampler = Sampler(Settings(probabilities.shape[1]), Compiler(enabled=False))
        for request, _ in draws:
            sampler.admit(request)
        return sampler.sample(probabilities.log().to(hpu), draws, {}).read().tokens

    return sample


def assert_distributed(outcomes, probabilities):
    """Pearson's test. A true distribution fails it one time in ten thousand seeds."""
    counts = Counter(outcomes)
    expected = probabilities.double() * len(outcomes)
    observed = torch.tensor([counts[index] for index in range(len(expected))])
    chi2 = ((observed - expected) ** 2 / expected).sum()
    assert torch.special.gammaincc(torch.tensor((len(expected) - 1) / 2).double(), chi2 / 2) > 1e-4


@pytest.mark.parametrize("varied", ["seed", "position"])
def test_draws_follow_the_tempered_distribution(sample, varied):
    from vllm import SamplingParams

    params = SamplingParams(temperature=1.5)
    keys = [(n, 1) if varied == "seed" else (n // 200, 1 + n % 200) for n in range(SAMPLES)]
    draws = [(make_request(*key, params=params), ()) for key in keys]
    tokens = sample(PROBABILITIES.expand(SAMPLES, -1), draws)
    assert_distributed(tokens, (PROBABILITIES.log() / 1.5).softmax(-1))


class SaturatingSums(TorchDispatchMode):
    """As a card adds integers."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **(kwargs or {}))
        if op.overloadpacket.__name__ in ("add", "sub") and result.dtype == torch.int32:
            exact = op(*(torch.as_tensor(each).long() for each in args), **(kwargs or {}))
            return exact.clamp(-(2**31), 2**31 - 1).int()
        return result


@pytest.mark.parametrize("sums", [nullcontext, SaturatingSums], ids=["wrapping", "saturating"])
def test_the_noise_is_right_however_sums_overflow(plugin, sums):
    from hpu_runtime.heads.kernels import perturb

    draws, generator = 100_000, torch.Generator().manual_seed(0)
    probabilities = torch.randn(64, generator=generator).softmax(0)
    keys = torch.randint(-(2**31), 2**31, (draws, 2), generator=generator).int()
    with sums():
        overflowed = (torch.tensor(2**31 - 1, dtype=torch.int32) + 1).item()
        scores = perturb(probabilities.log().expand(draws, -1), keys, torch.ones(draws, 1))
    assert overflowed == (2**31 - 1 if sums is SaturatingSums else -(2**31))
    assert_distributed(scores.argmax(1).tolist(), probabilities)


def test_unlikely_tokens_of_a_large_vocabulary_get_their_share(sample):

    probabilities = torch.full((2000,), 0.5 / 1999)
    probabilities[0] = 0.5
    draws = [(make_request(seed), ()) for seed in range(3000)]
    tokens = sample(probabilities.expand(3000, -1), draws)
    groups = torch.zeros(21).index_add_(0, (torch.arange(2000) + 99) // 100, probabilities)
    assert_distributed([(token + 99) // 100 for token in tokens], groups)


@pytest.mark.parametrize("draft", [0, 3])
def test_rejection_sampling_keeps_the_targets_distribution(sample, draft):
    """Two tokens of a Markov chain, the second from the draft's row if the draft was accepted."""
    from vllm import SamplingParams

    from hpu_runtime.heads.outputs import accept

    first = torch.tensor([0.5, 0.3, 0.15, 0.05])
    after = torch.stack([first.roll(shift + 1) for shift in range(4)])
    params = SamplingParams()
    requests = [make_request(seed, params=params) for seed in range(SAMPLES)]
    draws = [(request, drafts) for request in requests for drafts in ((), (draft,))]
    accept(draws, sample(torch.stack((first, after[draft])).repeat(SAMPLES, 1), draws))

    rejected = [request for request in requests if len(request.tokens) == 2]
    assert 1 - len(rejected) / SAMPLES == pytest.approx(first[draft].item(), abs=0.015)
    draws = [(request, ()) for request in rejected]
    accept(draws, sample(after[[request.tokens[1] for request in rejected]], draws))
    pairs = [4 * request.tokens[1] + request.tokens[2] for request in requests]
    assert_distributed(pairs, (first[:, None] * after).flatten())


def test_nothing_is_awaited_until_the_result_is_asked_for(plugin, simulator, hpu):
    from hpu_runtime.compiler import Compiler
    from hpu_runtime.heads.sampler import Sampler, Settings

    sampler = Sampler(Settings(8, reports_candidates=True), Compiler(enabled=False))
    request = make_request(0, top_k=3, logprobs=2, presence_penalty=1.0)
    sampler.admit(request)
    before = simulator.counters().device_reads
    drawn = sampler.sample(PROBABILITIES.log()[None].to(hpu), [(request, ())], {})
    # In strict mode a copy holds NaN until something has waited for it.
    assert drawn._download._copy.isnan().all()
    assert drawn.read().candidates[0].tolist() == [0, 1, 2]
    assert simulator.counters().device_reads == before + 1
