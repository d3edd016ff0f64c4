"""MiniMax-M3's sparse attention, in which each key head sees only some runs of the context.

The context is cut into runs of equal length, and a run scores as its best key does. As for sparse
MLA, the choice becomes a mask, so it is exact and saves no work.
"""

from typing import NamedTuple

import torch
from torch.nn.functional import pad

from hpu_runtime.attention import kernels, paged
from hpu_runtime.attention.choosing import Rows, best
from hpu_runtime.attention.metadata import DecodeMetadata, PagedMetadata, PrefillMetadata


class Runs(NamedTuple):
    length: int
    seen: int  # How many a query sees, with these:
    first: int  # Those at the start of the context, which it always sees.
    latest: int  # Those that end with its own, which it always sees.
    longest_context: int

    def passed_over(
        self,
        query: torch.Tensor,
        key: torch.Tensor,
        positions: torch.Tensor,
        cache: torch.Tensor,
        metadata: PagedMetadata,
    ) -> torch.Tensor | None:
        """Stores the index's `key`, and gives a mask for each head of its `query`."""
        paged.write(cache, key, metadata)
        if isinstance(metadata, DecodeMetadata):
            return self._decode(query, positions, cache, metadata)
        assert isinstance(metadata, PrefillMetadata)
        return self._prefill(query, key, cache, metadata)

    def _chosen(self, scores: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        """`scores` ends in an axis of keys, by position, and `positions` are the queries'."""
        keys = scores.shape[-1]
        later = torch.arange(keys, dtype=torch.int32, device=scores.device) > positions
        scores = scores.nan_to_num().masked_fill(later, -torch.inf)
        scores = pad(scores, (0, -keys % self.length), value=-torch.inf)
        of_runs = scores.unflatten(-1, (-1, self.length)).amax(-1)
        starts = torch.arange(of_runs.shape[-1], dtype=torch.int32, device=scores.device)
        starts = starts * self.length
        always = (starts < self.first * self.length) | (
            starts + self.latest * self.length > positions
        )
        chosen = best(of_runs.masked_fill(always & (starts <= positions), torch.inf), self.seen)
        return chosen.unsqueeze(-1).expand(*chosen.shape, self.length).flatten(-2)[..., :keys]

    def _prefill(
        self, query: torch.Tensor, key: torch.Tensor, cache: torch.Tensor, metadata: PrefillMetadata
    ) -> torch.Tensor | None:
        batch, _, own, keys = metadata.bias.shape
        if keys <= self.seen * self.length:
            return None
        blocks, cached = metadata.context_blocks, keys - own
        context = None if blocks is None else paged.gather(cache, blocks, 1, metadata.block_size)
        slots = paged.with_context(context, key, metadata).squeeze(1)
        # A sequence's own keys follow its padded blocks. Close that gap, to have them by position.
        starts = metadata.query_positions[:, 0, :1].long()
        places = torch.arange(keys, device=key.device).unsqueeze(1)
        places = (places + (places >= starts) * (cached - starts)).clamp_max(keys - 1)
        by_position = slots.gather(1, places.expand(-1, -1, slots.shape[2]))

        queries = paged.by_sequence(query, metadata)
        scores = kernels.scores_of(queries.flatten(1, 2), by_position).view(batch, -1, own, keys)
        chosen = self._chosen(scores, metadata.query_positions)
        own_places = metadata.query_positions.mT.long().expand(*chosen.shape[:3], -1)
        return ~torch.cat((chosen[..., :cached], chosen.gather(3, own_places)), dim=3)

    def _decode(
        self,
        query: torch.Tensor,
        positions: torch.Tensor,
        cache: torch.Tensor,
        metadata: DecodeMetadata,
    ) -> torch.Tensor | None:
        size, heads = metadata.block_size, query.shape[1]
        width = min(len(metadata.blocks), -(-self.longest_context // size))
        if width * size <= self.seen * self.length:
            return None
        keys = paged.gather(cache, metadata.blocks, 1, size).squeeze(1)
        scores = kernels.scores_of(query.index_select(0, metadata.readers), keys)
        rows = Rows(metadata, width)
        by_row = rows.side_by_side(scores.flatten(1)).unflatten(2, (heads, size))
        chosen = self._chosen(by_row.transpose(1, 2).flatten(2), positions.int().view(-1, 1, 1))
        table = chosen.unflatten(2, (width, size)).transpose(1, 2).flatten(2)
        return ~rows.listed(table).view(-1, heads, 1, size)
