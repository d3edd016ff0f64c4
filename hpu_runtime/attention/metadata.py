"""What attention needs to know of one forward pass. It is built once, and every layer shares it.

A key's *distance* is its query's position minus its own, and is negative where the query must not
see it. A *bias* is the additive mask that follows from the distances and one sliding window.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import torch

# vLLM never hands out block 0, so it takes the writes and the reads of padding.
PADDING_BLOCK = 0
# Finite, so that a block with no visible key has a finite maximum and gets a weight of zero.
_HIDDEN = -1e30

Window = int | None


@dataclass
class Metadata:
    block_size: int
    slot_blocks: torch.Tensor  # [tokens, 1]: the block that takes each token's key and value
    slot_offsets: torch.Tensor  # [tokens, 1]: its place in that block
    distance: torch.Tensor
    biases: dict[Window, torch.Tensor]


@dataclass
class PrefillMetadata(Metadata):
    """A padded `[batch, query]` pass. Distances are `[batch, 1, query, context + query]`."""

    batch: int
    context_blocks: torch.Tensor | None  # [batch * blocks], or None if nothing is cached yet


@dataclass
class DecodeMetadata(Metadata):
    """One token a row, over the rows' block tables joined into one list.

    Distances are `[blocks, 1, 1, block_size]`. Padding blocks belong to row 0, and are hidden.
    """

    blocks: torch.Tensor  # [blocks]
    owners: torch.Tensor  # [blocks]: the row that reads each block
    ownership: torch.Tensor  # [rows, blocks]: the same, one-hot


def window_biases(
    distance: torch.Tensor, windows: Iterable[Window], dtype: torch.dtype, hidden: float
) -> dict[Window, torch.Tensor]:
    biases = {}
    for window in windows:
        masked = distance < 0 if window is None else (distance < 0) | (distance >= window)
        biases[window] = torch.zeros_like(distance, dtype=dtype).masked_fill_(masked, hidden)
    return biases


def decode_biases(distance: torch.Tensor, windows: Iterable[Window]) -> dict[Window, torch.Tensor]:
    return window_biases(distance, windows, torch.float32, _HIDDEN)


def prefill_biases(
    distance: torch.Tensor, windows: Iterable[Window], dtype: torch.dtype
) -> dict[Window, torch.Tensor]:
    return window_biases(distance, windows, dtype, -torch.inf)
