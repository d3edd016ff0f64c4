"""Picks each layer's format in a compressed-tensors checkpoint."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from torch import nn
from vllm.config import get_current_vllm_config
from vllm.model_executor.layers.attention.mla_attention import MLAAttention
from vllm.model_executor.layers.fused_moe.routed_experts import RoutedExperts
from vllm.model_executor.layers.linear import LinearBase
from vllm.model_executor.layers.quantization.compressed_tensors import compressed_tensors
from vllm.model_executor.layers.vocab_parallel_embedding import (
    ParallelLMHead,
    VocabParallelEmbedding,
)
from vllm.transformers_utils.config import get_safetensors_params_metadata

from hpu_runtime.quantization import mxfp4
from hpu_runtime.quantization.formats import floats, integers
from hpu_runtime.quantization.formats.format import Format, unsupported
from hpu_runtime.quantization.makers import Method, Original, method_for

if TYPE_CHECKING:
    from compressed_tensors.quantization import QuantizationArgs

Config: TypeAlias = compressed_tensors.CompressedTensorsConfig


def get_quant_method(original: Original, self: Config, layer: nn.Module, prefix: str) -> Method:
    """Wraps the method of `CompressedTensorsConfig`."""
    if self.transform_config:
        raise unsupported("compressed-tensors with transforms, such as Hadamard rotations")
    if isinstance(layer, MLAAttention):  # Some releases would drop the scales of its cache.
        return compressed_tensors.CompressedTensorsKVCacheMethod(self)
    if isinstance(layer, RoutedExperts):
        scheme = _scheme_of_experts(self, layer, prefix)
    elif isinstance(layer, ParallelLMHead):
        scheme = _scheme_of_head(self, layer, prefix)
    elif isinstance(layer, LinearBase | VocabParallelEmbedding):
        scheme = self.get_scheme_dict(layer, prefix)
    else:
        return original(self, layer, prefix)
    if not scheme or scheme["weights"] is None:
        return method_for(None, layer, prefix)
    if isinstance(layer, VocabParallelEmbedding) and not isinstance(layer, ParallelLMHead):
        raise unsupported("compressed-tensors with quantized embeddings")
    return method_for(_format(scheme), layer, prefix)


def _scheme_of_head(config: Config, layer: ParallelLMHead, prefix: str) -> Mapping | None:
    """To its maker the head is a `Linear`, which vLLM's class does not match.

    Some checkpoints leave it unquantized without listing it as ignored, so their tensors decide.
    """
    named = config.get_scheme_dict(layer, prefix)
    as_linear = config.get_scheme_dict(nn.Linear(1, 1, device="meta"), prefix)
    if named or not as_linear:
        return named
    model = get_current_vllm_config().model_config
    stored = get_safetensors_params_metadata(model.model, revision=model.revision)
    return as_linear if any(name.endswith("lm_head.weight_scale") for name in stored) else None


def _scheme_of_experts(config: Config, layer: RoutedExperts, prefix: str) -> Mapping | None:
    config._add_fused_moe_to_target_scheme_map()
    projections = (layer.ckpt_gate_proj_name, layer.ckpt_up_proj_name, layer.ckpt_down_proj_name)
    first, *others = (config.get_scheme_dict(layer, f"{prefix}.0.{name}") for name in projections)
    if any(other != first for other in others):
        raise unsupported(f"compressed-tensors with several schemes inside the experts {prefix}")
    return first


def _format(scheme: Mapping[str, Any]) -> Format:
    weights: QuantizationArgs = scheme["weights"]
    inputs: QuantizationArgs | None = scheme["input_activations"]
    layout, bits, strategy = scheme["format"], weights.num_bits, weights.strategy
    group = weights.group_size if strategy == "group" else None
    reordered = bool(group) and weights.actorder in ("group", "dynamic")
    if weights.type == "int" and strategy in ("group", "channel") and layout == "pack-quantized":
        return integers.PackQuantized(bits, group, weights.symmetric, reordered)
    if weights.symmetric and not reordered:
        if layout == "mxfp4-pack-quantized" and group == mxfp4.BLOCK:
            return floats.Mxfp4("compressed-tensors", "weight_packed")
        unpacked = layout in ("int-quantized", "float-quantized", "naive-quantized")
        if unpacked and weights.type == "int" and strategy in ("group", "channel", "tensor"):
            return integers.IntQuantized(bits, group, strategy == "tensor")
        square = strategy == "block" and len(set(weights.block_structure)) == 1
        fp8 = unpacked and weights.type == "float" and bits == 8
        if fp8 and (square or strategy in ("channel", "tensor")):
            scaling = weights.block_structure[0] if square else strategy
            return floats.Fp8("compressed-tensors", scaling, _activations(inputs))
    size = weights.block_structure or weights.group_size
    raise unsupported(
        f"compressed-tensors in the {layout} layout, with "
        f"{'' if weights.symmetric else 'a'}symmetric {weights.type}{bits} weights by {strategy}"
        f"{f' of {size}' if size else ''}"
    )


def _activations(inputs: QuantizationArgs | None) -> floats.Activations:
    if inputs is None or inputs.type != "float" or inputs.num_bits != 8:
        return None
    return "static" if not inputs.dynamic and inputs.strategy == "tensor" else "dynamic"
