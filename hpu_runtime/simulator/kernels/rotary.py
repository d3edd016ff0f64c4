"""The op beneath apply_rotary_pos_emb."""

import torch
from torch import Tensor

from .op import FLOATS, Op, require, require_dtype


def _dtype(x: Tensor, sin: Tensor, cos: Tensor) -> torch.dtype:
    return torch.promote_types(x.dtype, torch.promote_types(sin.dtype, cos.dtype))


def rotary(
    x: Tensor, sin: Tensor, cos: Tensor, position_ids: Tensor | None, offset: int, mode: int
) -> Tensor:
    require_dtype("The rotary input", x.dtype, FLOATS)
    require(position_ids is None and offset == 0, "Gather cos and sin by position first")
    require(sin.shape[-1] == cos.shape[-1] == x.shape[-1], "cos and sin must be as wide as p")
    values = x.float()
    if mode == 0:
        first, second = values.chunk(2, -1)
        turned = torch.cat((-second, first), -1)
    else:
        turned = torch.stack((-values[..., 1::2], values[..., ::2]), -1).flatten(-2)
    return turned.mul_(sin).addcmul_(values, cos).to(_dtype(x, sin, cos)).contiguous()


def _fake(x: Tensor, sin: Tensor, cos: Tensor, *_: object) -> Tensor:
    return x.new_empty(x.shape, dtype=_dtype(x, sin, cos))


OPS = [
    Op(
        "hpu::rotary_pos_embedding(Tensor input, Tensor sin, Tensor cos, Tensor? position_ids, "
        "int offset, int mode) -> Tensor",
        rotary,
        _fake,
    )
]
