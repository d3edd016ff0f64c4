"""Habana's conversions from four-bit weights: `(nibble - zero) * scale`."""

import functools

import torch
from torch import Tensor

from .op import FLOATS, Op, require, require_dtype, require_in_strict_mode

_IN_A_WORD = 8


def _unpack(words: Tensor, signed: bool) -> Tensor:
    """Each int32 holds eight values of the last axis, lowest bits first."""
    shifts = torch.arange(0, 32, 4, dtype=torch.int32, device="cpu")
    nibbles = (words.unsqueeze(-1) >> shifts & 15).flatten(-2)
    return ((nibbles ^ 8) - 8 if signed else nibbles).float()


def _convert(
    signed: bool,
    input: Tensor,
    scale: Tensor,
    zero_point: Tensor | None,
    out_dtype: torch.dtype,
    group_index: Tensor | None = None,
    *,
    disable_fp8_clipping: bool = False,
) -> Tensor:
    require_dtype("A packed four-bit input", input.dtype, (torch.int32,))
    require_dtype("A four-bit conversion's out_dtype", out_dtype, FLOATS)
    require_in_strict_mode(
        out_dtype != torch.float16, "A card has no four-bit conversion to float16. Use bfloat16."
    )
    require_dtype("A four-bit conversion's scale", scale.dtype, FLOATS)
    values = _unpack(input, signed)
    zeros = torch.zeros_like(scale)
    if zero_point is not None:
        require_dtype("A zero point", zero_point.dtype, (torch.int32, scale.dtype))
        zeros = _unpack(zero_point, signed) if zero_point.dtype == torch.int32 else zero_point
    require(
        zeros.shape == scale.shape,
        f"Zero points of {list(zeros.shape)}, unpacked, do not match scales of {list(scale.shape)}",
    )
    if group_index is None:
        zeros, scale = _spread(zeros, values), _spread(scale, values)
    else:
        _check_group_index(group_index, values, zero_point, out_dtype)
        zeros, scale = zeros[group_index], scale[group_index]
    return values.sub_(zeros).mul_(scale).to(out_dtype).contiguous()


def _spread(groups: Tensor, values: Tensor) -> Tensor:
    """Repeats each group's value along every axis that is divided into groups."""
    require(
        groups.dim() == values.dim()
        and all(size % count == 0 for size, count in zip(values.shape, groups.shape, strict=True)),
        f"Scales of {list(groups.shape)} must divide the unpacked {list(values.shape)} exactly",
    )
    for axis, (size, count) in enumerate(zip(values.shape, groups.shape, strict=True)):
        if count not in (1, size):
            groups = groups.repeat_interleave(size // count, axis)
    return groups


def _check_group_index(
    group_index: Tensor, values: Tensor, zero_point: Tensor | None, out_dtype: torch.dtype
) -> None:
    require_dtype("group_index", group_index.dtype, (torch.int32, torch.int64))
    require(
        group_index.shape == values.shape[:1],
        f"group_index must be [{len(values)}], not {list(group_index.shape)}",
    )
    require(
        zero_point is not None and zero_point.dtype == torch.int32 and out_dtype == torch.bfloat16,
        "group_index needs a packed zero point and a bfloat16 result",
    )


def _fake(
    input: Tensor, scale: Tensor, zero_point: object, dtype: torch.dtype, *_: object, **__: object
) -> Tensor:
    return input.new_empty((*input.shape[:-1], input.shape[-1] * _IN_A_WORD), dtype=dtype)


OPS = [
    Op(
        f"hpu::{name}(Tensor input, Tensor scale, Tensor? zero_point, ScalarType out_dtype, "
        "Tensor? group_index=None, *, bool disable_fp8_clipping=False) -> Tensor",
        functools.partial(_convert, signed),
        _fake,
        confirmed=not signed,
    )
    for name, signed in (("convert_from_uint4", False), ("convert_from_int4", True))
]
