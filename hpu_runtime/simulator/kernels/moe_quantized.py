"""The overloads of mixture_of_experts for FP8 and MXFP4 weights."""

from collections.abc import Callable

import torch
from torch import Tensor

from .. import native
from . import fp8, moe
from .moe import BIASES, FUSED, RANGE, SWIGLU, TAIL, TUNING, Routing
from .op import Op, require, require_dtype

_E2M1 = (0, 0.5, 1, 1.5, 2, 3, 4, 6)
_E8M0_BIAS = 127


def _mix_fp8(
    routing: Routing,
    lists: tuple[list[Tensor], ...],
    token_scale: Tensor,
    intermediate_scale: Callable[[int, Tensor], Tensor],
    permuted: bool,
    activation: str,
) -> Tensor:
    """Both products take FP8 and give bf16. Every scale is one that dequantizes."""
    w12, w3, scale_w12, scale_w3 = lists[:4]
    x, gate = routing.hidden_states, moe.gate_first(activation)
    require_dtype("With these scales, mixture_of_experts' hidden_states", x.dtype, fp8.FP8)
    require(
        token_scale.numel() in (1, len(x)),
        f"d_scale_hidden_states needs 1 or {len(x)} values, not {token_scale.numel()}",
    )
    token_scale = token_scale.reshape(-1, 1).expand(len(x), 1)

    def linear(rows: Tensor, row_scale: Tensor, weight: Tensor, scale: Tensor) -> Tensor:
        return fp8.fp8_gemm_v2(
            rows, False, weight, permuted, None, torch.bfloat16, row_scale, scale.reshape(-1)
        )

    def run(expert: int, tokens: Tensor) -> Tensor:
        values = gate(linear(x[tokens], token_scale[tokens], w12[expert], scale_w12[expert]))
        scale = intermediate_scale(expert, values)
        stored, _ = fp8.cast_to_fp8_v2(values, 1 / scale, dtype=x.dtype)
        return linear(stored, scale, w3[expert], scale_w3[expert])

    return routing.mix(lists, run, torch.bfloat16)


def fp8_fused_weights(
    hidden_states: Tensor,
    table: Tensor,
    router_weights: Tensor,
    w12: list[Tensor],
    w3: list[Tensor],
    d_scale_hidden_states: Tensor,
    d_scale_intermediate: list[Tensor],
    d_scale_w12: list[Tensor],
    d_scale_w3: list[Tensor],
    permuted_weights: bool,
    activation: str,
    experts_min: int,
    experts_max: int,
    **tuning: object,
) -> Tensor:
    return _mix_fp8(
        Routing(hidden_states, table, router_weights, experts_min, experts_max),
        (w12, w3, d_scale_w12, d_scale_w3, d_scale_intermediate),
        d_scale_hidden_states,
        lambda expert, _: d_scale_intermediate[expert].reshape(()),
        permuted_weights,
        activation,
    )


def fp8_fused_weights_dynamic(
    hidden_states: Tensor,
    table: Tensor,
    router_weights: Tensor,
    w12: list[Tensor],
    w3: list[Tensor],
    d_scale_hidden_states: Tensor,
    d_scale_w12: list[Tensor],
    d_scale_w3: list[Tensor],
    permuted_weights: bool,
    activation: str,
    experts_min: int,
    experts_max: int,
    **tuning: object,
) -> Tensor:
    def power_of_two_that_fits(expert: int, values: Tensor) -> Tensor:
        needed = values.float().abs().amax(1, keepdim=True) / fp8.largest(hidden_states.dtype)
        return needed.log2().ceil().exp2().masked_fill(needed == 0, 1)

    return _mix_fp8(
        Routing(hidden_states, table, router_weights, experts_min, experts_max),
        (w12, w3, d_scale_w12, d_scale_w3),
        d_scale_hidden_states,
        power_of_two_that_fits,
        permuted_weights,
        activation,
    )


def fp8_fused_weights_blockwise(
    hidden_states: Tensor,
    table: Tensor,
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
    **tuning: object,
) -> Tensor:
    return Routing(hidden_states, table, router_weights, experts_min, experts_max).through(
        (w12, w3, d_scale_w12, d_scale_w3),
        lambda expert: (
            _from_fp8_blocks(w12[expert], d_scale_w12[expert], block_size),
            _from_fp8_blocks(w3[expert], d_scale_w3[expert], block_size),
        ),
        permuted_weights,
        moe.gate_first(activation),
    )


def _from_fp8_blocks(weight: Tensor, scale: Tensor, block_size: int) -> Tensor:
    """To the scales' dtype, as a card does. The last block of each axis may be partial."""
    blocks = [-(-size // block_size) for size in weight.shape]
    require(
        list(scale.shape) == blocks,
        f"A weight of {list(weight.shape)} needs scales of {blocks}, not {list(scale.shape)}",
    )
    spread = scale.repeat_interleave(block_size, 0).repeat_interleave(block_size, 1)
    return (fp8.decode(weight) * spread[: weight.shape[0], : weight.shape[1]]).to(scale.dtype)


def mxfp4_fused_weights(
    hidden_states: Tensor,
    table: Tensor,
    router_weights: Tensor,
    w12: list[Tensor],
    w3: list[Tensor],
    *lists: list[Tensor],
    permuted_weights: bool,
    experts_min: int,
    experts_max: int,
    activation: str | None = None,
    block_size: int = 32,
    is_fp4: bool = True,
    alpha: float = moe.ALPHA,
    limit: float = moe.LIMIT,
    **tuning: object,
) -> Tensor:
    """Serves two overloads. `lists` has the scales, after the biases if there is no activation."""
    require(native.library().is_compiled(), "The MXFP4 experts run only in a compiled graph")
    require(permuted_weights and is_fp4, "The MXFP4 experts need permuted_weights and is_fp4")
    require_dtype("The MXFP4 experts' hidden_states", hidden_states.dtype, (torch.bfloat16,))
    require_dtype("The MXFP4 experts' routing table", table.dtype, (torch.int32, torch.int64))
    scale_w12, scale_w3 = lists[-2:]
    return Routing(hidden_states, table.long(), router_weights, experts_min, experts_max).through(
        (w12, w3, scale_w12, scale_w3),
        lambda expert: (
            _from_mxfp4(w12[expert], scale_w12[expert], block_size),
            _from_mxfp4(w3[expert], scale_w3[expert], block_size),
        ),
        permuted_weights,
        moe.clamped_swiglu(alpha, limit) if activation is None else moe.gate_first(activation),
        (lists[0], lists[1]) if activation is None else None,
    )


def _from_mxfp4(weight: Tensor, scale: Tensor, block_size: int) -> Tensor:
    """A byte holds two values, low nibble first. A scale's byte is the exponent of a block."""
    require(weight.dtype == scale.dtype == torch.uint8, "MXFP4 weights and scales must be uint8")
    columns = 2 * weight.shape[-1]
    blocks = [len(weight), -(-columns // block_size)]
    require(
        weight.dim() == 2 and list(scale.shape) == blocks,
        f"A packed weight of {list(weight.shape)} needs scales of {blocks}, "
        f"not {list(scale.shape)}",
    )
    magnitudes = torch.tensor(_E2M1, dtype=torch.float32, device="cpu")
    codes = torch.stack((weight & 15, weight >> 4), -1).flatten(1).int()
    factors = (scale.float() - _E8M0_BIAS).exp2().repeat_interleave(block_size, 1)
    return (torch.cat((magnitudes, -magnitudes))[codes] * factors[:, :columns]).bfloat16()


_SCALES = "Tensor[] d_scale_w12, Tensor[] d_scale_w3"
_MXFP4 = f"int block_size=32, bool permuted_weights, {RANGE}, bool is_fp4=True, {TUNING}"

OPS = [
    Op(f"hpu::mixture_of_experts.{name}({FUSED}, {rest}) -> Tensor", kernel, moe.fake, False)
    for name, kernel, rest in (
        (
            "fp8_fused_weights",
            fp8_fused_weights,
            "Tensor d_scale_hidden_states, Tensor[] d_scale_intermediate_hidden_states, "
            f"{_SCALES}, {TAIL}, *, {TUNING}",
        ),
        (
            "fp8_fused_weights_dynamic",
            fp8_fused_weights_dynamic,
            f"Tensor d_scale_hidden_states, {_SCALES}, {TAIL}, *, {TUNING}",
        ),
        (
            "fp8_fused_weights_blockwise",
            fp8_fused_weights_blockwise,
            f"{_SCALES}, int block_size, {TAIL}, *, {TUNING}",
        ),
        ("mxfp4_fused_weights", mxfp4_fused_weights, f"{_SCALES}, *, str activation, {_MXFP4}"),
        (
            "bias_mxfp4_fused_weights",
            mxfp4_fused_weights,
            f"{BIASES}, {_SCALES}, *, {_MXFP4}, {SWIGLU}",
        ),
    )
]
