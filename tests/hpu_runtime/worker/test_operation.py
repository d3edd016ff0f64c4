"""Sleeping and profiling, on a running engine."""

import gzip
import json

import pytest

from tests.support.engines import engine, generate
from tests.support.models import assert_agrees, random_prompts

pytestmark = [
    pytest.mark.engine,
    pytest.mark.release(">=0.26"),
    pytest.mark.usefixtures("plugin"),
]

PROMPTS = random_prompts([3, 40])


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
            llm.collective_rpc("reload_weights")
        llm.wake_up(["kv_cache"])
        assert_agrees(llama.reference, generate(llm, PROMPTS))
    assert weights >= sum(weight.nbytes for weight in llama.reference.parameters())
    cache = 128 * 16 * 3 * 2 * 32 * 4  # Blocks, tokens, layers, and a token's bytes.
    assert cache <= freed - weights < cache + 1024  # The last step's tokens go too.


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
