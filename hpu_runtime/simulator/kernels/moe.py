"""Habana's mixture_of_experts: the router-weighted sum of `down(act(gate(x)) * up(x))`."""

import functools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from .fp8 import decode
from .op import FP32_OR_BF16, Op, require, require_dtype

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "silu": functional.silu,
    "gelu": functools.partial(functional.gelu, approximate="tanh"),
    "relu": functional.relu,
}


def _mix(
    hidden_states: Tensor,
    routing_table: Tensor,
    router_weights: Tensor,
    lists: Sequence[list[Tensor]],
    weights_of: Callable[[int], tuple[Tensor, Tensor]],
    permuted_weights: bool,
    activation: str,
    experts_min: int,
    experts_max: int,
) -> Tensor:
    dtype = hidden_states.dtype
    require_dtype("mixture_of_experts' hidden_states", dtype, FP32_OR_BF16)
    require_dtype("mixture_of_experts' routing table", routing_table.dtype, (torch.int64,))
    require_dtype("mixture_of_experts' router_weights", router_weights.dtype, (dtype,))
    require(
        hidden_states.dim() == routing_table.dim() == 2
        and routing_table.shape == router_weights.shape
        and routing_table.shape[0] == hidden_states.shape[0],
        "mixture_of_experts takes hidden_states of [tokens, hidden], and a routing table and "
        "router weights of [tokens, top_k]",
    )
    require(activation in _ACTIVATIONS, f"mixture_of_experts has no activation {activation!r}")
    require(
        all(len(tensors) == experts_max - experts_min + 1 for tensors in lists),
        f"Each list needs one tensor for each of experts {experts_min} to {experts_max}, inclusive",
    )

    output = torch.zeros_like(hidden_states, dtype=torch.float32).contiguous()
    for expert in routing_table.unique().tolist():
        if not experts_min <= expert <= experts_max:
            continue
        w12, w3 = weights_of(expert - experts_min)
        require_dtype("An expert's w12", w12.dtype, (dtype,))
        require_dtype("An expert's w3", w3.dtype, (dtype,))
        if permuted_weights:
            w12, w3 = w12.t(), w3.t()
        tokens, choices = (routing_table == expert).nonzero(as_tuple=True)
        gate, up = (hidden_states[tokens].float() @ w12.float()).chunk(2, -1)
        result = (_ACTIVATIONS[activation](gate) * up) @ w3.float()
        output.index_add_(0, tokens, result * router_weights[tokens, choices, None])
    return output.to(dtype)


def fused_weights(
    hidden_states: Tensor,
    routing_table: Tensor,
    router_weights: Tensor,
    w12: list[Tensor],
    w3: list[Tensor],
    permuted_weights: bool,
    activation: str,
    experts_min: int,
    experts_max: int,
) -> Tensor:
    return _mix(
        hidden_states,
        routing_table,
        router_weights,
        (w12, w3),
        lambda expert: (w12[expert], w3[expert]),
        permuted_weights,
        activation,
        experts_min,
        experts_max,
    )


def fp8_fused_weights_blockwise(
    hidden_states: Tensor,
    routing_table: Tensor,
    router_weights: Tensor,
    w12: list[Tensor],
    w3: list[Tensor],
    d_scale_w12: list[Tensor],
    d_scale_w3: list[Tensor],
    block_size: int,
    permuted_weights: bool,
    activation: str,
    experts_min: int,
    experts_max: int,
) -> Tensor:
    return _mix(
        hidden_states,
        routing_table,
        router_weights,
        (w12, w3, d_scale_w12, d_scale_w3),
        lambda expert: (
            _dequantize(w12[expert], d_scale_w12[expert], block_size),
            _dequantize(w3[expert], d_scale_w3[expert], block_size),
        ),
        permuted_weights,
        activation,
        experts_min,
        experts_max,
    )


def _dequantize(weight: Tensor, scale: Tensor, block_size: int) -> Tensor:
    """To the scales' dtype, as a card does. The last block of each axis may be partial."""
    blocks = [-(-size // block_size) for size in weight.shape]
    require(
        list(scale.shape) == blocks,
        f"A weight of {list(weight.shape)} needs scales of {blocks}, not {list(scale.shape)}",
    )
    spread = scale.repeat_interleave(block_size, 0).repeat_interleave(block_size, 1)
    return (decode(weight) * spread[: weight.shape[0], : weight.shape[1]]).to(scale.dtype)


def _fake(hidden_states: Tensor, *_: object) -> Tensor:
    return hidden_states.new_empty(hidden_states.shape)


_HEAD = (
    "Tensor hidden_states, Tensor expert_routing_table, Tensor router_weights, "
    "Tensor[] w12, Tensor[] w3"
)
_TAIL = "bool permuted_weights, str activation, int experts_min, int experts_max"

OPS = [
    Op(f"hpu::mixture_of_experts.fused_weights({_HEAD}, {_TAIL}) -> Tensor", fused_weights, _fake),
    Op(
        f"hpu::mixture_of_experts.fp8_fused_weights_blockwise({_HEAD}, Tensor[] d_scale_w12, "
        f"Tensor[] d_scale_w3, int block_size, {_TAIL}) -> Tensor",
        fp8_fused_weights_blockwise,
        _fake,
    ),
]
