"""A request that overflows fails, and harms no other: not in its batch, nor through its blocks."""

import pytest

from tests.support.engines import engine, generate, metric, tokens_of
from tests.support.experts import random_deepseek
from tests.support.models import (
    assert_agrees,
    healthy_prompts,
    overflowing,
    random_model,
    save_model,
)

pytestmark = [pytest.mark.engine, pytest.mark.core]

GOOD = healthy_prompts([20, 45])
(PREFIX,) = healthy_prompts([40], seed=1)
BAD = [*PREFIX, 7, *GOOD[0]]
FREE = {"logit_bias": {0: -100, 7: -100}, "max_tokens": 6}
MODELS = {
    "dense": lambda: random_model("llama", num_hidden_layers=3),
    "window and cap": lambda: random_model(
        "gemma2", sliding_window=20, head_dim=16, hidden_act="gelu_pytorch_tanh"
    ),
    "latent and experts": random_deepseek,
}
newer = pytest.mark.release(">=0.20")


@pytest.fixture(scope="module")
def saved(plugin, tmp_path_factory):
    def save(model):
        return save_model(model, tmp_path_factory.mktemp("overflowing"))

    return save


@pytest.mark.parametrize("kind", [*list(MODELS)[:2], pytest.param(list(MODELS)[2], marks=newer)])
def test_neighbours_and_successors_are_unharmed(saved, kind):
    model = overflowing(MODELS[kind]())
    several = {"VLLM_PROMPT_BS_BUCKET_MAX": "4"}
    blocks = {"num_gpu_blocks_override": 17, "disable_hybrid_kv_cache_manager": True}
    with engine(saved(model), env=several, **blocks) as llm:
        bad, *beside = generate(llm, [BAD, *GOOD], max_tokens=6)
        (sharing,) = generate(llm, [[*PREFIX, 8]], max_tokens=6)
        generate(llm, [[7] * 250], max_tokens=1)  # Every block now holds its NaNs.
        after = generate(llm, healthy_prompts([3, 33, 70], seed=2), max_tokens=6)
    assert bad.outputs[0].finish_reason == "error"
    assert sharing.num_cached_tokens == 32
    assert_agrees(model, [*beside, sharing, *after])


def test_the_request_that_overflows_fails(saved):
    """In float16, as it happens to users. vLLM's metric counts the request."""
    path = saved(overflowing(MODELS["dense"](), factor=60))
    with engine(path, dtype="float16", env={"VLLM_COMPUTE_NANS_IN_LOGITS": "1"}) as llm:
        alone = tokens_of(generate(llm, GOOD, **FREE))
        llm.reset_prefix_cache()
        *beside, bad = generate(llm, [*GOOD, BAD], **FREE)
        (later,) = generate(llm, GOOD[:1], logit_bias={7: 100})
        assert metric(llm, "vllm:corrupted_requests") == 2
    assert tokens_of(beside) == alone
    assert [result.outputs[0].finish_reason for result in (bad, later)] == ["error"] * 2
    assert tokens_of([bad, later]) == [[], [7]]
    assert [len(result.outputs[0].logprobs) for result in (bad, later)] == [0, 1]


@pytest.mark.release(">=0.35")
def test_engine_stops_if_the_user_asks_for_that(saved):
    path = saved(overflowing(MODELS["dense"]()))
    with (
        engine(path, env={"VLLM_RAISE_ON_LOGIT_NANS": "1"}) as llm,
        pytest.raises(RuntimeError, match="NaNs in their logits"),
    ):
        generate(llm, [BAD])
