"""Habana's FP8 casts and matrix product. Every scale multiplies."""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from .. import card
from .op import FP32_OR_BF16, Op, product, require, require_dtype
from .randomness import new_seed, uniform

FP8 = (torch.float8_e4m3fn, torch.float8_e5m2)

Scale = Tensor | float | Sequence[float] | None


def largest(dtype: torch.dtype) -> float:
    """The largest finite value of an FP8 dtype on this card."""
    return card.current().fp8_max if dtype == torch.float8_e4m3fn else torch.finfo(dtype).max


@functools.cache
def _values(dtype: torch.dtype, limit: float) -> Tensor:
    values = torch.arange(256, dtype=torch.uint8, device="cpu").view(dtype).float()
    return values.masked_fill(values.isfinite() & (values.abs() > limit), torch.nan)


def decode(stored: Tensor) -> Tensor:
    """The float32 values of an FP8 tensor, as this card reads them."""
    require_dtype("An FP8 operand", stored.dtype, FP8)
    if stored.dim() == 2 and stored.stride(0) < stored.stride(1):
        return decode(stored.t()).t()
    codes = stored.view(torch.uint8).reshape(-1).int()
    return _values(stored.dtype, largest(stored.dtype)).index_select(0, codes).view(stored.shape)


def encode(values: Tensor, dtype: torch.dtype) -> Tensor:
    """Rounds half to even, and saturates."""
    return values.clamp(-largest(dtype), largest(dtype)).to(dtype).contiguous()


def _rounded_at_random(values: Tensor, dtype: torch.dtype) -> Tensor:
    """To one of the two nearest FP8 numbers, so that the mean of many results is the value."""
    kind = torch.finfo(dtype)
    values = values.clamp(-largest(dtype), largest(dtype))
    spacing = values.abs().clamp_min(kind.smallest_normal).log2().floor().exp2() * kind.eps
    steps = values / spacing
    return (steps.floor() + (uniform(values.shape, new_seed()) < steps - steps.floor())) * spacing


def as_tensor(scale: Scale, shape: list[int] | None = None) -> Tensor:
    if isinstance(scale, Tensor):
        require_dtype("A scale", scale.dtype, FP32_OR_BF16)
    tensor = torch.as_tensor(1.0 if scale is None else scale, dtype=torch.float32, device="cpu")
    return tensor.reshape(shape) if shape else tensor


def _broadcasts(scale: Tensor, shape: Sequence[int]) -> bool:
    sizes = zip(reversed(scale.shape), reversed(shape), strict=False)
    return scale.dim() <= len(shape) and all(ours in (1, theirs) for ours, theirs in sizes)


def _scaled(values: Tensor, scale: Tensor) -> Tensor:
    require(
        _broadcasts(scale, values.shape),
        f"A scale of {list(scale.shape)} does not broadcast to {list(values.shape)}",
    )
    return values * scale


def _in_blocks(values: Tensor, rows: int, columns: int) -> Tensor:
    return values.unflatten(-1, (-1, columns)).unflatten(-3, (-1, rows))


def cast_to_fp8_v2(
    input: Tensor,
    scale: Scale = None,
    stochastic_rounding: bool = False,
    is_amax: bool = False,
    dtype: torch.dtype | None = None,
    scale_shape: list[int] | None = None,
) -> tuple[Tensor, Tensor]:
    require_dtype("cast_to_fp8_v2's input", input.dtype, (*FP32_OR_BF16, *FP8))
    require_dtype("cast_to_fp8_v2's dtype", dtype, FP8)
    assert dtype is not None
    if input.dtype in FP8:  # Programs match on the wording of these two.
        names = " and ".join(str(each).replace("torch.f", "F") for each in (input.dtype, dtype))
        require(not is_amax, "CastToFp8V2 must have no amax for float8.")
        require(
            input.dtype == dtype,
            f"CastToFp8V2 input and output must have the same dtype for float8, but are {names}",
        )
        input = decode(input)
    amax = input.float().abs().amax() if is_amax else input.new_empty(0, dtype=torch.float32)
    # A bf16 input is scaled in bf16: both the scale and the product are rounded.
    scaled = _scaled(input, as_tensor(scale, scale_shape).to(input.dtype)).float()
    return encode(_rounded_at_random(scaled, dtype) if stochastic_rounding else scaled, dtype), amax


def cast_to_fp8_hybrid(
    input: Tensor,
    scale_152: Tensor | None = None,
    scale_143: Tensor | None = None,
    stochastic_rounding: bool = False,
    is_amax: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """To both formats. Only e5m2, which holds gradients, is ever rounded at random."""
    e5m2, amax = cast_to_fp8_v2(input, scale_152, stochastic_rounding, is_amax, torch.float8_e5m2)
    return e5m2, cast_to_fp8_v2(input, scale_143, dtype=torch.float8_e4m3fn)[0], amax


def _fake_hybrid(
    input: Tensor,
    scale_152: Tensor | None = None,
    scale_143: Tensor | None = None,
    stochastic_rounding: bool = False,
    is_amax: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    e5m2, amax = _fake_cast_to_fp8_v2(input, is_amax=is_amax, dtype=torch.float8_e5m2)
    return e5m2, torch.empty_like(e5m2, dtype=torch.float8_e4m3fn), amax


def _fake_cast_to_fp8_v2(
    input: Tensor,
    scale: Scale = None,
    stochastic_rounding: bool = False,
    is_amax: bool = False,
    dtype: torch.dtype | None = None,
    scale_shape: list[int] | None = None,
) -> tuple[Tensor, Tensor]:
    amax = input.new_empty(() if is_amax else (0,), dtype=torch.float32)
    return input.new_empty(input.shape, dtype=dtype), amax


def cast_from_fp8(
    input: Tensor, scale: Scale, out_dtype: torch.dtype, scale_shape: list[int] | None = None
) -> Tensor:
    require_dtype("cast_from_fp8's out_dtype", out_dtype, FP32_OR_BF16)
    factors = as_tensor(scale, scale_shape).to(out_dtype)  # For bf16, the scale is rounded too.
    return _scaled(decode(input), factors).to(out_dtype).contiguous()


def _fake_cast_from_fp8(input: Tensor, scale: Scale, out_dtype: torch.dtype, *_: object) -> Tensor:
    return input.new_empty(input.shape, dtype=out_dtype)


def cast_to_fp8_just_in_time(
    input: Tensor,
    block_shape: list[int],
    *,
    out_dtype: torch.dtype | None = None,
    scale_dtype: torch.dtype | None = None,
) -> tuple[Tensor, Tensor]:
    out_dtype, scale_dtype = out_dtype or FP8[0], scale_dtype or input.dtype
    require_dtype("cast_to_fp8_just_in_time's input", input.dtype, FP32_OR_BF16)
    require_dtype("cast_to_fp8_just_in_time's out_dtype", out_dtype, FP8)
    require_dtype("cast_to_fp8_just_in_time's scale_dtype", scale_dtype, FP32_OR_BF16)
    require(input.dim() >= 2, "cast_to_fp8_just_in_time needs rank 2 or more")
    require(
        len(block_shape) == 2 and min(block_shape) in (1, max(*block_shape, 1)),
        f"A block must be square or have a side of 1, not {block_shape}",
    )
    rows, columns = block_shape
    require(
        input.shape[-2] % rows == 0 and input.shape[-1] % columns == 0,
        f"Blocks of {block_shape} must divide {list(input.shape)} exactly",
    )
    blocks = _in_blocks(input.float(), rows, columns)
    scale = blocks.abs().amax((-3, -1), keepdim=True) / largest(out_dtype)
    scale = scale.clamp(min=torch.finfo(torch.float32).tiny).to(scale_dtype)
    stored = encode(blocks / scale, out_dtype).view(input.shape)
    return stored, scale.squeeze((-3, -1)).contiguous()


def _fake_just_in_time(
    input: Tensor,
    block_shape: list[int],
    *,
    out_dtype: torch.dtype | None = None,
    scale_dtype: torch.dtype | None = None,
) -> tuple[Tensor, Tensor]:
    *batch, rows, columns = input.shape
    blocks = (*batch, rows // block_shape[0], columns // block_shape[1])
    stored = input.new_empty(input.shape, dtype=out_dtype or FP8[0])
    return stored, input.new_empty(blocks, dtype=scale_dtype)


def fp8_gemm_v2(
    A: Tensor,
    trans_A: bool,
    B: Tensor,
    trans_B: bool,
    D: Tensor | None,
    out_dtype: torch.dtype,
    A_scale_inv: Scale = None,
    B_scale_inv: Scale = None,
    bias: Tensor | None = None,
    accumulate: bool = False,
    B_scale_shape: list[int] | None = None,
) -> Tensor:
    require_dtype("fp8_gemm_v2's out_dtype", out_dtype, FP32_OR_BF16)
    require(
        A.dim() > trans_A and B.dim() > trans_B,
        "fp8_gemm_v2 takes operands of rank 1 or more, and transposes none of rank 1",
    )
    require(D is not None or not accumulate, "fp8_gemm_v2 needs D when accumulate is True")
    a = decode(A).mT if trans_A else decode(A)
    b = decode(B).mT if trans_B else decode(B)
    a_scale, b_scale = as_tensor(A_scale_inv), as_tensor(B_scale_inv, B_scale_shape)

    # As in matmul, a vector on the left is a row, and one on the right is a column.
    shape = _product_shape(a.shape, b.shape)
    a, b = torch.atleast_2d(a), b.unsqueeze(1) if b.dim() == 1 else b

    outputs = (*torch.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    per_row = _broadcasts(a_scale, (*outputs[:-1], 1))
    per_column = _broadcasts(b_scale, (*outputs[:-2], 1, outputs[-1]))
    if per_row and (per_column or (B_scale_shape and _broadcasts(b_scale, outputs))):
        # In bf16, the sums and the product of the scales are each rounded before they meet.
        output = product(a, b).to(out_dtype).mul_((a_scale * b_scale).to(out_dtype))
    else:
        a_block, b_block = _block_of(a, a_scale), _block_of(b, b_scale)
        n = a_block[1]
        require(
            (a_block, b_block) in [((1, n), (n, n)), ((n, n), (n, 1)), ((n, n), (n, n))],
            "fp8_gemm_v2 takes blocks of 1xn with nxn, nxn with nx1, or nxn with nxn, "
            f"but its scales give {a_block} with {b_block}",
        )
        output = product(_block_scaled(a, a_scale), _block_scaled(b, b_scale))

    output = output.reshape(shape)
    for name, term in (("bias", bias), ("D", D if accumulate else None)):
        if term is not None:
            require_dtype(f"fp8_gemm_v2's {name}", term.dtype, (out_dtype,))
            output += term
    return output.to(out_dtype).contiguous()


def _product_shape(a: Sequence[int], b: Sequence[int]) -> tuple[int, ...]:
    columns = b[-1:] if len(b) > 1 else ()
    return (*torch.broadcast_shapes(a[:-2], b[:-2]), *a[-2:-1], *columns)


def _block_of(operand: Tensor, scale: Tensor) -> tuple[int, int]:
    require(
        scale.dim() == operand.dim()
        and operand.shape[-2] % scale.shape[-2] == 0
        and operand.shape[-1] % scale.shape[-1] == 0,
        f"Block scales of {list(scale.shape)} must divide the operand, "
        f"{list(operand.shape)} after transposition, exactly",
    )
    return operand.shape[-2] // scale.shape[-2], operand.shape[-1] // scale.shape[-1]


def _block_scaled(operand: Tensor, scale: Tensor) -> Tensor:
    _in_blocks(operand, *_block_of(operand, scale)).mul_(scale[..., :, None, :, None])
    return operand


def _fake_gemm(
    A: Tensor, trans_A: bool, B: Tensor, trans_B: bool, D: object, dtype: torch.dtype, *_: object
) -> Tensor:
    shape = _product_shape((A.mT if trans_A else A).shape, (B.mT if trans_B else B).shape)
    return A.new_empty(shape, dtype=dtype)


def _ops_for_scale(overload: str, scale: str, default: str) -> list[Op]:
    return [
        Op(
            f"hpu::cast_to_fp8_v2{overload}(Tensor input, {scale} scale{default}, "
            "bool stochastic_rounding=False, bool is_amax=False, ScalarType? dtype=None, "
            "int[]? scale_shape=None) -> (Tensor, Tensor)",
            cast_to_fp8_v2,
            _fake_cast_to_fp8_v2,
        ),
        Op(
            f"hpu::cast_from_fp8{overload}(Tensor input, {scale} scale, ScalarType out_dtype, "
            "int[]? scale_shape=None) -> Tensor",
            cast_from_fp8,
            _fake_cast_from_fp8,
        ),
        Op(
            f"hpu::fp8_gemm_v2{overload}(Tensor A, bool trans_A, Tensor B, bool trans_B, "
            f"Tensor? D, ScalarType out_dtype, {scale} A_scale_inv{default}, "
            f"{scale} B_scale_inv{default}, Tensor? bias=None, bool accumulate=False, "
            "int[]? B_scale_shape=None) -> Tensor",
            fp8_gemm_v2,
            _fake_gemm,
        ),
    ]


OPS = [
    *_ops_for_scale("", "Tensor?", "=None"),
    *_ops_for_scale(".scalar", "float", ""),
    *_ops_for_scale(".scalar_list", "float[]", ""),
    Op(
        "hpu::cast_to_fp8_hybrid(Tensor input, Tensor? scale_152=None, Tensor? scale_143=None, "
        "bool stochastic_rounding=False, bool is_amax=False) -> (Tensor, Tensor, Tensor)",
        cast_to_fp8_hybrid,
        _fake_hybrid,
    ),
    Op(
        "hpu::cast_to_fp8_just_in_time(Tensor input, int[] block_shape, *, "
        "ScalarType? out_dtype=None, ScalarType? scale_dtype=None) -> (Tensor, Tensor)",
        cast_to_fp8_just_in_time,
        _fake_just_in_time,
        confirmed=False,
    ),
]
