"""Each test fails without the platform entry that names it as its proof."""

import inspect
import sys
from unittest import mock

import pytest
import torch

pytestmark = pytest.mark.engine


def test_is_out_of_tree(plugin):
    assert plugin.is_out_of_tree()


def test_device_name(plugin):
    assert torch.ones(1, device=f"{plugin.device_name}:0").device.type == "hpu"


def test_device_type(plugin):
    from vllm.config import DeviceConfig

    assert DeviceConfig().device.type == "hpu"


def test_dist_backend(plugin):
    import habana_frameworks.torch.distributed.hccl  # noqa: F401

    assert torch.distributed.Backend.backend_capability[plugin.dist_backend] == ["hpu"]


def test_simple_compile_backend(plugin, simulator):
    before = simulator.counters().compilations
    double = torch.compile(lambda x: x * 2, backend=plugin.simple_compile_backend)
    assert double(torch.ones(3, device="hpu")).tolist() == [2, 2, 2]
    assert simulator.counters().compilations == before + 1


def test_visible_modules(plugin, monkeypatch):
    monkeypatch.setenv("HABANA_VISIBLE_MODULES", "6,4")
    assert plugin.device_id_to_physical_device_id(1) == 4


def test_ray_resource(plugin):
    from ray._private.accelerators import HPUAcceleratorManager

    assert plugin.ray_device_key == HPUAcceleratorManager.get_resource_name()


@pytest.mark.release("0.35.0", "0.26.0")
def test_ray_leaves_visible_modules(plugin):
    from ray._private.accelerators.hpu import NOSET_HABANA_VISIBLE_MODULES_ENV_VAR

    assert NOSET_HABANA_VISIBLE_MODULES_ENV_VAR in plugin.ray_noset_device_env_vars


def test_other_quantization_is_refused(plugin):
    plugin.verify_quantization("fp8")
    with pytest.raises(ValueError, match="awq quantization is currently not supported"):
        plugin.verify_quantization("awq")


def test_import_kernels(plugin):
    finder = mock.Mock(spec=["find_spec"], **{"find_spec.return_value": None})
    with mock.patch.object(sys, "meta_path", [finder, *sys.meta_path]):
        plugin.import_kernels()
    assert finder.find_spec.call_args_list == []
    assert "vllm._C" not in sys.modules


def test_attention_backend(vllm_config):
    from vllm.v1.attention.selector import get_attn_backend

    from hpu_runtime.attention.dense import HPUAttentionBackend

    # Older releases also take the block size.
    older = [16] if "block_size" in inspect.signature(get_attn_backend).parameters else []
    assert get_attn_backend(64, torch.float32, "auto", *older) is HPUAttentionBackend


@pytest.mark.release("0.35.0", "0.26.0", "0.20.0")
def test_manual_seed_all(plugin):
    from vllm.utils.torch_utils import set_random_seed

    def draw(seed):
        set_random_seed(seed)
        return torch.rand(4, device="hpu").tolist()

    assert draw(1) == draw(1) != draw(2)


def test_set_device(plugin):
    plugin.set_device(torch.device("hpu:3"))  # As a fourth local rank would ask.
    assert torch.ones(1, device="hpu").device.index == 0


def test_get_device_name(plugin):
    assert "Gaudi" in plugin.get_device_name()


def test_memory_usage(plugin, hpu):
    from vllm.utils.mem_utils import DeviceMemoryProfiler

    with DeviceMemoryProfiler(hpu) as profiler:
        tensor = torch.ones(2**20, device=hpu)
    assert profiler.consumed_memory == tensor.nbytes


def test_no_pinned_memory(plugin):
    from vllm.utils.platform_utils import is_pin_memory_available

    assert not is_pin_memory_available()
