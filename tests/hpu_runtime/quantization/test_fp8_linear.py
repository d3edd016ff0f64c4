"""vLLM's linear layers under its `fp8` method, against rounding and multiplying on the CPU."""

import pytest
import torch

from hpu_selftest.models.quantized import FP8, to_fp8
from tests.support.experts import MARKS, finish_loading, one_rank
from tests.support.fp8 import LIMITS, rounded, uneven

pytestmark = MARKS

BLOCK = [128, 128]


@pytest.fixture(autouse=True)
def config(vllm_config, tmp_path):
    torch.manual_seed(0)
    with one_rank(tmp_path):
        yield vllm_config


@pytest.fixture(params=LIMITS)
def limit(request, simulator):
    with simulator.simulate(request.param):
        yield LIMITS[request.param]


def linear(inputs, widths, bias=False, **method):
    from vllm.model_executor.layers.linear import MergedColumnParallelLinear
    from vllm.model_executor.layers.quantization.fp8 import Fp8Config

    quantization = Fp8Config(**{"is_checkpoint_fp8_serialized": True, **method})
    with torch.device("hpu"):
        return MergedColumnParallelLinear(
            inputs, widths, bias, quant_config=quantization, prefix="layers.0.proj"
        )


def in_blocks(config, outputs, inputs, bias=None, block=BLOCK):
    layer = linear(inputs, [outputs], bias is not None, weight_block_size=block)
    stored, scales, values = to_fp8(uneven(outputs, inputs), block)
    layer.weight.copy_(stored)
    layer.weight_scale_inv.copy_(scales)
    if bias is not None:
        layer.bias.copy_(bias)
    finish_loading(layer, config)
    return layer, values


def in_parts(config, widths, inputs, input_scale=None):
    scheme = "dynamic" if input_scale is None else "static"
    layer = linear(inputs, widths, activation_scheme=scheme)
    weights = uneven(sum(widths), inputs).split(widths)
    stored, scales, values = zip(*(to_fp8(part, part.shape) for part in weights), strict=True)
    layer.weight.copy_(torch.cat(stored))
    layer.weight_scale.copy_(torch.cat(scales).flatten())
    if input_scale is not None:
        layer.input_scale.fill_(input_scale)
    finish_loading(layer, config)
    return layer, torch.cat(values)


def check(layer, x, expected):
    assert layer.weight.dtype == FP8
    result, _ = layer(x.to("hpu"))
    torch.testing.assert_close(result.cpu(), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("shape", [(256, 384), (128, 128), (200, 300), (40, 24), (2112, 128)])
def test_block_scales(config, limit, shape):
    bias = torch.randn(shape[0])
    layer, weight = in_blocks(config, *shape, bias)
    x = uneven(2, 5, shape[1]) * 8
    x[0, 0] = 0  # As padding may be.
    check(layer, x, rounded(x, 128, limit) @ weight.T + bias)


def test_bfloat16(config, limit):
    from vllm.utils.torch_utils import set_default_torch_dtype

    stored, scales, weight = to_fp8(uneven(200, 300), BLOCK)
    with set_default_torch_dtype(torch.bfloat16):
        layer = linear(300, [200], weight_block_size=BLOCK)
    layer.weight.copy_(stored)
    layer.weight_scale_inv.copy_(scales)
    finish_loading(layer, config)
    x = torch.randn(5, 300).bfloat16()
    expected = rounded(x, 128, limit).float() @ weight.T
    result = layer(x.to("hpu"))[0].cpu()
    assert result.dtype == torch.bfloat16
    assert (result - expected).norm() < 0.01 * expected.norm()


def test_smaller_blocks(config, limit):
    layer, weight = in_blocks(config, 96, 160, block=[64, 64])
    x = torch.randn(1, 160)
    check(layer, x, rounded(x, 64, limit) @ weight.T)


def test_tensor_scales(config, limit):
    layer, weight = in_parts(config, [40], 72)
    x = uneven(5, 72) * 8
    check(layer, x, rounded(x, 72, limit) @ weight.T)


def test_parts_of_a_fused_layer_keep_their_scales(config, limit):
    layer, weight = in_parts(config, [40, 8, 24], 72)
    x = torch.randn(5, 72)
    check(layer, x, rounded(x, 72, limit) @ weight.T)


def test_checkpoint_that_is_already_fused(config, limit):
    layer = linear(72, [40, 24])
    stored, scale, weight = to_fp8(uneven(64, 72), (64, 72))
    for parameter, loaded in ((layer.weight, stored), (layer.weight_scale, scale.flatten())):
        parameter.weight_loader(parameter, loaded)
    finish_loading(layer, config)
    x = torch.randn(5, 72)
    check(layer, x, rounded(x, 72, limit) @ weight.T)


def test_stored_input_scale(config, limit):
    x = torch.randn(5, 72)
    _, scale, values = to_fp8(x, x.shape)
    layer, weight = in_parts(config, [40, 24], 72, scale.item())
    check(layer, x, values @ weight.T)


def test_channel_scales(limit):
    from vllm.model_executor.kernels.linear import init_fp8_linear_kernel
    from vllm.model_executor.layers.quantization.utils import quant_utils as keys

    kernel = init_fp8_linear_kernel(
        keys.kFp8DynamicTokenSym, keys.kFp8StaticChannelSym, torch.float32, torch.float32, (40, 72)
    )
    stored, scales, weight = to_fp8(uneven(40, 72), (1, 72))
    layer = torch.nn.Module()
    layer.weight, layer.weight_scale = stored.to("hpu").t(), scales.to("hpu")
    kernel.process_weights_after_loading(layer)
    x, bias = torch.randn(5, 72), torch.randn(40)
    result = kernel.apply_weights(layer, x.to("hpu"), bias.to("hpu"))
    expected = rounded(x, 72, limit) @ weight.T + bias
    torch.testing.assert_close(result.cpu(), expected, atol=1e-4, rtol=1e-4)


def test_dequantized_weight(config, limit):
    from vllm.model_executor.layers.quantization.utils import quant_utils

    for layer, weight in (in_blocks(config, 200, 300), in_parts(config, [40, 24], 72)):
        result = quant_utils.get_and_maybe_dequant_weights(layer, torch.float32)
        torch.testing.assert_close(result.cpu(), weight, atol=1e-5, rtol=0)


def test_oblong_blocks_are_refused():
    with pytest.raises(ValueError, match="needs square blocks, not 128x64"):
        linear(128, [128], weight_block_size=[128, 64])


def test_float16_is_refused(llama):
    from vllm.engine.arg_utils import EngineArgs

    method = {"quantization_config": {"quant_method": "fp8", "activation_scheme": "dynamic"}}
    with pytest.raises(ValueError, match="float16 is not supported for quantization method fp8"):
        EngineArgs(llama.path, dtype="float16", hf_overrides=method).create_engine_config()


def test_bridge_that_misreads_block_scales(config, limit, monkeypatch):
    from hpu_runtime.quantization import bridge

    real = torch.ops.hpu.fp8_gemm_v2.default

    def older(*args):
        return real(*args[:6], *(scale[0, 0] for scale in args[6:]))

    monkeypatch.setattr(torch.ops.hpu.fp8_gemm_v2, "default", older)
    monkeypatch.setattr(bridge, "_tried", bridge._tried.__wrapped__)
    layer, weight = in_blocks(config, 200, 300)
    x = uneven(5, 300) * 8
    check(layer, x, rounded(x, 128, limit) @ weight.T)


def test_a_first_generation_card_is_refused(monkeypatch):
    from habana_frameworks.torch.utils import experimental

    from hpu_runtime.quantization.fp8 import card_limit

    first = experimental.synDeviceType.synDeviceGaudi
    monkeypatch.setattr(experimental, "_get_device_type", lambda: first)
    with pytest.raises(ValueError, match="first-generation Gaudi has no FP8"):
        card_limit()
