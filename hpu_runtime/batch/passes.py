"""One forward pass: some tokens of some requests, padded to a bucket's shape."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hpu_runtime.batch.buckets import Shape
from hpu_runtime.batch.requests import Request
from hpu_runtime.transfer import padded


class Chunk(NamedTuple):
    """Consecutive tokens of one request, with the row that takes each one's hidden state."""

    request: Request
    start: int
    tokens: list[int]
    rows: Sequence[int]

    @property
    def end(self) -> int:
        return self.start + len(self.tokens)


@dataclass
class Pass:
    """Each chunk fills one sequence of the shape, from its front. For decode that is one token.

    A pass without chunks is all padding, and changes nothing. Warm-up runs those, and so can a
    rank that has to keep in step with others.
    """

    shape: Shape
    chunks: list[Chunk] = field(default_factory=list)

    def tokens(self) -> np.ndarray:
        return self.marked_tokens().clip(min=0)

    def marked_tokens(self) -> np.ndarray:
        """With the negative numbers that stand for embeddings and for awaited tokens."""
        return self.spread([chunk.tokens for chunk in self.chunks], 0)

    def rows(self, spare_row: int) -> np.ndarray:
        return self.spread([chunk.rows for chunk in self.chunks], spare_row)

    @cached_property
    def starts(self) -> np.ndarray:
        return np.array([chunk.start for chunk in self.chunks], dtype=np.int64)

    @cached_property
    def positions(self) -> np.ndarray:
        if self.shape.decode:
            return padded(self.starts, self.shape.batch, 0)
        return self.spread([np.arange(len(c.tokens)) + c.start for c in self.chunks], 0)

    def spread(self, values: Sequence[Sequence[int] | np.ndarray], fill: int) -> np.ndarray:
        """A value for each token of each chunk, as one padded array of `batch * query`."""
        if self.shape.decode:
            return padded([each[0] for each in values], self.shape.batch, fill)
        grid = np.full((self.shape.batch, self.shape.query), fill, np.int64)
        for index, each in enumerate(values):
            grid[index, : len(each)] = each
        return grid.ravel()
