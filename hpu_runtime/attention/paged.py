"""The paged cache's layout.

A cache is one flat `[blocks * heads * block_size, width]` tensor. Heads come before positions, so
that gathered blocks are matrix operands as they lie; it is flat so that a compiled graph writes
to the tensor itself, not to a view of it.
"""

import torch

from hpu_runtime.attention.metadata import Metadata, PrefillMetadata


def new_cache(
    blocks: int, block_size: int, heads: int, width: int, dtype: torch.dtype
) -> torch.Tensor:
    # Zeros, because values must be finite even where nothing has been written.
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
