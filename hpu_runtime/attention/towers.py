"""The attention of image and audio encoders, which has no cache and sees in both directions."""

from typing import NamedTuple

import torch
from torch.nn.functional import pad
from vllm.model_executor.layers.attention.mm_encoder_attention import MMEncoderAttention

from hpu_runtime.attention import sdpa


class Segments(NamedTuple):
    """Takes the place of `cu_seqlens`, with a shape that does not depend on their number."""

    ids: torch.Tensor  # [tokens], never falling. A token sees those with its own id.
    longest: int | None = None  # A bound on a segment's length, if it divides the tokens.


def forward(
    self: MMEncoderAttention,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    cu_seqlens: torch.Tensor | Segments | None = None,
) -> torch.Tensor:
    """Replaces `MMEncoderAttention._forward_sdpa`. Operands are `[batch, tokens, ...]`."""
    q, k, v = (x.reshape(*x.shape[:2], -1, self.head_size) for x in (query, key, value))
    if isinstance(cu_seqlens, torch.Tensor):
        positions = torch.arange(q.shape[1], dtype=torch.int32, device=q.device)
        cu_seqlens = Segments((positions.unsqueeze(1) >= cu_seqlens).sum(1))
    return attend(q, k, v, cu_seqlens, self.scale).reshape(query.shape)


def attend(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    segments: Segments | None,
    scale: float,
) -> torch.Tensor:
    """Operands and the result are `[batch, tokens, heads, width]`."""
    q, k, v = (x.transpose(1, 2) for x in (query, key, value))
    if segments is None:
        result = sdpa.fused(q, k, v, None, scale, causal=False)
    elif segments.longest is None:
        result = _masked(q, k, v, segments.ids, scale)
    else:
        result = _banded(q, k, v, segments.ids, segments.longest, scale)
    return result.transpose(1, 2)


def _bias(queries: torch.Tensor, keys: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    apart = (queries.unsqueeze(-1) != keys.unsqueeze(-2)).unsqueeze(1)
    return torch.zeros_like(apart, dtype=like.dtype).masked_fill_(apart, -torch.inf)


def _masked(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, ids: torch.Tensor, scale: float
) -> torch.Tensor:
    ids, most = ids.expand(len(query), -1), max(sdpa.MOST_PAIRS // len(ids), 1)
    parts = [
        sdpa.fused(queries, key, value, _bias(own, ids, query), scale)
        for queries, own in zip(query.split(most, 2), ids.split(most, 1), strict=True)
    ]
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim=2)


def _banded(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    ids: torch.Tensor,
    size: int,
    scale: float,
) -> torch.Tensor:
    """For one sequence. A run of `size` queries needs only its own keys and its two neighbours'."""

    def runs(x: torch.Tensor) -> torch.Tensor:
        return x[0].unflatten(1, (-1, size)).transpose(0, 1)

    def with_neighbours(x: torch.Tensor, axis: int, fill: int) -> torch.Tensor:
        wide = pad(x, (0, 0) * (x.dim() - 1) + (1, 1), value=fill)
        return torch.cat((wide[:-2], x, wide[2:]), dim=axis)

    ids = ids.view(-1, size)
    bias = _bias(ids, with_neighbours(ids, 1, -1), query)
    key, value = (with_neighbours(runs(x), 2, 0) for x in (key, value))
    result = sdpa.fused(runs(query), key, value, bias, scale)
    return result.transpose(0, 1).flatten(1, 2).unsqueeze(0)
