"""Sleeping, reloading weights and profiling, on a running engine."""

import gzip
import json

import pytest

from tests.support import quantized
from tests.support.engines import WARM, engine, generate, no_new_shapes
from tests.support.families import random_family
from tests.support.models import assert_agrees, logprob_errors, random_prompts, save_model

pytestmark = [
    pytest.mark.engine,
    pytest.mark.release(">=0.26"),
    pytest.mark.usefixtures("plugin"),
]

PROMPTS = random_prompts([3, 40])


def reload(llm, path=None):
    llm.collective_rpc("reload_weights", kwargs={"weights_path": path})
    llm.reset_prefix_cache()


@pytest.mark.parametrize("level", [1, 2])
def test_sleep(simulator, llama, level):
    with engine(llama.path, enable_sleep_mode=True) as llm:
        generate(llm, PROMPTS)
        awake = simulator.counters().device_bytes
        llm.sleep(level)
        freed = awake - simulator.counters().device_bytes
        llm.wake_up(["weights"])
        weights = simulator.counters().device_bytes - (awake - freed)
        if level == 2:
            reload(llm)
        llm.wake_up(["kv_cache"])
        assert_agrees(llama.reference, generate(llm, PROMPTS))
    assert weights >= sum(weight.nbytes for weight in llama.reference.parameters())
    assert (
        freed - weights == 128 * 16 * 3 * 2 * 32 * 4
    )  # Blocks, tokens, layers, and a token's bytes.


@pytest.mark.slow
def test_graphs_outlive_sleep_and_reloading(simulator, tmp_path):
    """With MLA, whose absorbed weights must be made anew, and with experts."""
    first, second = (random_family("deepseek_v3", seed=seed) for seed in (0, 1))
    with engine(save_model(first, tmp_path / "first"), enable_sleep_mode=True, **WARM) as llm:
        llm.sleep(1)
        llm.wake_up()
        with no_new_shapes(simulator):
            assert_agrees(first, generate(llm, PROMPTS))
        reload(llm, save_model(second, tmp_path / "second"))
        with no_new_shapes(simulator):
            assert_agrees(second, generate(llm, PROMPTS))


@pytest.mark.slow
@pytest.mark.parametrize("maker", ["awq", "FP8"])
def test_reloading_quantized_weights(simulator, tmp_path, maker):
    """On Gaudi 2, FP8 weights are halved again."""
    first, second = (
        quantized.Checkpoint(
            random_family("qwen3_moe", seed=seed, moe_intermediate_size=64),
            tmp_path / str(seed),
            *(quantized.awq() if maker == "awq" else quantized.compressed(maker)),
        )
        for seed in (0, 1)
    )
    with simulator.simulate("gaudi2"), engine(first.path, enable_sleep_mode=True) as llm:
        llm.sleep(2)
        llm.wake_up()
        reload(llm, second.path)
        results = generate(llm, PROMPTS)
    rounding = quantized.by_stored_scale("gaudi2") if maker == "FP8" else None
    assert logprob_errors(second.reference(rounding), results).median() < 1e-4


def test_reloading_needs_a_checkpoint(llama):
    refused = pytest.raises(NotImplementedError, match="dummy")
    with engine(llama.path, load_format="dummy") as llm, refused:
        reload(llm)


def test_a_profile_holds_our_steps(llama, tmp_path):
    profiler = {"profiler": "torch", "torch_profiler_dir": str(tmp_path)}
    with engine(
        llama.path, profiler_config={**profiler, "torch_profiler_with_stack": False}
    ) as llm:
        llm.start_profile("mine")
        generate(llm, PROMPTS[:1], max_tokens=3)
        llm.stop_profile()
    (trace,) = tmp_path.glob("mine*.json.gz")
    names = [
        event["name"] for event in json.loads(gzip.decompress(trace.read_bytes()))["traceEvents"]
    ]
    steps = sorted(name for name in names if name.startswith("hpu_step"))
    assert steps == ["hpu_step_1_requests_1_tokens"] * 2 + ["hpu_step_1_requests_3_tokens"]
    assert any(name.startswith("hpu::") for name in names)
