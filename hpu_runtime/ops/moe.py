"""Routed experts on Habana's mixture_of_experts."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from vllm.model_executor.layers.fused_moe.unquantized_fused_moe_method import (
    UnquantizedFusedMoEMethod,
)

from hpu_runtime.compiler import always_compiled
from hpu_runtime.ops import plain_experts
from hpu_runtime.ops.activations import Activation
from hpu_runtime.transfer import DEVICE

if TYPE_CHECKING:
    from vllm.model_executor.layers.fused_moe.routed_experts import RoutedExperts

_UNQUANTIZED = "fused_weights"
_MXFP4 = "mxfp4_fused_weights"


class Operands(NamedTuple):
    """For the op. `w12` and `w3` among its `weights` are lists, or stacks of all experts'."""

    tokens: torch.Tensor
    dtype: torch.dtype  # Of the result.
    weights: dict[str, Any]
    transposed: bool = False  # The weights are `[inputs, outputs]`.
    #: Left to choose one, torch prints the operands of each that fails, and so waits for the card.
    overload: str = _UNQUANTIZED


def _mix(overload: str, *args: object, **kwargs: object) -> torch.Tensor:
    return getattr(torch.ops.hpu.mixture_of_experts, overload)(*args, **kwargs)


_mix_compiled = always_compiled(_mix)


class Experts:
    """What vLLM's MoE methods have in common on HPU. A subclass calls `prepare` after loading."""

    is_monolithic = False  # vLLM's router chooses the experts.
    dtypes: tuple[torch.dtype, ...] = (torch.bfloat16, torch.float32)

    def create_weights(self, layer: RoutedExperts, *args: object, **kwargs: object) -> None:
        if unsupported := list(self._faults(layer)):
            raise ValueError(f"Experts on HPU do not support: {', '.join(unsupported)}.")
        super().create_weights(layer, *args, **kwargs)  # type: ignore[misc]

    def get_fused_moe_quant_config(self, layer: RoutedExperts) -> None:
        """Only vLLM's own kernels read one."""

    def prepare(self, layer: RoutedExperts) -> None:
        self.biased = layer.moe_config.has_bias
        self._activation = Activation.of(layer)
        self._local = _local_experts(layer)

    @property
    def takes_packed_weights(self) -> bool:
        """The op's quantized overloads have fused gates: its own activations, or gpt-oss's."""
        return self.biased or (self._activation.gated and self._activation.in_the_op is not None)

    @abstractmethod
    def operands(self, layer: RoutedExperts, x: torch.Tensor) -> Operands:
        """For the tokens `x`."""

    def apply(
        self,
        layer: RoutedExperts,
        x: torch.Tensor,
        topk_weights: torch.Tensor,
        topk_ids: torch.Tensor,
        shared_experts: object = None,
        shared_experts_input: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """The runner computes the shared experts itself, and sums over the ranks."""
        experts = topk_ids.long()
        if layer.apply_router_weight_on_input:
            x, topk_weights = (x * topk_weights).to(x.dtype), torch.ones_like(topk_weights)
        if self._local is not None:
            experts, topk_weights = _on_this_rank(
                experts, topk_weights, self._local, layer.global_num_experts
            )
        operands = self.operands(layer, x)
        plainly = self._activation.in_the_op is None and operands.overload == _UNQUANTIZED
        mix = self._in_plain_products if plainly else self._with_the_op
        return mix(layer, operands, experts, topk_weights.to(operands.dtype)).to(x.dtype)

    def _with_the_op(
        self, layer: RoutedExperts, operands: Operands, experts: torch.Tensor, shares: torch.Tensor
    ) -> torch.Tensor:
        tokens, dtype, weights, transposed, overload = operands
        mix = _mix_compiled if overload == _MXFP4 else _mix  # That one exists only in graphs.
        arguments = {**weights, "w12": list(weights["w12"]), "w3": list(weights["w3"])}
        if self.biased:
            overload = f"bias_{overload}"
            arguments["w12_bias"] = list(layer.w13_bias.to(dtype))
            arguments["w3_bias"] = list(layer.w2_bias.to(dtype))
        else:
            arguments["activation"] = self._activation.in_the_op
        if not self._activation.gated:
            overload = "default"
            arguments["w1"] = arguments["w2"] = arguments.pop("w12")
        return mix(
            overload,
            tokens,
            experts,
            shares,
            **arguments,
            permuted_weights=not transposed,
            experts_min=0,
            experts_max=layer.local_num_experts - 1,
        )

    def _in_plain_products(
        self, layer: RoutedExperts, operands: Operands, experts: torch.Tensor, shares: torch.Tensor
    ) -> torch.Tensor:
        tokens, dtype, weights, transposed, _ = operands
        biases = (layer.w13_bias.to(dtype), layer.w2_bias.to(dtype)) if self.biased else ()
        stacks = plain_experts.Stacks(weights["w12"], weights["w3"], transposed, *biases)
        return plain_experts.mix(tokens, experts, shares, stacks, self._activation)

    def _faults(self, layer: RoutedExperts) -> Iterator[str]:
        activation = Activation.of(layer)
        if layer.params_dtype not in self.dtypes:
            yield f"{layer.params_dtype} (use --dtype bfloat16)"
        if not activation.is_known:
            yield f"the activation {layer.activation.value} with these options: {activation}"
        # The op has gpt-oss's activation only with biases, and biases only with that.
        if layer.moe_config.has_bias and activation.name != "swigluoai":
            yield f"biases with the activation {layer.activation.value}"
        if layer.apply_router_weight_on_input and layer.top_k > 1:
            yield "router weights on the input of several experts"
        # It sends the op repeated ids. Only its class shows this, while it is still being built.
        if type(layer).__name__ == "SubstitutedRoutedExperts":
            yield "experts that constants stand in for"


class HPUUnquantizedFusedMoEMethod(Experts, UnquantizedFusedMoEMethod):
    def process_weights_after_loading(self, layer: RoutedExperts) -> None:
        self.prepare(layer)
        stacks = {"w12": layer.w13_weight.data, "w3": layer.w2_weight.data}
        listed = {name: list(stack) for name, stack in stacks.items()}
        self._weights = listed if self._activation.in_the_op else stacks

    def operands(self, layer: RoutedExperts, x: torch.Tensor) -> Operands:
        return Operands(x, x.dtype, {**self._weights})


def _local_experts(layer: RoutedExperts) -> torch.Tensor | None:
    """Under expert parallelism, the ids of this rank's experts, in the order of its weights."""
    if layer.expert_map is None:
        return None
    experts = {place: expert for expert, place in enumerate(layer.expert_map.tolist())}
    local = [experts[place] for place in sorted(experts) if place >= 0]
    if not local:
        raise ValueError("Expert parallelism on HPU needs one or more experts on each card.")
    return torch.tensor(local, device=DEVICE)


def _on_this_rank(
    experts: torch.Tensor, weights: torch.Tensor, local: torch.Tensor, count: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """Each token's choices among the `local` experts, filled up with others at a weight of zero.

    The op can be given a range of global ids instead, but ignores it when it runs uncompiled. It
    then also lets a repeated id overwrite the first one's weight.
    """

    def by_local_expert(values: torch.Tensor) -> torch.Tensor:
        return (
            values.new_zeros(len(values), count).scatter(1, experts, values).index_select(1, local)
        )

    chosen = by_local_expert(torch.ones_like(weights))
    places = chosen.topk(min(experts.shape[1], len(local))).indices
    return places, by_local_expert(weights).gather(1, places)
