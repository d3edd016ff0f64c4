"""Routed experts on Habana's mixture_of_experts."""

from collections.abc import Iterator
from typing import Any

import torch
from vllm.model_executor.layers.fused_moe.unquantized_fused_moe_method import (
    UnquantizedFusedMoEMethod,
)

# vLLM's names, and Habana's. Its gelu is the tanh form, so vLLM's exact one is not here.
_ACTIVATIONS = {"silu": "silu", "gelu_tanh": "gelu", "gelu_pytorch_tanh": "gelu"}


class Experts:
    """What vLLM's MoE methods have in common on HPU. A subclass calls `prepare` after loading."""

    is_monolithic = False  # vLLM's router chooses the experts.

    def create_weights(self, layer: Any, *args: Any, **kwargs: Any) -> None:
        if unsupported := list(_faults(layer)):
            raise ValueError(f"Experts on HPU do not support: {', '.join(unsupported)}.")
        super().create_weights(layer, *args, **kwargs)  # type: ignore[misc]

    def get_fused_moe_quant_config(self, layer: Any) -> None:
        """Only vLLM's own kernels read one."""

    def prepare(self, layer: Any, **operands: Any) -> None:
        """`operands` are the op's further arguments, by which torch picks its overload."""
        first, last = _local_experts(layer)
        self._operands = {
            "w12": list(layer.w13_weight.data),
            "w3": list(layer.w2_weight.data),
            "permuted_weights": True,
            "activation": _ACTIVATIONS[layer.activation.value],
            "experts_min": first,
            "experts_max": last,
            **operands,
        }

    def apply(
        self,
        layer: Any,
        x: torch.Tensor,
        topk_weights: torch.Tensor,
        topk_ids: torch.Tensor,
        shared_experts: Any = None,
        shared_experts_input: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """The runner computes the shared experts itself, and sums over the ranks."""
        return torch.ops.hpu.mixture_of_experts(
            x, topk_ids.long(), topk_weights.to(x.dtype), **self._operands
        )


class HPUUnquantizedFusedMoEMethod(Experts, UnquantizedFusedMoEMethod):
    def process_weights_after_loading(self, layer: Any) -> None:
        self.prepare(layer)


def _faults(layer: Any) -> Iterator[str]:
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


def _local_experts(layer: Any) -> tuple[int, int]:
    """The first and the last expert of this rank. The op skips a token's other experts."""
    if layer.expert_map is None:
        return 0, layer.global_num_experts - 1
    local = [expert for expert, place in enumerate(layer.expert_map.tolist()) if place >= 0]
    if not local or local[-1] - local[0] + 1 != len(local):
        raise ValueError(
            "Expert parallelism on HPU needs one or more consecutive experts on each card, "
            f"but this one has {local}."
        )
    return local[0], local[-1]
