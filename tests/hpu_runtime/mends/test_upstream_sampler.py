"""vLLM's own logprob ranking, which releases before 0.34 have."""

import pytest
import torch

pytestmark = pytest.mark.engine

LOGPROBS = torch.tensor(
    [[-3.0, -1.0, -2.0, -4.0], [-1.0, -2.0, -3.0, -4.0], [-4.0, -3.0, -2.0, -1]]
)


def check(gather, hpu):
    ids, values, ranks = gather(LOGPROBS.to(hpu), 2, torch.tensor([0, 0, 0], device=hpu))[:3]
    assert ranks.tolist() == [3, 1, 4]
    assert ids.tolist() == [[0, 1, 2], [0, 0, 1], [0, 3, 2]]
    assert values.tolist() == [[-3, -1, -2], [-1, -1, -2], [-4, -1, -2]]


@pytest.mark.release("<0.34")
def test_ranks(plugin, hpu):
    from vllm.v1.sample.sampler import Sampler

    check(Sampler.gather_logprobs, hpu)


@pytest.mark.release(">=0.20,<0.34")
def test_ranks_when_compiled(plugin, hpu):
    from vllm.v1.sample.sampler import Sampler

    check(torch.compile(Sampler.gather_logprobs, backend="hpu_backend", fullgraph=True), hpu)
