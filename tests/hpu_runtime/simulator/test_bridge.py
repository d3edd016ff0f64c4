"""The simulated `habana_frameworks` has what Intel's vLLM plugin asks of the real one."""

import ctypes
import importlib
import pkgutil

import pytest
import torch

pytestmark = pytest.mark.usefixtures("simulator")

GROUPING = "is_gqa gqa_input_reshape_fwd gqa_output_reshape"
NAMES = {
    "": "torch core hpu utils",
    ".core": "mark_step hpu_inference_set_env hpu_initialize",
    ".hpex.kernels": "FusedSDPA.apply RotaryPosEmbeddingMode apply_rotary_pos_emb fp8_fused_sdpa",
    ".hpex.kernels.FusedSDPA": GROUPING,
    ".hpex.kernels.Fp8FusedSDPA": GROUPING,
    ".hpex.normalization": "FusedRMSNorm.apply",
    ".hpu": "Event Stream current_stream stream synchronize get_device_name get_device_properties "
    "mem_get_info random.manual_seed_all sdp_kernel setDeterministic",
    ".hpu.metrics": "metric_localcontext",
    ".internal.bridge_config": "env_setting get_pt_compile_only_mode",
    ".utils.experimental": "_data_ptr _get_device_type synDeviceType.synDeviceGaudi",
    ".utils.internal": "is_lazy",
}


@pytest.mark.parametrize("module", NAMES)
def test_each_name_is_in_a_module_on_disk(module):
    module, names = f"habana_frameworks.torch{module}", NAMES[module].split()
    assert importlib.import_module(module).__spec__.has_location
    assert all(pkgutil.resolve_name(f"{module}:{name}") is not None for name in names)


def test_compile_only_mode_lasts_for_its_block():
    from habana_frameworks.torch.internal import bridge_config

    with bridge_config.env_setting("PT_COMPILE_ONLY_MODE", True):
        assert bridge_config.get_pt_compile_only_mode()
    assert not bridge_config.get_pt_compile_only_mode()
    with pytest.raises(KeyError), bridge_config.env_setting("PT_UNHEARD_OF", True):
        pass


def test_a_warm_up_in_compile_only_mode_may_make_up_its_tokens():
    from habana_frameworks.torch.internal import bridge_config

    embed, tokens = torch.nn.Embedding(3, 2, device="hpu"), torch.arange(5, device="hpu")[None]
    with bridge_config.env_setting("PT_COMPILE_ONLY_MODE", True):
        assert torch.equal(embed(tokens)[0, :3], embed.weight)
    with pytest.raises(IndexError, match="out of range"):
        embed(tokens)


def test_the_compilation_metric_counts_the_recipes_of_its_block(monkeypatch):
    from habana_frameworks.torch.hpu.metrics import metric_localcontext

    monkeypatch.setenv("PT_HPU_METRICS_GC_DETAILS", "1")
    negate = torch.compile(lambda x: -x, backend="hpu_backend", dynamic=False)
    negate(torch.ones(1, device="hpu"))
    with metric_localcontext("graph_compilation") as metric:
        for size in (1, 2, 3, 2):
            negate(torch.ones(size, device="hpu"))
    negate(torch.ones(4, device="hpu"))
    assert metric.stats()[0] == ("TotalNumber", 2)
    assert len(metric.stats()[3][1]) == 2


def test_a_tensors_address_holds_its_data():
    from habana_frameworks.torch.utils.experimental import _data_ptr

    values = torch.arange(4, device="hpu")
    assert ctypes.c_int64.from_address(_data_ptr(values[3:])).value == 3


def test_what_is_not_simulated_is_refused_by_name():
    import habana_frameworks.torch as htorch

    # Programs look for these names, to learn whether they can use HPU graphs.
    lazy = ("HPUGraph", "ModuleCacher", "graph", "make_graphed_callables", "wrap_in_hpu_graph")
    assert [name for name in lazy if hasattr(htorch.hpu, name)] == []
    with pytest.raises(NotImplementedError, match="HPU graphs need lazy mode"):
        importlib.import_module("habana_frameworks.torch.hpu.graphs").HPUGraph()
    with pytest.raises(NotImplementedError, match="Neural Compressor"):
        htorch.core.hpu_initialize(torch.nn.ReLU())
    with pytest.raises(ImportError, match="Neural Compressor is not simulated"):
        importlib.import_module("neural_compressor.torch.quantization")


def test_peft_is_not_misled_by_neural_compressor(simulator):
    import peft

    model = torch.nn.Sequential(torch.nn.Linear(4, 4))
    adapted = peft.get_peft_model(model, peft.LoraConfig(r=2, target_modules=["0"]))
    assert adapted.get_nb_trainable_parameters()[0] == 16
