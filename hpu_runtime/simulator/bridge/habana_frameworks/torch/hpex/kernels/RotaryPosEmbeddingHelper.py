"""Rotary position embedding."""

import enum

import torch
from torch import Tensor


class RotaryPosEmbeddingMode(enum.Enum):
    BLOCKWISE = 0
    PAIRWISE = 1


def apply_rotary_pos_emb(
    p: Tensor,
    cos: Tensor,
    sin: Tensor,
    position_ids: Tensor | None = None,
    offset: int = 0,
    mode: RotaryPosEmbeddingMode = RotaryPosEmbeddingMode.BLOCKWISE,
    /,
) -> Tensor:
    if not p.dtype == cos.dtype == sin.dtype:
        dtype = torch.float32 if torch.float32 in (cos.dtype, sin.dtype) else p.dtype
        p, cos, sin = p.to(dtype), cos.to(dtype), sin.to(dtype)
    return torch.ops.hpu.rotary_pos_embedding.default(p, sin, cos, position_ids, offset, mode.value)
