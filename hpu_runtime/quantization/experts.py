"""Quantized experts, in any format."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from torch import nn
from vllm.model_executor.layers.fused_moe.fused_moe_method_base import FusedMoEMethodBase

from hpu_runtime.ops.moe import Experts, Operands
from hpu_runtime.quantization import loading
from hpu_runtime.quantization.formats.format import Format, Stored, unsupported
from hpu_runtime.quantization.weight import Weight, without_float16

if TYPE_CHECKING:
    from vllm.model_executor.layers.fused_moe.config import FusedMoEConfig
    from vllm.model_executor.layers.fused_moe.routed_experts import RoutedExperts


class QuantizedExperts(Experts):
    """A subclass leaves the layer two `Weight`s: `gate_up` and `down`."""

    dtypes = (torch.bfloat16, torch.float16, torch.float32)

    def operands(self, layer: RoutedExperts, x: torch.Tensor) -> Operands:
        gate_up: Weight = layer.gate_up
        x = x.to(without_float16(x.dtype))
        if packed := self.takes_packed_weights and gate_up.packed_experts(
            layer.down, x, self.biased
        ):
            return Operands(packed.tokens, x.dtype, packed.weights, overload=packed.overload)
        w12, w3 = (weight.expand(x.dtype) for weight in (gate_up, layer.down))
        return Operands(x, x.dtype, {"w12": w12, "w3": w3}, gate_up.transposed)


class _Parameters(FusedMoEMethodBase):
    def __init__(self, format: Format, moe: FusedMoEConfig, name: str) -> None:
        super().__init__(moe)
        self._format, self._name = copy.copy(format), name
        # Experts scale each token by itself, or not at all.
        self._format.stored = [each for each in format.stored if each.name != "input_scale"]
        if len(self._format.stored) < len(format.stored):
            self._format.unused = [*format.unused, "input_scale"]

    def create_weights(
        self,
        layer: RoutedExperts,
        num_experts: int,
        hidden_size: int,
        intermediate_size_per_partition: int,
        params_dtype: torch.dtype,
        weight_loader: Callable[..., object],
        **extra_weight_attrs: object,
    ) -> None:
        format, hidden, width = self._format, hidden_size, intermediate_size_per_partition
        if any(stored.whole for stored in format.stored):
            raise unsupported(f"experts in {format.title} whose inputs are reordered (desc_act)")
        # Only the hidden axis, which no rank divides, may end in a partial block.
        whole_hidden = 0 if format.block else hidden
        format.require_whole_groups(self._name, [width], whole_hidden)
        format.require_whole_groups(self._name, [whole_hidden], width)
        self._widths = {"w13_": [width] * (1 + self.moe.is_act_and_mul), "w2_": [hidden]}
        for prefix, inputs in (("w13_", hidden), ("w2_", width)):
            widths = self._widths[prefix]
            loaders = loading.loaders(format, layer, prefix, weight_loader)
            for stored in format.stored:
                shape = _shape(stored, widths, inputs, fused=prefix == "w13_")
                made = nn.Parameter(stored.empty([num_experts, *shape], params_dtype), False)
                vars(made).update(
                    weight_loader=loaders[stored.name],
                    is_transposed=stored.transposed,
                    quant_method=_scaling(stored),
                )
                layer.register_parameter(prefix + stored.name, made)
            loading.accept_unused(format, layer, prefix)
            if self.moe.has_bias:
                bias = nn.Parameter(
                    torch.zeros(num_experts, sum(widths), dtype=params_dtype), False
                )
                vars(bias).update(weight_loader=weight_loader)
                layer.register_parameter(prefix + "bias", bias)


class HPUExpertsMethod(QuantizedExperts, _Parameters):
    def process_weights_after_loading(self, layer: RoutedExperts) -> None:
        layer.gate_up, layer.down = (
            loading.take_weight(self._format, layer, prefix, self._name, widths)
            for prefix, widths in self._widths.items()
        )
        self.prepare(layer)


def _shape(stored: Stored, widths: list[int], inputs: int, fused: bool) -> tuple[int, ...]:
    if stored.outputs is not None:
        return stored.shape(sum(widths), inputs)
    return (len(widths),) if fused else ()


def _scaling(stored: Stored) -> str:
    """vLLM's word for how a scale is divided between the ranks."""
    return "group" if stored.inputs else "channel" if stored.outputs else "tensor"
