"""vLLM's `fp8` method on HPU: what it accepts, and its experts."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from vllm.model_executor.layers.attention.mla_attention import MLAAttention
from vllm.model_executor.layers.quantization.base_config import QuantizeMethodBase
from vllm.model_executor.layers.quantization.fp8 import Fp8Config, Fp8KVCacheMethod, Fp8MoEMethod

from hpu_runtime.quantization import fp8
from hpu_runtime.quantization.experts import QuantizedExperts
from hpu_runtime.quantization.fp8_weight import BlockWeight

if TYPE_CHECKING:
    from vllm.model_executor.layers.fused_moe.routed_experts import RoutedExperts

_BLOCK = 128


def get_supported_act_dtypes(cls: type) -> list[torch.dtype]:
    return [torch.bfloat16, torch.float32]


def get_quant_method(
    original: Callable[..., QuantizeMethodBase | None],
    self: Fp8Config,
    layer: torch.nn.Module,
    prefix: str,
) -> QuantizeMethodBase | None:
    """Wraps `Fp8Config.get_quant_method`."""
    if getattr(self, "store_dtype", None) not in (None, "fp8"):
        raise ValueError(f"Experts stored as {self.store_dtype} are not supported on HPU.")
    if isinstance(layer, MLAAttention):  # vLLM would drop the scales of its cache.
        return Fp8KVCacheMethod(self)
    method = original(self, layer, prefix)
    return HPUFp8MoEMethod(self, layer) if isinstance(method, Fp8MoEMethod) else method


class HPUFp8MoEMethod(QuantizedExperts, Fp8MoEMethod):
    """The weights stay FP8, and are dequantized on each call. Activations are not quantized."""

    def __init__(self, quant_config: Fp8Config, layer: RoutedExperts) -> None:
        if len(set(quant_config.weight_block_size or ())) > 1:
            raise ValueError(
                f"Experts on HPU need square blocks, not {quant_config.weight_block_size}."
            )
        super().__init__(quant_config, layer)

    def process_weights_after_loading(self, layer: RoutedExperts) -> None:
        w13_scale = getattr(layer, f"w13_{self.weight_scale_name}").data
        w2_scale = getattr(layer, f"w2_{self.weight_scale_name}").data
        fp8.fit_to_card(layer.w13_weight, w13_scale)
        fp8.fit_to_card(layer.w2_weight, w2_scale)
        _, hidden, width = layer.w2_weight.shape
        if not self.block_quant:
            w13_scale, w2_scale = _as_block_scales(w13_scale, w2_scale, hidden, width)
        # vLLM may have divided the checkpoint's blocks, so that they fit this rank's shard.
        block = width // w2_scale.shape[2]
        layer.gate_up = BlockWeight(layer.w13_weight.data, w13_scale, block, rounds=False)
        layer.down = BlockWeight(layer.w2_weight.data, w2_scale, block, rounds=False)
        self.prepare(layer)


def _as_block_scales(
    w13_scale: torch.Tensor, w2_scale: torch.Tensor, hidden: int, width: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """Spreads the one scale of each gate, up and down projection over its blocks."""
    block = math.gcd(width, _BLOCK)  # No block may span a gate and an up projection.
    across, along = width // block, math.ceil(hidden / block)
    return (
        w13_scale.repeat_interleave(across, dim=1).unsqueeze(2).repeat(1, 1, along),
        w2_scale.view(-1, 1, 1).repeat(1, along, across),
    )
