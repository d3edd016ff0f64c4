"""Checkpoints in each maker's layout, and transformers on their dequantized weights as reference.

compressed-tensors writes its own layouts. The others are packed here, with the packers of vLLM's
GPU tests or bit by bit, and share no code with the runtime.
"""

import json
import re
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file, save_file

from tests.support import fp8
from tests.support.models import save_model

LINEAR = re.compile(r"(_proj|_proj_with_mqa|\.w[123])\.weight$")
# Their inputs are never quantized in fp32.
WEIGHT_ONLY = re.compile(r"\.experts\.|kv_b_proj")


class Checkpoint:
    """`convert(name, weight)` gives a layer's stored tensors by suffix, and what they stand for."""

    def __init__(self, model, folder, config, convert, matching=LINEAR, extra=None):
        self.path = save_model(model, folder / "quantized")
        self.dequantized = save_model(model, folder / "dequantized")
        self.layers, self._matching = {}, matching
        values = load_file(Path(self.path, "model.safetensors"))
        stored = {**values, **(extra or {})}
        for name in filter(matching.search, values):
            layer = name.removesuffix(".weight")
            tensors, values[name] = convert(layer, stored.pop(name))
            self.layers[layer] = tensors
            stored |= {layer + suffix: tensor for suffix, tensor in tensors.items()}
        for path, tensors in ((self.path, stored), (self.dequantized, values)):
            tensors = {name: tensor.contiguous().clone() for name, tensor in tensors.items()}
            save_file(tensors, Path(path, "model.safetensors"), {"format": "pt"})
        file = Path(self.path, "config.json")
        file.write_text(json.dumps({**json.loads(file.read_text()), "quantization_config": config}))

    def reference(self, rounding=None):
        """`rounding(layer, x)` is what becomes of a linear layer's input."""
        model = transformers.AutoModelForCausalLM.from_pretrained(
            self.dequantized, dtype=torch.float32, attn_implementation="eager"
        )
        for name, module in model.named_modules():
            quantized = self._matching.search(f"{name}.weight")
            if rounding and quantized and not WEIGHT_ONLY.search(name):
                module.register_forward_pre_hook(lambda _, x, name=name: rounding(name, x[0]))
        return model.eval()


def by_token(generation, run=None):
    return lambda _, x: fp8.rounded(x, run or x.shape[-1], fp8.LIMITS[generation])


# So small that the largest activations saturate, which shows where the card's range ends.
INPUT_SCALE = 0.008


def by_stored_scale(generation):
    scale, limit = INPUT_SCALE * (2 if generation == "gaudi2" else 1), fp8.LIMITS[generation]
    return lambda _, x: (x * (1 / scale)).clamp(-limit, limit).to(fp8.FP8).float() * scale


def _integers(weight, bits, group, symmetric, order=None):
    """Codes as `[in, out]`, scales and zeros as `[groups, out]`, and the values as `[out, in]`."""
    order = torch.arange(weight.shape[1]) if order is None else order
    grouped, top = weight.T[order].unflatten(0, (-1, group)), 2**bits - 1
    low, high = grouped.amin(1).clamp_max(0), grouped.amax(1).clamp_min(0)
    if symmetric:
        low, high = -grouped.abs().amax(1), grouped.abs().amax(1)
    scales = ((high - low) / top).half()
    zeros = torch.full_like(low, 2 ** (bits - 1)) if symmetric else (-low / scales).round()
    codes = (grouped / scales[:, None] + zeros[:, None]).round().clamp(0, top)
    values, back = (codes - zeros[:, None]) * scales[:, None], order.argsort()
    return codes.flatten(0, 1)[back].int(), scales, zeros.int(), values.flatten(0, 1)[back].T


def awq(group=32, **more):
    from vllm.model_executor.layers.quantization.utils.quant_utils import awq_pack

    def convert(_, weight):
        codes, scales, zeros, values = _integers(weight, 4, group, symmetric=False)
        qweight, qzeros = (awq_pack(x, 4, *x.shape) for x in (codes, zeros))
        return {".qweight": qweight, ".qzeros": qzeros, ".scales": scales}, values

    config = {"quant_method": "awq", "bits": 4, "group_size": group, "zero_point": True}
    return {**config, "version": "gemm", **more}, convert


def gptq(bits=4, group=32, desc_act=False):
    from vllm.model_executor.layers.quantization.utils.quant_utils import gptq_pack, pack_cols

    def convert(_, weight):
        inputs = weight.shape[1]
        size, order = inputs if group == -1 else group, torch.arange(inputs)
        if desc_act:  # Layers with one input have one order.
            order = torch.randperm(inputs, generator=torch.Generator().manual_seed(0))
        codes, scales, zeros, values = _integers(weight, bits, size, True, order)
        return {
            ".qweight": gptq_pack(codes, bits, *codes.shape),
            ".qzeros": pack_cols(zeros - 1, bits, *zeros.shape),
            ".scales": scales,
            ".g_idx": (order.argsort() // size).int(),
        }, values

    config = {"quant_method": "gptq", "bits": bits, "group_size": group, "sym": True}
    return {**config, "desc_act": desc_act}, convert


def modelopt(algorithm):
    def convert(_, weight):
        block = {"FP8": weight.shape, "FP8_PB_WO": (128, 128)}.get(algorithm, (1, weight.shape[1]))
        codes, scales, values = fp8.quantize(weight, block)
        scales = scales[:, None, :, None] if algorithm == "FP8_PB_WO" else scales.squeeze()
        static = {".input_scale": torch.tensor(INPUT_SCALE)} if algorithm == "FP8" else {}
        return {".weight": codes, ".weight_scale": scales, **static}, values

    return {"quant_method": "modelopt", "quant_algo": algorithm, "ignore": ["lm_head"]}, convert


def compressed(preset, ignore=("lm_head", "re:.*gate$"), kv_cache_scheme=None, **weights):
    """One of the library's presets, with changes to its scheme for weights."""
    from compressed_tensors import quantization
    from compressed_tensors.compressors import compress_module, decompress_module
    from compressed_tensors.quantization.utils import calculate_qparams

    scheme = quantization.preset_name_to_scheme(preset, ["Linear"])
    scheme.weights = scheme.weights.model_copy(update=weights)

    def compress(weight):
        layer = torch.nn.Linear(*weight.shape[::-1], bias=False).requires_grad_(False)
        layer.weight.copy_(weight)
        quantization.initialize_module_for_quantization(layer, scheme, force_zero_point=False)
        shape = layer.weight_scale.shape if layer.weight_scale.dim() == 2 else (1, 1)
        tiles = weight.unflatten(1, (shape[1], -1)).unflatten(0, (shape[0], -1))
        scales, zeros = calculate_qparams(tiles.amin((1, 3)), tiles.amax((1, 3)), scheme.weights)
        layer.weight_scale.copy_(scales.view_as(layer.weight_scale))
        if not scheme.weights.symmetric:
            layer.weight_zero_point.copy_(zeros)
        if hasattr(layer, "input_scale"):
            layer.input_scale.fill_(INPUT_SCALE)
        compress_module(layer)
        return layer

    def convert(_, weight):
        layer = compress(weight)
        stored = {f".{name}": tensor.clone() for name, tensor in layer.state_dict().items()}
        if block := scheme.weights.block_structure:  # Older releases cannot read these back.
            return stored, layer.weight.float() * layer.weight_scale.kron(torch.ones(block))
        decompress_module(layer)
        return stored, layer.weight.data.float()

    layout = compress(torch.randn(128, 128)).quantization_scheme.format
    config = {
        "quant_method": "compressed-tensors",
        "quantization_status": "compressed",
        "format": layout,
        "config_groups": {"group_0": scheme.model_dump(mode="json")},
        "ignore": list(ignore),
        "kv_cache_scheme": kv_cache_scheme,
    }
    return config, convert


GPT_OSS_EXPERTS = re.compile(r"experts\.(gate_up|down)_proj$")


def gpt_oss():
    """Random codes, which transformers itself dequantizes."""
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    def convert(_, weight):
        experts, inputs, outputs = weight.shape
        blocks = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
        scales = torch.randint(121, 125, blocks.shape[:3], dtype=torch.uint8)
        values = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
        return {"_blocks": blocks, "_scales": scales}, values

    return {"quant_method": "mxfp4", "modules_to_not_convert": []}, convert, GPT_OSS_EXPERTS
