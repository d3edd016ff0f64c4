"""The paged cache, and the attention kernels that read it.

A cache is one flat `[blocks * heads * block_size, width]` tensor. Heads come before positions, so
that gathered blocks are matrix operands as they lie; it is flat so that a compiled graph writes
to the tensor itself, not to a view of it.
"""

import torch
from habana_frameworks.torch.hpex.kernels import FusedSDPA

from hpu_runtime.attention.metadata import DecodeMetadata, Metadata, PrefillMetadata


def new_cache(
    blocks: int, block_size: int, heads: int, width: int, dtype: torch.dtype
) -> torch.Tensor:
    # Zeros, because a masked NaN would still spread through the product with the values.
    return torch.zeros(blocks * heads * block_size, width, dtype=dtype, device="hpu")


def write(cache: torch.Tensor, new: torch.Tensor, metadata: Metadata) -> None:
    """Store `new`, `[tokens, heads, width]`, in the tokens' slots."""
    heads = new.shape[1]
    pages = metadata.slot_blocks * heads + torch.arange(heads, device=cache.device)
    rows = pages * metadata.block_size + metadata.slot_offsets
    cache.index_copy_(0, rows.flatten(), new.flatten(0, 1))


def gather(cache: torch.Tensor, blocks: torch.Tensor, heads: int, block_size: int) -> torch.Tensor:
    """The listed blocks, as `[blocks, heads, block_size, width]`."""
    return cache.view(-1, heads, block_size, cache.shape[-1]).index_select(0, blocks)


def with_context(cache: torch.Tensor, new: torch.Tensor, metadata: PrefillMetadata) -> torch.Tensor:
    """Each sequence's cached blocks, then its `new` tokens: `[batch, heads, keys, width]`."""
    heads = new.shape[1]
    new = by_sequence(new, metadata)
    if metadata.context_blocks is None:
        return new
    blocks = gather(cache, metadata.context_blocks, heads, metadata.block_size)
    context = blocks.unflatten(0, (metadata.batch, -1)).transpose(1, 2).flatten(2, 3)
    return torch.cat((context, new), dim=2)


def by_sequence(tokens: torch.Tensor, metadata: PrefillMetadata) -> torch.Tensor:
    """`[tokens, heads, width]` as `[batch, heads, query, width]`."""
    return tokens.unflatten(0, (metadata.batch, -1)).transpose(1, 2)


def fused_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    bias: torch.Tensor | None,
    scale: float,
) -> torch.Tensor:
    """FusedSDPA, causal if there is no `bias`: the kernel takes one or the other."""
    return FusedSDPA.apply(query, key, value, bias, 0.0, bias is None, scale, "None", True)


def capped_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    bias: torch.Tensor,
    scale: float,
    cap: float,
) -> torch.Tensor:
    """Like `fused_attention`, for models that cap their scores, which FusedSDPA cannot."""
    grouped = (query * scale).unflatten(1, (key.shape[1], -1))
    scores = (grouped @ key.unsqueeze(2).transpose(-1, -2)).flatten(1, 2).float()
    weights = (cap * torch.tanh(scores / cap) + bias).softmax(-1).to(value.dtype)
    return (weights.unflatten(1, (key.shape[1], -1)) @ value.unsqueeze(2)).flatten(1, 2)


def flat_attention(
    query: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    bias: torch.Tensor,
    metadata: DecodeMetadata,
    cap: float | None = None,
) -> torch.Tensor:
    """Attend each row of `query`, `[rows, heads, width]` and already scaled, to its own blocks.

    `keys` and `values` are the gathered blocks. The cost follows their number, not the batch
    size times the longest sequence.
    """
    rows, heads, _ = query.shape
    blocks, kv_heads = keys.shape[:2]
    queries = query.index_select(0, metadata.owners).unflatten(1, (kv_heads, -1))
    scores = (queries @ keys.transpose(-1, -2)).float()  # [blocks, kv_heads, group, block_size]
    if cap is not None:
        scores = cap * torch.tanh(scores / cap)
    scores = scores + bias

    # One softmax spans all of a row's blocks, so they share the row's maximum and its total.
    block_max = scores.amax(-1).view(blocks, heads)
    owners = metadata.owners.unsqueeze(1).expand(blocks, heads)
    row_max = block_max.new_full((rows, heads), -torch.inf)
    row_max = row_max.scatter_reduce(0, owners, block_max, "amax")
    shift = row_max.index_select(0, metadata.owners).view(blocks, kv_heads, -1, 1)
    weights = (scores - shift).exp()

    totals = metadata.ownership @ weights.sum(-1).view(blocks, heads)
    sums = metadata.ownership @ (weights.to(values.dtype) @ values).view(blocks, -1).float()
    # A real row's total is at least 1. A padding row's is 0, and must not become NaN.
    return (sums.view(rows, heads, -1) / totals.clamp_min(1.0).unsqueeze(-1)).to(query.dtype)
