"""Routed experts on Habana's mixture_of_experts."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import torch
from vllm.model_executor.layers.fused_moe.unquantized_fused_moe_method import (
    UnquantizedFusedMoEMethod,
)

if TYPE_CHECKING:
    from vllm.model_executor.layers.fused_moe.routed_experts import RoutedExperts

# vLLM's names, and Habana's. Its gelu is the tanh form, so vLLM's exact one is not here.
_ACTIVATIONS = {"silu": "silu", "gelu_tanh": "gelu", "gelu_pytorch_tanh": "gelu"}


class Experts:
    """What vLLM's MoE methods have in common on HPU. A subclass calls `prepare` after loading."""

    is_monolithic = False  # vLLM's router chooses the experts.

    def create_weights(self, layer: RoutedExperts, *args: object, **kwargs: object) -> None:
        if unsupported := list(_faults(layer)):
            raise ValueError(f"Experts on HPU do not support: {', '.join(unsupported)}.")
        super().create_weights(layer, *args, **kwargs)  # type: ignore[misc]

    def get_fused_moe_quant_config(self, layer: RoutedExperts) -> None:
        """Only vLLM's own kernels read one."""

    def prepare(self, layer: RoutedExperts, **operands: object) -> None:
        """`operands` are the op's further arguments, by which torch picks its overload."""
        self._activation = _ACTIVATIONS[layer.activation.value]
        self._local = _local_experts(layer)
        self._weights = {
            "w12": list(layer.w13_weight.data),
            "w3": list(layer.w2_weight.data),
            **operands,
        }

    def weights(self, layer: RoutedExperts) -> dict[str, object]:
        return self._weights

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
        if self._local is not None:
            experts, topk_weights = _on_this_rank(
                experts, topk_weights, self._local, layer.global_num_experts
            )
        return torch.ops.hpu.mixture_of_experts(
            x,
            experts,
            topk_weights.to(x.dtype),
            **self.weights(layer),
            permuted_weights=True,
            activation=self._activation,
            experts_min=0,
            experts_max=len(layer.w2_weight) - 1,
        )


class HPUUnquantizedFusedMoEMethod(Experts, UnquantizedFusedMoEMethod):
    def process_weights_after_loading(self, layer: RoutedExperts) -> None:
        self.prepare(layer)


def _faults(layer: RoutedExperts) -> Iterator[str]:
    if layer.params_dtype not in (torch.bfloat16, torch.float32):
        yield f"{layer.params_dtype} (use --dtype bfloat16)"
    if layer.activation.value not in _ACTIVATIONS or not layer.moe_config.is_act_and_mul:
        yield f"the activation {layer.activation.value}"
    if layer.moe_config.has_bias:
        yield "biases"
    for option in ("swiglu_limit", "swiglu_alpha", "swiglu_beta"):
        if getattr(layer, option, None) is not None:
            yield option
    if layer.apply_router_weight_on_input:
        yield "router weights on the input"
    if getattr(layer, "expert_substitution", None) is not None:
        yield "substituted experts"


def _local_experts(layer: RoutedExperts) -> torch.Tensor | None:
    """Under expert parallelism, the ids of this rank's experts, in the order of its weights."""
    if layer.expert_map is None:
        return None
    experts = {place: expert for expert, place in enumerate(layer.expert_map.tolist())}
    local = [experts[place] for place in sorted(experts) if place >= 0]
    if not local:
        raise ValueError("Expert parallelism on HPU needs one or more experts on each card.")
    return torch.tensor(local, device=layer.w2_weight.device)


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
