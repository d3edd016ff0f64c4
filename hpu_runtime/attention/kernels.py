"""Attention itself: FusedSDPA for a prefill, and flat paged attention for a decode."""

import torch

from hpu_runtime.attention import sdpa
from hpu_runtime.attention.containment import defuse, finite
from hpu_runtime.attention.metadata import DecodeMetadata, PrefillMetadata

# The score of a key that is not seen. It is finite, so that a block of only such keys is too.
_UNSEEN = -1e30
# Takes the place of a NaN in a sum of weights. No real weights can outweigh it.
_SPOILED = -(2.0**40)


def prefill_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    bias: torch.Tensor | None,
    metadata: PrefillMetadata,
    scale: float,
    cap: float | None = None,
    sinks: torch.Tensor | None = None,
    fp32_softmax: bool = False,
) -> torch.Tensor:
    """From `[batch, heads, tokens, width]` to `[batch * query, heads, width]`.

    `key` and `value` must be sealed. Without a `bias`, attention is causal.
    """
    key, spoiled = defuse(key, metadata)
    if bias is None and query.shape[2] * key.shape[2] >= sdpa.MOST_PAIRS:
        bias = metadata.bias  # Only a call with a mask can be split.
    if cap is None:
        result = sdpa.fused(query, key, value, bias, scale, sinks, fp32_softmax=fp32_softmax)
    else:
        assert bias is not None
        result = _capped(query, key, value, bias, scale, cap)
    result = torch.where(spoiled, metadata.nan.to(result.dtype), result)
    return result.transpose(1, 2).flatten(0, 1)


def _capped(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    bias: torch.Tensor,
    scale: float,
    cap: float,
) -> torch.Tensor:
    """For models that cap their scores, which FusedSDPA cannot."""
    batch, heads, tokens, width = query.shape
    scores = scores_of(query.reshape(batch, key.shape[1], -1, width), key)
    scores = cap * torch.tanh(scores.view(batch, heads, tokens, -1) * (scale / cap))
    weights = (scores + bias).softmax(-1).to(value.dtype)
    return (weights.view(batch, key.shape[1], -1, key.shape[2]) @ value).view(*query.shape[:3], -1)


def scores_of(queries: torch.Tensor, keys: torch.Tensor) -> torch.Tensor:
    """Their products in fp32. Near 100, bfloat16 would be off by a quarter."""
    if queries.dtype != torch.bfloat16:
        return (queries @ keys.mT).float()
    scores = queries.new_empty((*queries.shape[:-1], keys.shape[-2]), dtype=torch.float32)
    return torch.matmul(queries, keys.mT, out=scores)


def decode_attention(
    query: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    metadata: DecodeMetadata,
    scale: float,
    cap: float | None = None,
    slopes: torch.Tensor | None = None,
    sinks: torch.Tensor | None = None,
) -> torch.Tensor:
    """Attend each row of `query`, `[rows, heads, width]`, to its own blocks.

    `keys` and `values` are the gathered blocks, sealed. The cost follows their number, not the
    batch size times the longest sequence.
    """
    rows, heads, _ = query.shape
    blocks, kv_heads = keys.shape[:2]
    queries = query.index_select(0, metadata.readers).unflatten(1, (kv_heads, -1))
    scores = scores_of(queries, keys) * scale  # [blocks, kv_heads, group, block_size]
    if cap is not None:
        scores = cap * torch.tanh(scores / cap)
    if slopes is not None:
        scores = scores - slopes.view(kv_heads, -1, 1) * metadata.distance()
    unseen = metadata.unseen
    if metadata.passed_over is not None:
        unseen = unseen | metadata.passed_over
    scores = scores.masked_fill(unseen, _UNSEEN)

    def by_block(of_rows: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
        return of_rows.index_select(0, index).view(blocks, kv_heads, -1, 1)

    # One softmax spans all of a row's blocks, so they share the row's maximum and its total.
    row_max = scores.new_full((rows + 1, heads), -torch.inf)
    if sinks is not None:
        row_max = row_max.maximum(sinks)
    row_max.index_reduce_(0, metadata.owners, scores.amax(-1).view(blocks, heads), "amax")
    weights = (scores - by_block(row_max, metadata.owners)).exp()

    # The sums over blocks are products that span all rows, so nothing in them may be NaN.
    block_totals = weights.sum(-1).view(blocks, heads).nan_to_num(_SPOILED)
    totals = metadata.ownership[torch.float32] @ block_totals
    if sinks is not None:
        totals = totals + (sinks - row_max[:rows]).exp().nan_to_num(_SPOILED)
    shares = (weights / by_block(totals, metadata.readers)).to(values.dtype)
    mixed = metadata.ownership[values.dtype] @ finite((shares @ values).view(blocks, -1))
    spoiled = totals.unsqueeze(-1) < 0
    return torch.where(spoiled, metadata.nan.to(mixed.dtype), mixed.view(rows, heads, -1))
