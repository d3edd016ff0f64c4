"""What attention needs to know of one pass. It is built once, and a cache group's layers share it.

A key's *distance* is its query's position minus its own. A query sees the keys at a distance from
0 to below its layer's sliding window.
"""

from dataclasses import dataclass

import torch

# vLLM never hands out block 0, so it takes the writes and the reads of padding.
PADDING_BLOCK = 0
# The position of a cached slot that holds nothing of this sequence. No query reaches it.
NEVER = 2**30

Window = int | None


@dataclass
class Metadata:
    block_size: int
    slot_blocks: torch.Tensor  # [tokens, 1]: the block that takes each token's key and value
    slot_offsets: torch.Tensor  # [tokens, 1]: its place in that block


@dataclass
class PrefillMetadata(Metadata):
    """A padded `[batch, query]` pass. Each sequence's keys are its cached blocks, then its own."""

    batch: int
    context_blocks: torch.Tensor | None  # [batch * blocks], or None if nothing is cached yet
    query_positions: torch.Tensor  # [batch, 1, query, 1]
    key_positions: torch.Tensor  # [batch, 1, keys, 1]
    biases: dict[Window, torch.Tensor]  # [batch, 1, query, keys]: 0 where seen, otherwise -inf

    def distance(self) -> torch.Tensor:
        return self.query_positions - self.key_positions.mT


@dataclass
class DecodeMetadata(Metadata):
    """One token a row, over the rows' block tables joined into one list."""

    blocks: torch.Tensor  # [blocks]
    owners: torch.Tensor  # [blocks]: each block's row. Padding belongs to a spare one, the last.
    readers: torch.Tensor  # [blocks]: the same, but always a row that exists
    ownership: dict[torch.dtype, torch.Tensor]  # [rows, blocks]: the owners, one-hot
    distance: torch.Tensor  # [blocks, 1, 1, block_size]
    unseen: dict[Window, torch.Tensor]  # The same shape: true where the row does not see the key


class Current:
    """Holds the metadata of the pass that is running, for the layers of one cache group."""

    metadata: Metadata | None = None
