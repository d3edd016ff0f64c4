"""Checkpoints in each maker's layout, beside the plain weights that they stand for.

compressed-tensors writes its own layouts. The others are packed here, bit by bit.
"""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file, save_file

from hpu_selftest.models.families import random_family
from hpu_selftest.models.text import (
    Unavailable,
    byte_tokenizer,
    exact_in_bfloat16,
    save_model,
    subject_of,
)
from hpu_selftest.subjects import Subject

FP8 = torch.float8_e4m3fn
LINEAR = re.compile(r"(_proj|_proj_with_mqa|\.w[123])\.weight$")
GPT_OSS_EXPERTS = re.compile(r"experts\.(gate_up|down)_proj$")
#: So small that the largest activations saturate, which shows where a device's range ends.
INPUT_SCALE = 0.008
_AWQ_ORDER = (0, 2, 4, 6, 1, 3, 5, 7)

#: A layer's stored tensors by the suffix of their names, and the weight that they stand for.
Converted = tuple[dict[str, torch.Tensor], torch.Tensor]


class Layout(NamedTuple):
    config: dict[str, Any]
    convert: Callable[[str, torch.Tensor], Converted]  # Takes a layer's name and weight.


class PartialLayout(NamedTuple):
    """For other tensors than the weights of linear layers."""

    config: dict[str, Any]
    convert: Callable[[str, torch.Tensor], Converted]
    matching: re.Pattern[str]


class Checkpoint:
    """Saves `model` twice: in a layout, at `path`, and as what that stands for."""

    def __init__(
        self,
        model: Any,
        folder: Path,
        config: dict[str, Any],
        convert: Callable[[str, torch.Tensor], Converted],
        matching: re.Pattern[str] = LINEAR,
        extra: Mapping[str, torch.Tensor] | None = None,
    ) -> None:
        self.path = save_model(model, folder / "quantized")
        self.dequantized = save_model(model, folder / "dequantized")
        self.layers: dict[str, dict[str, torch.Tensor]] = {}
        self.matching = matching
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


def rounds_inputs(config: Mapping[str, Any]) -> bool:
    """Whether a checkpoint's `quantization_config` has the inputs of linear layers quantized."""
    groups = (config.get("config_groups") or {}).values()
    return config.get("quant_method") in ("fp8", "modelopt") or any(
        group.get("input_activations") for group in groups
    )


def quantized(
    model_type: str, layout: Callable[[], Layout | PartialLayout], folder: Path, **sizes: Any
) -> Subject:
    def saved(name: str, seed: int, **fields: Any) -> Subject:
        model, chosen = exact_in_bfloat16(random_family(model_type, seed=seed, **sizes)), layout()
        checkpoint = Checkpoint(model, folder / name, *chosen)
        byte_tokenizer("<|end|>").save_pretrained(checkpoint.path)  # gpt-oss's parser needs it.
        fields |= {"plain_folder": checkpoint.dequantized}
        fields |= {"rounds_inputs": rounds_inputs(chosen.config)}
        return subject_of(model, checkpoint.path, **fields)

    return saved("model", seed=0, successor=saved("successor", seed=1))


def to_fp8(
    matrix: torch.Tensor, block: Sequence[int], limit: float = 448.0
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The FP8 numbers, the scale of each `block`, and the values that they stand for."""
    stored, values = torch.empty_like(matrix, dtype=FP8), torch.empty_like(matrix)
    tops, lefts = (range(0, size, step) for size, step in zip(matrix.shape, block, strict=True))
    scales = torch.empty(len(tops), len(lefts))
    for i, top in enumerate(tops):
        for j, left in enumerate(lefts):
            tile = (slice(top, top + block[0]), slice(left, left + block[1]))
            scales[i, j] = matrix[tile].abs().max() / limit
            stored[tile] = (matrix[tile] / scales[i, j]).to(FP8)
            values[tile] = stored[tile].float() * scales[i, j]
    return stored, scales, values


def fp8(block: tuple[int, int] | None = (128, 128)) -> Layout:
    """vLLM's own method: a scale for each block, or else for each tensor."""

    def convert(_: str, weight: torch.Tensor) -> Converted:
        codes, scales, values = to_fp8(weight, block or weight.shape)
        stored = {".weight_scale_inv": scales} if block else {".weight_scale": scales.squeeze()}
        return {".weight": codes, **stored}, values

    config = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": block}
    return Layout(config, convert)


def _integers(
    weight: torch.Tensor, bits: int, group: int, symmetric: bool, order: torch.Tensor | None = None
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]:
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


def packed(codes: torch.Tensor, bits: int, order: Sequence[int] | None = None) -> torch.Tensor:
    """Each run of columns in one int32: from its lowest bits up, or the columns in `order`."""
    runs = codes.long().unflatten(1, (-1, 32 // bits))[..., order or slice(None)]
    return (runs << bits * torch.arange(32 // bits)).sum(-1).int()


def awq(group: int = 32, **more: Any) -> Layout:
    def convert(_: str, weight: torch.Tensor) -> Converted:
        codes, scales, zeros, values = _integers(weight, 4, group, symmetric=False)
        qweight, qzeros = (packed(x, 4, _AWQ_ORDER) for x in (codes, zeros))
        return {".qweight": qweight, ".qzeros": qzeros, ".scales": scales}, values

    config = {"quant_method": "awq", "bits": 4, "group_size": group, "zero_point": True}
    return Layout({**config, "version": "gemm", **more}, convert)


def gptq(bits: int = 4, group: int = 32, desc_act: bool = False) -> Layout:
    def convert(_: str, weight: torch.Tensor) -> Converted:
        inputs = weight.shape[1]
        size, order = inputs if group == -1 else group, torch.arange(inputs)
        if desc_act:  # Layers with one input have one order.
            order = torch.randperm(inputs, generator=torch.Generator().manual_seed(0))
        codes, scales, zeros, values = _integers(weight, bits, size, True, order)
        return {
            ".qweight": packed(codes.T, bits).T,
            ".qzeros": packed(zeros - 1, bits),
            ".scales": scales,
            ".g_idx": (order.argsort() // size).int(),
        }, values

    config = {"quant_method": "gptq", "bits": bits, "group_size": group, "sym": True}
    return Layout({**config, "desc_act": desc_act}, convert)


def auto_round(
    packing: str = "auto_round:auto_gptq",
    symmetric: bool = True,
    extra: Mapping[str, Any] | None = None,
) -> Layout:
    """`extra` has the `bits` and the `group_size` of other layers, by a part of their names."""
    usual = {"bits": 4, "group_size": 32}

    def convert(name: str, weight: torch.Tensor) -> Converted:
        own = usual | next((x for key, x in (extra or {}).items() if f".{key}." in f".{name}."), {})
        if (bits := own["bits"]) == 16:
            return {".weight": weight}, weight
        codes, scales, zeros, values = _integers(weight, bits, own["group_size"], symmetric)
        if packing.endswith("awq"):
            qweight, qzeros = (packed(x, bits, _AWQ_ORDER) for x in (codes, zeros))
        else:
            stored_zeros = zeros - 1 if packing.endswith("gptq") else zeros
            qweight, qzeros = packed(codes.T, bits).T, packed(stored_zeros, bits)
        return {".qweight": qweight, ".qzeros": qzeros, ".scales": scales}, values

    config = {"quant_method": "auto-round", "packing_format": packing, **usual}
    return Layout({**config, "sym": symmetric, "data_type": "int", "extra_config": extra}, convert)


def compressed(
    preset: str,
    ignore: Sequence[str] = ("lm_head", "re:.*gate$"),
    kv_cache_scheme: Mapping[str, Any] | None = None,
    **weights: Any,
) -> Layout:
    """One of the library's presets, with changes to its scheme for weights."""
    from compressed_tensors import quantization
    from compressed_tensors.quantization.utils import calculate_qparams

    try:
        from compressed_tensors.compressors import compress_module, decompress_module
    except ImportError:
        raise Unavailable("this compressed-tensors cannot compress a single layer") from None

    scheme = quantization.preset_name_to_scheme(preset, ["Linear"])
    scheme.weights = scheme.weights.model_copy(update=weights)

    def compress(weight: torch.Tensor) -> Any:
        layer: Any = torch.nn.Linear(weight.shape[1], len(weight), bias=False).requires_grad_(False)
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

    def convert(_: str, weight: torch.Tensor) -> Converted:
        layer = compress(weight)
        stored = {f".{name}": tensor.clone() for name, tensor in layer.state_dict().items()}
        if block := scheme.weights.block_structure:  # Older releases cannot read these back.
            return stored, layer.weight.float() * layer.weight_scale.kron(torch.ones(block))
        decompress_module(layer)
        return stored, layer.weight.data.float()

    config = {
        "quant_method": "compressed-tensors",
        "quantization_status": "compressed",
        "format": compress(torch.randn(128, 128)).quantization_scheme.format,
        "config_groups": {"group_0": scheme.model_dump(mode="json")},
        "ignore": list(ignore),
        "kv_cache_scheme": kv_cache_scheme,
    }
    return Layout(config, convert)


def _with_head(layout: Layout) -> PartialLayout:
    """The head is quantized too. GPTQ has a flag for that, and compressed-tensors a list."""
    change: dict[str, Any] = {"ignore": []} if "ignore" in layout.config else {"lm_head": True}
    layers = re.compile(r"(_proj|lm_head)\.weight$")
    return PartialLayout({**layout.config, **change}, layout.convert, layers)


def gptq_head() -> PartialLayout:
    return _with_head(gptq())


def compressed_head() -> PartialLayout:
    return _with_head(compressed("W4A16", group_size=32))


def gptq_of_some_experts() -> PartialLayout:
    """Only the tensors tell that the later layers' experts were left as they are."""
    layers = re.compile(r"(layers\.0\.mlp\.experts\..*|self_attn\..)_proj\.weight$")
    return PartialLayout(*gptq(), layers)


def gpt_oss() -> PartialLayout:
    """Random MXFP4 codes, which transformers itself dequantizes."""
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    def convert(_: str, weight: torch.Tensor) -> Converted:
        experts, inputs, outputs = weight.shape
        blocks = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
        scales = torch.randint(121, 125, blocks.shape[:3], dtype=torch.uint8)
        values = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
        return {"_blocks": blocks, "_scales": scales}, values

    return PartialLayout(
        {"quant_method": "mxfp4", "modules_to_not_convert": []}, convert, GPT_OSS_EXPERTS
    )
