"""What attention needs to know of one pass. It is built once, and a cache group's layers share it.

A key's *distance* is its query's position minus its own. Which keys a query sees follows from its
layer's `Reach`.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch

from hpu_runtime.transfer import nan_on_device

# vLLM never hands out block 0, so it takes the writes and the reads of padding.
PADDING_BLOCK = 0
# The position of a cached slot that holds nothing of this sequence. No query reaches it.
NEVER = 2**30


class Reach(NamedTuple):
    """How far back a layer's queries see. By default, to the start of their sequence."""

    window: int | None = None  # The last so many tokens, the query's own among them.
    chunk: int | None = None  # The tokens of the query's own chunk, of this length.
    spans: bool = False  # Within an image, they also see the later tokens.

    @property
    def most(self) -> int | None:
        """The number of keys that a query sees at most, if there is a limit."""
        return self.window or self.chunk

    def first(self, positions: np.ndarray) -> np.ndarray:
        """For each query, the position of the first key that it sees."""
        if self.window:
            return np.maximum(positions - (self.window - 1), 0)
        return positions - positions % self.chunk if self.chunk else np.zeros_like(positions)


@dataclass
class Metadata:
    """What the layers of one cache group know of the pass."""

    nan: torch.Tensor = field(default_factory=nan_on_device, kw_only=True)


@dataclass
class PagedMetadata(Metadata):
    block_size: int
    # Layers of another format share the cache's memory, so unwritten slots may hold any bits.
    overlaid: bool
    slot_blocks: torch.Tensor  # [tokens, 1]: the block that takes each token's key and value
    slot_offsets: torch.Tensor  # [tokens, 1]: its place in that block
    # Sparse attention's indexer leaves its choice here: true for the keys that it passes over.
    passed_over: torch.Tensor | None


@dataclass
class PrefillMetadata(PagedMetadata):
    """A padded `[batch, query]` pass. Each sequence's keys are its cached blocks, then its own."""

    batch: int
    context_blocks: torch.Tensor | None  # [batch * blocks], or None if nothing is cached yet
    query_positions: torch.Tensor  # [batch, 1, query, 1]
    key_positions: torch.Tensor  # [batch, 1, keys, 1]
    bias: torch.Tensor  # [batch, 1, query, keys]: 0 where seen, otherwise -inf
    # Like the queries' positions, but those in an image have that of its last token.
    last_seen: torch.Tensor
    only_causal: bool  # The bias is a plain triangle, which FusedSDPA can make itself.

    def distance(self) -> torch.Tensor:
        return self.query_positions - self.key_positions.mT


@dataclass
class DecodeMetadata(PagedMetadata):
    """One token a row, over the blocks that the rows see, joined into one list."""

    blocks: torch.Tensor  # [blocks]
    owners: torch.Tensor  # [blocks]: each block's row. Padding belongs to a spare one, the last.
    readers: torch.Tensor  # [blocks]: the same, but always a row that exists
    ownership: dict[torch.dtype, torch.Tensor]  # [rows, blocks]: the owners, one-hot
    first_distance: torch.Tensor  # [blocks, 1, 1, 1]: the distance of each block's first key
    unseen: torch.Tensor  # [blocks, 1, 1, block_size]: true where the row does not see the key

    def distance(self) -> torch.Tensor:
        places = torch.arange(self.block_size, dtype=torch.int32, device=self.blocks.device)
        return self.first_distance - places


@dataclass
class EncoderMetadata(Metadata):
    """A `[batch, query]` pass of whole prompts, whose tokens see each other in both directions."""

    padding: torch.Tensor  # [batch, 1, query, 1]
    bias: torch.Tensor  # [batch, 1, query, query]


@dataclass
class CrossMetadata(PagedMetadata):
    """Each sequence sees all `length` outputs of its encoder. The slots are those outputs'."""

    blocks: torch.Tensor  # [batch, blocks]
    length: int


class Current:
    """Holds the metadata of the pass that is running, for the layers of one cache group."""

    metadata: Metadata | None = None
