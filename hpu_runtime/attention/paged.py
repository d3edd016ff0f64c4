"""The paged cache's layout.

A cache is one flat `[blocks * heads * block_size, width]` tensor. Heads come before positions, so
that gathered blocks are matrix operands as they lie; it is flat so that a compiled graph writes
to the tensor itself, not to a view of it.
"""

from typing import NamedTuple

import torch

from hpu_runtime.attention import containment
from hpu_runtime.attention.metadata import PagedMetadata, PrefillMetadata
from hpu_runtime.ops.gather import rows_of


class Format(NamedTuple):
    """What a layer stores for each token. Without a dtype, it is in the model's."""

    heads: int
    width: int
    dtype: torch.dtype | None = None
    parts: int = 1  # With 2, the second half of the heads are the values of the first half.


def _rows(heads: int, metadata: PagedMetadata) -> torch.Tensor:
    pages = metadata.slot_blocks * heads + torch.arange(heads, device=metadata.slot_blocks.device)
    return (pages * metadata.block_size + metadata.slot_offsets).flatten()


def write(cache: torch.Tensor, new: torch.Tensor, metadata: PagedMetadata) -> None:
    """Store `new`, `[tokens, heads, width]`, in the tokens' slots."""
    cache.index_copy_(0, _rows(new.shape[1], metadata), new.flatten(0, 1))


def read(cache: torch.Tensor, heads: int, metadata: PagedMetadata) -> torch.Tensor:
    """What an earlier layer has written in this pass, as `[tokens, heads, width]`."""
    return cache.index_select(0, _rows(heads, metadata)).unflatten(0, (-1, heads))


def gather(cache: torch.Tensor, blocks: torch.Tensor, heads: int, block_size: int) -> torch.Tensor:
    """The listed blocks, as `[blocks, heads, block_size, width]`."""
    return rows_of(cache.view(-1, heads, block_size, cache.shape[-1]), blocks)


def with_context(
    context: torch.Tensor | None, new: torch.Tensor, metadata: PrefillMetadata
) -> torch.Tensor:
    """Each sequence's gathered blocks, then its `new` tokens: `[batch, heads, keys, width]`."""
    new = by_sequence(new, metadata)
    if context is None:
        return new
    return torch.cat((joined(context, metadata.batch), new), dim=2)


def joined(blocks: torch.Tensor, batch: int) -> torch.Tensor:
    """Gathered blocks, equally many for each sequence, as `[batch, heads, keys, width]`."""
    return blocks.unflatten(0, (batch, -1)).transpose(1, 2).flatten(2, 3)


def by_sequence(tokens: torch.Tensor, metadata: PrefillMetadata) -> torch.Tensor:
    """`[tokens, heads, width]` as `[batch, heads, query, width]`."""
    return tokens.unflatten(0, (metadata.batch, -1)).transpose(1, 2)


def finite(values: torch.Tensor, metadata: PagedMetadata) -> torch.Tensor:
    """Values from the cache that a weight of zero hides, also in slots that nobody has written."""
    return containment.finite(values) if metadata.overlaid else values
