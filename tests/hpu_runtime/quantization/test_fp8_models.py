"""FP8 checkpoints in the real engine, against transformers on the dequantized weights."""

import gc
import os
import subprocess
import sys
from importlib import metadata
from itertools import product
from pathlib import Path

import pytest
from packaging.version import Version

from tests.support.engines import engine, generate, import_architecture
from tests.support.experts import (
    MARKS,
    assert_stays_warm,
    one_rank,
    random_deepseek,
    random_mixtral,
)
from tests.support.fp8 import LIMITS, Fp8Checkpoint
from tests.support.models import logprob_errors, random_model, random_prompts

pytestmark = MARKS

# 128 divides neither the hidden size nor the sizes of the latents. vLLM itself needs whole blocks
# where it fuses two projections.
SIZES = {"hidden_size": 200, "intermediate_size": 256}
LLAMA = {**SIZES, "head_dim": 64, "num_hidden_layers": 3}
MODELS = {
    "dense": (lambda: random_model("llama", **LLAMA), (128, 128)),
    "experts": (
        lambda: random_deepseek(
            **SIZES, q_lora_rank=128, moe_intermediate_size=128, n_routed_experts=8
        ),
        (128, 128),
    ),
    "tensor scales": (random_mixtral, None),
}


@pytest.fixture(scope="module")
def checkpoints(plugin, tmp_path_factory):
    return {
        name: Fp8Checkpoint(build(), tmp_path_factory.mktemp("fp8"), block)
        for name, (build, block) in MODELS.items()
    }


@pytest.mark.parametrize(
    ("name", "generation"),
    [*product(["dense", "experts"], LIMITS), ("tensor scales", "gaudi2")],
)
def test_agrees_with_the_reference(checkpoints, simulator, name, generation):
    checkpoint = checkpoints[name]
    with simulator.simulate(generation), engine(checkpoint.path, max_num_batched_tokens=23) as llm:
        assert llm.llm_engine.vllm_config.model_config.quantization == "fp8"
        results = generate(llm, random_prompts([1, 3, 5, 16, 17, 40]), max_tokens=8)
    found = logprob_errors(checkpoint.reference(generation), results)
    # Now and then an activation lies between two FP8 numbers, and the two sides round it apart.
    assert found.median() < 1e-4
    assert found.mean() < 0.05


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_bfloat16_stays_warm(checkpoints, simulator, name):
    checkpoint = checkpoints[name]
    with simulator.simulate("gaudi2"):
        results = assert_stays_warm(checkpoint.path, simulator, dtype="bfloat16")
    # Here the two sides round activations apart all the time. The layers' tests are the tight ones.
    assert logprob_errors(checkpoint.reference("gaudi2"), results).median() < 0.5


@pytest.mark.parametrize("name", ["dense", "experts"])
def test_weights_take_half_the_memory(plugin, simulator, tmp_path, name):
    """Of the whole model, whose embeddings are small and whose layers are wider than above."""
    from vllm.config import set_current_vllm_config
    from vllm.engine.arg_utils import EngineArgs
    from vllm.model_executor.model_loader import get_model

    sizes = {"hidden_size": 512, "intermediate_size": 2048, "num_hidden_layers": 2}
    if name == "dense":
        model = random_model("llama", **sizes)
    else:
        model = random_deepseek(**sizes, q_lora_rank=128, moe_intermediate_size=128)
    checkpoint = Fp8Checkpoint(model, tmp_path)

    def loaded_bytes(path):
        import_architecture(path)
        config = EngineArgs(path, dtype="bfloat16", max_model_len=64).create_engine_config()
        with set_current_vllm_config(config), one_rank(Path(path)):
            gc.collect()
            before = simulator.counters().device_bytes
            loaded = get_model(vllm_config=config)
            taken = simulator.counters().device_bytes - before
        return taken - loaded.lm_head.weight.nbytes - loaded.model.embed_tokens.weight.nbytes

    with simulator.simulate("gaudi2"):
        ratio = loaded_bytes(checkpoint.path) / loaded_bytes(checkpoint.unquantized)
    assert 0.49 < ratio < 0.53


def test_loading_fails_without_the_kernel(checkpoints):
    by_table = Version(metadata.version("vllm")) < Version("0.33")
    script = """if True:
        import sys, vllm.plugins
        from tests.support.engines import engine
        vllm.plugins.load_general_plugins()
        with engine(sys.argv[1]):
            pass
    """
    child = subprocess.run(
        [sys.executable, "-c", script, checkpoints["dense"].path],
        env={**os.environ, "HPU_PATCHES_DISABLE": "fp8-block-linear" + "-table" * by_table},
        cwd=Path(__file__).parents[3],
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert child.returncode != 0
    assert "in choose_scaled_mm_linear_kernel" in child.stderr
