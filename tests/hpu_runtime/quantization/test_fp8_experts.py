"""vLLM's MoE layer under its `fp8` method, against dequantized experts on the CPU."""

import pytest
import torch

from hpu_selftest.models.quantized import FP8, to_fp8
from tests.support.experts import MARKS, finish_loading, in_a_pass, mix, moe_layer, one_rank
from tests.support.fp8 import LIMITS, uneven

pytestmark = MARKS

EXPERTS = 4


@pytest.fixture(autouse=True)
def config(vllm_config, tmp_path):
    torch.manual_seed(0)
    with one_rank(tmp_path):
        yield vllm_config


@pytest.fixture(params=LIMITS)
def generation(request, simulator):
    with simulator.simulate(request.param):
        yield


def build(hidden, width, dtype=torch.float32, **method):
    from vllm.model_executor.layers.quantization.fp8 import Fp8Config

    sizes = {"num_experts": EXPERTS, "top_k": 2, "hidden_size": hidden, "intermediate_size": width}
    return moe_layer(quant_config=Fp8Config(True, **method), params_dtype=dtype, **sizes)


def check(config, hidden, width, block, dtype=torch.float32, **method):
    layer, experts = build(hidden, width, dtype, weight_block_size=block, **method)
    values = {"w1": [], "w3": [], "w2": []}
    for expert in range(EXPERTS):
        for shard, matrices in values.items():
            weight = uneven(hidden, width) if shard == "w2" else uneven(width, hidden)
            stored, scales, matrix = to_fp8(weight, block or weight.shape)
            matrices.append(matrix)
            name = "w2_weight" if shard == "w2" else "w13_weight"
            scale = {f"{name}_scale_inv": scales} if block else {f"{name}_scale": scales.squeeze()}
            for key, tensor in {name: stored, **scale}.items():
                experts.weight_loader(getattr(experts, key), tensor, key, shard, expert)
    finish_loading(layer, config)

    x, logits = torch.randn(9, hidden) / 2, torch.randn(9, EXPERTS)
    with in_a_pass(config):
        result = layer(x.to("hpu", dtype), logits.to("hpu"))
    tops = [row.topk(2) for row in logits]
    choices = [dict(zip(top.indices.tolist(), top.values.softmax(0), strict=True)) for top in tops]
    w13 = [torch.cat(pair) for pair in zip(values["w1"], values["w3"], strict=True)]
    expected = mix(x, w13, values["w2"], choices)
    assert result.dtype == dtype
    error = (result.cpu() - expected).norm(dim=1) / expected.norm(dim=1)
    assert error.max() < (1e-4 if dtype == torch.float32 else 0.02)
    assert experts.w13_weight.dtype == experts.w2_weight.dtype == FP8


@pytest.mark.parametrize(("hidden", "width"), [(256, 256), (200, 128)])
def test_block_scales(config, generation, hidden, width):
    check(config, hidden, width, [128, 128])


def test_bfloat16(config, generation):
    check(config, 256, 128, [128, 128], torch.bfloat16)


@pytest.mark.parametrize("scheme", ["dynamic", "static"])
def test_tensor_scales(config, generation, scheme):
    check(config, 72, 48, None, activation_scheme=scheme)


def test_oblong_blocks_are_refused():
    with pytest.raises(ValueError, match="square blocks"):
        build(128, 128, weight_block_size=[128, 64])


@pytest.mark.release(">=0.26")
def test_experts_stored_in_four_bits_are_refused():
    with pytest.raises(ValueError, match="Experts stored as mxfp4"):
        build(128, 128, store_dtype="mxfp4")


def test_bridge_without_the_op_for_blocks(config, generation, monkeypatch):
    from hpu_runtime.quantization import bridge

    class Older:
        fused_weights = torch.ops.hpu.mixture_of_experts.fused_weights

    monkeypatch.setattr(torch.ops.hpu, "mixture_of_experts", Older)
    monkeypatch.setattr(bridge, "_tried", bridge._tried.__wrapped__)
    check(config, 200, 128, [128, 128])


def test_this_bridge_has_the_ops_for_blocks(simulator):
    from hpu_runtime.quantization import bridge

    assert bridge.mixes_block_experts(128)
    assert bridge.multiplies_blocks(128)


def test_an_op_is_tried_compiled_if_it_will_be_served_so(simulator, vllm_config, monkeypatch):
    from hpu_runtime.quantization import bridge

    monkeypatch.setattr(bridge, "_tried", bridge._tried.__wrapped__)
    for eager in (True, False):
        vllm_config.model_config.enforce_eager, before = eager, simulator.counters().compilations
        assert bridge.mixes_block_experts(32)
        assert simulator.counters().compilations - before == (not eager)
