"""Picks each layer's format. These wrap `get_quant_method` of vLLM's configuration for each maker.

vLLM still reads the checkpoint's configuration, and decides which layers are left unquantized.
"""

from __future__ import annotations

import copy
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias

import torch
from torch import nn
from vllm.model_executor.layers.fused_moe.routed_experts import RoutedExperts
from vllm.model_executor.layers.linear import LinearBase, UnquantizedLinearMethod
from vllm.model_executor.layers.quantization.base_config import QuantizeMethodBase
from vllm.model_executor.layers.quantization.utils import gptq_utils, quant_utils
from vllm.model_executor.layers.vocab_parallel_embedding import ParallelLMHead

from hpu_runtime.compat import quantization as compat
from hpu_runtime.quantization import mxfp4
from hpu_runtime.quantization.experts import HPUExpertsMethod
from hpu_runtime.quantization.formats import floats, integers
from hpu_runtime.quantization.formats.format import Format, unsupported
from hpu_runtime.quantization.head import HPUHeadMethod
from hpu_runtime.quantization.linear import HPULinearMethod

if TYPE_CHECKING:
    from vllm.model_executor.layers.quantization.auto_awq import AutoAWQConfig
    from vllm.model_executor.layers.quantization.auto_gptq import AutoGPTQConfig
    from vllm.model_executor.layers.quantization.fp8 import Fp8Config
    from vllm.model_executor.layers.quantization.modelopt import ModelOptQuantConfigBase
    from vllm.model_executor.layers.quantization.mxfp4 import Mxfp4Config
    from vllm.model_executor.layers.quantization.online.base import OnlineQuantizationConfig

Method: TypeAlias = QuantizeMethodBase | None
Original = Callable[..., Method]

_BLOCK = 128  # Of every maker that does not store a block's size.


def method_for(format: Format | None, layer: nn.Module, prefix: str) -> Method:
    """Without a `format`, the layer is not quantized."""
    if isinstance(layer, RoutedExperts):
        return HPUExpertsMethod(format, layer.moe_config, prefix) if format else None
    if format is not None:
        return (HPUHeadMethod if isinstance(layer, ParallelLMHead) else HPULinearMethod)(
            format, prefix
        )
    return UnquantizedLinearMethod() if isinstance(layer, LinearBase) else None


def any_float(cls: type) -> list[torch.dtype]:
    """Replaces `get_supported_act_dtypes`, which lists what vLLM's own kernels take."""
    return [torch.bfloat16, torch.float16, torch.float32]


def awq(original: Original, self: AutoAWQConfig, layer: nn.Module, prefix: str) -> Method:
    layout = self.full_config.get("version") or "gemm"
    if layout.lower() != "gemm" or not self.zero_point:
        raise unsupported(f"AWQ in the {layout} layout with zero_point={self.zero_point}")
    if isinstance(layer, RoutedExperts):
        kept = self.modules_to_not_convert
        quantized = not any(name in prefix or name.startswith(f"{prefix}.") for name in kept)
    else:
        method = original(self, layer, prefix)
        quantized = method is not None and not isinstance(method, UnquantizedLinearMethod)
    format = integers.Awq(self.weight_bits, self.group_size) if quantized else None
    return method_for(format, layer, prefix)


def gptq(original: Original, self: AutoGPTQConfig, layer: nn.Module, prefix: str) -> Method:
    from vllm.model_executor.layers.quantization.auto_gptq import get_moe_quant_method

    layout = self.full_config.get("checkpoint_format") or "gptq"
    if layout not in ("gptq", "gptq_v2"):
        raise unsupported(f"GPTQ in the {layout} layout")

    def build(config: AutoGPTQConfig, *_: object) -> Method:
        format = integers.Gptq(config.weight_bits, config.group_size, config.desc_act)
        return method_for(format, layer, prefix)

    if not isinstance(layer, RoutedExperts):
        if isinstance(layer, ParallelLMHead) and self.lm_head_quantized:
            # The list of quantized layers may be one of a block's, which cannot name the head.
            self = copy.copy(self)
            self.modules_in_block_to_quantize = [prefix]
        return gptq_utils.get_linear_quant_method(self, layer, prefix, build)
    listed = self.modules_in_block_to_quantize
    if listed and not _lists_experts(listed, prefix):
        return None
    return get_moe_quant_method(self, layer, prefix, build)


def _lists_experts(listed: list[str], prefix: str) -> bool:
    """Whether GPTQ's list has a layer's experts. A name in it may be relative to any block."""
    block = re.match(r".*?\.\d+\.", prefix)
    for name in listed:
        place, experts, _ = name.partition("experts")
        # A checkpoint may call the module around the experts otherwise than vLLM does.
        its_block = re.search(r"\.\d+\.", place)
        in_block = its_block is None or (block is not None and block[0].endswith(its_block[0]))
        if experts and not place.endswith("shared_") and in_block:
            return True
    return False


def modelopt(
    original: Original, self: ModelOptQuantConfigBase, layer: nn.Module, prefix: str
) -> Method:
    if not isinstance(layer, LinearBase | ParallelLMHead | RoutedExperts):
        return original(self, layer, prefix)
    # Older releases of ModelOpt left vision towers unquantized without listing them.
    if self.is_layer_excluded(prefix) or "vision_tower" in prefix or "vision_model" in prefix:
        return method_for(None, layer, prefix)
    formats = {
        "FP8": floats.Fp8("ModelOpt", "tensor", "static"),
        "FP8_PER_CHANNEL_PER_TOKEN": floats.Fp8(
            "ModelOpt", "channel", "dynamic", lambda scales: scales.reshape(-1, 1)
        ),
        "FP8_PB_WO": floats.Fp8(
            "ModelOpt", _BLOCK, "dynamic", lambda scales: scales.reshape(len(scales), -1)
        ),
    }
    if self.get_name() != "modelopt" or self.quant_method not in formats:
        raise unsupported(f"the ModelOpt scheme {self.get_name()}")
    return method_for(formats[self.quant_method], layer, prefix)


class _GptOssExperts(HPUExpertsMethod):
    def maybe_roundup_sizes(
        self, hidden_size: int, intermediate_size_per_partition: int, *args: object
    ) -> tuple[int, int]:
        """The model gives each rank whole blocks, and the last rank what is left."""
        return hidden_size, -(-intermediate_size_per_partition // mxfp4.BLOCK) * mxfp4.BLOCK


def gpt_oss(original: Original, self: Mxfp4Config, layer: nn.Module, prefix: str) -> Method:
    if not isinstance(layer, RoutedExperts):
        return original(self, layer, prefix)
    return _GptOssExperts(floats.Mxfp4("gpt-oss", "weight"), layer.moe_config, prefix)


def fp8_while_loading(original: Original, self: Fp8Config, layer: nn.Module, prefix: str) -> Method:
    """In the releases where `fp8` itself quantizes a checkpoint that is not."""
    if self.is_checkpoint_fp8_serialized or not isinstance(layer, LinearBase | RoutedExperts):
        return original(self, layer, prefix)
    kept = quant_utils.is_layer_skipped(prefix, self.ignored_layers, self.packed_modules_mapping)
    return method_for(None if kept else floats.Fp8WhileLoading("tensor", "dynamic"), layer, prefix)


def while_loading(
    original: Original, self: OnlineQuantizationConfig, layer: nn.Module, prefix: str
) -> Method:
    wanted = compat.load_time_scheme(self, layer, prefix)
    if wanted is None:
        return method_for(None, layer, prefix)
    scalings: dict[object, floats.Scaling] = {
        quant_utils.kFp8StaticTensorSym: "tensor",
        quant_utils.kFp8StaticChannelSym: "channel",
        quant_utils.kFp8Static128BlockSym: _BLOCK,
    }
    key, rounds = wanted
    if key not in scalings:
        raise unsupported(f"quantizing to {key} while loading")
    format = floats.Fp8WhileLoading(scalings[key], "dynamic" if rounds else None)
    return method_for(format, layer, prefix)
