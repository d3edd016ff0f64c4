"""Rotary position embedding. Only the rotated tensor gets a gradient, and never its tables."""

import enum
from typing import Any

import torch
from torch import Tensor

from hpu_runtime.simulator.kernels.op import require_in_strict_mode

from .._gradients import needs_gradient


class RotaryPosEmbeddingMode(enum.Enum):
    BLOCKWISE = 0
    PAIRWISE = 1


def apply_rotary_pos_emb(
    p: Tensor,
    cos: Tensor,
    sin: Tensor | None = None,
    position_ids: Tensor | None = None,
    offset: int = 0,
    mode: RotaryPosEmbeddingMode = RotaryPosEmbeddingMode.BLOCKWISE,
    /,
) -> Tensor:
    """Without `sin`, `cos` is ChatGLM's cache of both."""
    if sin is None:
        return RotaryPosEmbeddingHelperV3.apply(p, cos)
    return _rotate(p, cos, sin, position_ids, offset, mode, has_gradient_on_a_card=False)


class RotaryPosEmbeddingHelperV1:
    @staticmethod
    def apply(p: Tensor, cos: Tensor, sin: Tensor, offset: int, /) -> Tensor:
        return _rotate(p, cos, sin, None, offset, RotaryPosEmbeddingMode.BLOCKWISE)


class RotaryPosEmbeddingHelperV2:
    @staticmethod
    def apply(p: Tensor, cos: Tensor, sin: Tensor, position_ids: Tensor | None, /) -> Tensor:
        return _rotate(p, cos, sin, position_ids, 0, RotaryPosEmbeddingMode.BLOCKWISE)


class RotaryPosEmbeddingHelperV3:
    @staticmethod
    def apply(p: Tensor, rope_cache: Tensor, /) -> Tensor:
        """`p` is `[tokens, batch, heads, width]`. The cache holds pairs: cosine, then sine."""
        pairs = rope_cache.shape[-2]
        tables = rope_cache[: len(p)].reshape(len(p), -1, 1, pairs, 2).to(p.dtype)
        cos, sin = tables.repeat_interleave(2, dim=3).unbind(4)
        front = _rotate(p[..., : 2 * pairs], cos, sin, None, 0, RotaryPosEmbeddingMode.PAIRWISE)
        return torch.cat((front, p[..., 2 * pairs :]), dim=-1)


def _rotate(
    p: Tensor,
    cos: Tensor,
    sin: Tensor,
    position_ids: Tensor | None,
    offset: int,
    mode: RotaryPosEmbeddingMode,
    has_gradient_on_a_card: bool = True,
) -> Tensor:
    if not p.dtype == cos.dtype == sin.dtype:
        dtype = torch.float32 if torch.float32 in (cos.dtype, sin.dtype) else p.dtype
        p, cos, sin = p.to(dtype), cos.to(dtype), sin.to(dtype)
    if needs_gradient(p, cos, sin):
        return _Differentiable.apply(
            p, sin, cos, position_ids, offset, mode.value, has_gradient_on_a_card
        )
    return torch.ops.hpu.rotary_pos_embedding.default(p, sin, cos, position_ids, offset, mode.value)


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        p: Tensor,
        sin: Tensor,
        cos: Tensor,
        position_ids: Tensor | None,
        offset: int,
        mode: int,
        has_gradient_on_a_card: bool,
    ) -> Tensor:
        ctx.save_for_backward(sin, cos, position_ids)
        ctx.form, ctx.has_gradient_on_a_card = (offset, mode), has_gradient_on_a_card
        return torch.ops.hpu.rotary_pos_embedding.default(p, sin, cos, position_ids, offset, mode)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        require_in_strict_mode(
            ctx.has_gradient_on_a_card,
            "Habana's apply_rotary_pos_emb has no backward pass. Use a RotaryPosEmbeddingHelper.",
        )
        backward = torch.ops.hpu.rotary_pos_embedding_backward.default
        return backward(grad, *ctx.saved_tensors, *ctx.form), *(None,) * 6
