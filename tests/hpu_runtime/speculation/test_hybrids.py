"""A recurrent state must end a step after the last accepted draft, and nowhere else."""

import random

import pytest

from tests.support.engines import engine, generate, metric, tokens_of, worker_of
from tests.support.families import random_family
from tests.support.models import assert_agrees, random_prompts, save_model
from tests.support.mtp import add_qwen_layer

pytestmark = [pytest.mark.engine, pytest.mark.release(">=0.26"), pytest.mark.usefixtures("plugin")]

COUNT = 3
NGRAM = {"method": "ngram", "num_speculative_tokens": COUNT, "prompt_lookup_min": 1}
MTP = {"method": "mtp", "num_speculative_tokens": COUNT}
LIMITS = {"max_model_len": 224, "max_num_batched_tokens": 140}


def tell_drafter(llm, results):
    """From now on it drafts those results' tokens, up to a random place where it goes wrong."""
    drafter, choose = worker_of(llm).runner.drafter, random.Random(0)
    known = {
        tuple(r.prompt_token_ids[:3]): [*r.prompt_token_ids, *r.outputs[0].token_ids]
        for r in results
    }
    propose = drafter.propose

    def informed(requests, passes):
        drafts = propose(requests, passes)
        for request in requests:
            if request.id in drafts:
                right = known[tuple(request.tokens[:3])][len(request.tokens) :]
                drafts[request.id] = (right[: choose.randrange(COUNT + 2)] + [1] * COUNT)[:COUNT]
        return drafts

    drafter.propose = informed


def assert_keeps_states(model, path, speculation, **options):
    prompts = random_prompts([3, 14, 30, 47, 62])
    with engine(path, speculative_config=speculation, **LIMITS, **options) as llm:
        first = generate(llm, prompts, max_tokens=70)
        tell_drafter(llm, first)
        llm.reset_prefix_cache()
        before = metric(llm, "vllm:spec_decode_num_accepted_tokens")
        results = generate(llm, prompts, max_tokens=70)
        assert metric(llm, "vllm:spec_decode_num_accepted_tokens") > before + 150
        assert tokens_of(results) == tokens_of(first)
        # These find pages that ended among a step's drafts.
        longer = [
            [*prompt, *tokens, 9]
            for prompt, tokens in zip(prompts, tokens_of(results), strict=True)
        ]
        followers = generate(llm, longer, max_tokens=5)
        preemptions = metric(llm, "vllm:num_preemptions")
    assert_agrees(model, results + followers)
    return followers, preemptions


@pytest.mark.parametrize(
    "family",
    [
        "qwen3_next",
        *(pytest.param(x, marks=pytest.mark.slow) for x in ("granitemoehybrid", "lfm2", "mamba2")),
    ],
)
def test_ngram(tmp_path, family):
    model = random_family(family)
    followers, _ = assert_keeps_states(
        model, save_model(model, tmp_path), NGRAM, enable_prefix_caching=True
    )
    assert any(each.num_cached_tokens > 62 for each in followers)


@pytest.mark.parametrize("cached", [pytest.param(False, marks=pytest.mark.slow), True])
def test_mtp_under_preemption(tmp_path, cached):
    """Scheduling is asynchronous, and a pass ends between a request's drafts."""
    model = random_family("qwen3_next", head_dim=16, num_nextn_predict_layers=1)
    path = save_model(model, tmp_path / "model")
    add_qwen_layer("qwen3_next", path, tmp_path / "extra", head_dim=16)
    options = {"num_gpu_blocks_override": 26, "env": {"VLLM_DECODE_BS_BUCKET_MAX": "6"}}
    _, preemptions = assert_keeps_states(model, path, MTP, enable_prefix_caching=cached, **options)
    assert preemptions > 0
