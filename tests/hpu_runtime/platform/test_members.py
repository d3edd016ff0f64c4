"""Each test takes a path of vLLM that reads one member of the platform."""

import subprocess
import sys

import pytest
import torch

from tests.support.engines import configure, engine, generate
from tests.support.models import assert_agrees, random_prompts

pytestmark = pytest.mark.engine


def test_python_op_runs_on_the_device(plugin, hpu):
    """Models and plugins register their ops like this."""
    from vllm.utils.torch_utils import direct_register_custom_op

    def is_on_hpu(x: torch.Tensor) -> bool:
        return x.device.type == "hpu"

    direct_register_custom_op("is_on_hpu", is_on_hpu, mutates_args=[])
    assert torch.ops.vllm.is_on_hpu(torch.ones(1, device=hpu))


def test_simple_compile_backend(checkpoint, simulator):
    """vLLM compiles Cohere's norm itself, even in an eager engine."""
    model = checkpoint("cohere", logit_scale=1.0)
    before = simulator.counters().compilations
    with engine(model.path) as llm:
        assert_agrees(model.reference, generate(llm, random_prompts([5, 20]), max_tokens=3))
    assert simulator.counters().compilations > before


def test_other_quantization_is_refused(checkpoint):
    model = checkpoint("llama")
    fbgemm = {"quant_method": "fbgemm_fp8", "activation_scale_ub": 1200.0}
    with pytest.raises(ValueError, match="fbgemm_fp8 quantization is currently not supported"):
        configure(model.path, dtype="bfloat16", hf_overrides={"quantization_config": fbgemm})


def test_custom_ops_take_their_own_path(vllm_config, hpu, monkeypatch):
    from vllm.model_executor.layers.layernorm import RMSNorm

    monkeypatch.setattr(RMSNorm, "forward_native", None)
    monkeypatch.setattr(RMSNorm, "forward_cuda", None)
    with hpu:
        assert RMSNorm(4, eps=0)(torch.full((1, 4), 3.0)).tolist() == [[1.0] * 4]


def test_collectives_run_on_hccl(llama):
    from vllm.distributed import get_world_group

    with engine(llama.path):
        assert torch.distributed.get_backend(get_world_group().device_group) == "hccl"


def test_import_kernels(hpu):
    script = "import vllm._custom_ops"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "vllm._C" not in result.stdout + result.stderr


@pytest.mark.release(">=0.20")
def test_manual_seed_all(plugin):
    from vllm.utils.torch_utils import set_random_seed

    def draw(seed):
        set_random_seed(seed)
        return torch.rand(4, device="hpu").tolist()

    assert draw(1) == draw(1) != draw(2)


def test_unsuitable_dtype_falls_back(llama):
    config = configure(llama.path, hf_overrides={"dtype": torch.float64})
    assert config.model_config.dtype == torch.bfloat16


def test_no_pinned_memory(plugin):
    """The front end decodes a request's tensors like this, and must not open a card for it."""
    from vllm.v1.serial_utils import MsgpackDecoder, MsgpackEncoder

    sent = torch.arange(10_000)
    decoder = MsgpackDecoder(torch.Tensor, share_mem=False)
    received = decoder.decode(MsgpackEncoder().encode(sent))
    assert received.equal(sent)
    assert not received.is_pinned()
