"""What the indexers of sparse attention share."""

import torch
from torch.nn.functional import pad

from hpu_runtime.attention import paged
from hpu_runtime.attention.metadata import DecodeMetadata


class IndexKeys:
    """Stands where an attention layer has its implementation, for the cache groups to read."""

    sliding_window = None
    writes = True

    def __init__(self, width: int) -> None:
        self.format = paged.Format(1, width)

    def take_scales(self, owner: torch.nn.Module) -> None:
        """These keys are never quantized."""


class Rows:
    """Moves between a decode's list of blocks, and a table with `width` blocks for each row."""

    def __init__(self, metadata: DecodeMetadata, width: int) -> None:
        self._readers, self._width = metadata.readers, width
        # A row's blocks are consecutive in the list.
        self._counts = metadata.ownership[torch.float32].sum(1).long()
        self._firsts = self._counts.cumsum(0) - self._counts

    def side_by_side(self, scores: torch.Tensor) -> torch.Tensor:
        """`[blocks, n]` as `[rows, width, n]`, with minus infinity past a row's last block."""
        blocks, places = len(scores), torch.arange(self._width, device=scores.device)
        # A card miscompiles `where` on integers.
        spare = (places >= self._counts.unsqueeze(1)) * blocks
        listed = (self._firsts.unsqueeze(1) + places).maximum(spare).clamp_max(blocks)
        by_row = pad(scores, (0, 0, 0, 1), value=-torch.inf).index_select(0, listed.flatten())
        return by_row.unflatten(0, (-1, self._width))

    def listed(self, table: torch.Tensor) -> torch.Tensor:
        """The reverse."""
        numbers = torch.arange(len(self._readers), device=table.device)
        places = (numbers - self._firsts.index_select(0, self._readers)).clamp_max(self._width - 1)
        return table.flatten(0, 1).index_select(0, self._readers * self._width + places)


def best(scores: torch.Tensor, count: int) -> torch.Tensor:
    """True for the `count` highest of the last axis. The earlier of a tie wins, in any batch."""
    least = scores.topk(count).values[..., -1:]
    above, tied = scores > least, scores == least
    room = count - above.sum(-1, keepdim=True, dtype=torch.int32)
    return above | (tied & (tied.cumsum(-1, dtype=torch.int32) <= room))
