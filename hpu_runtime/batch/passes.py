"""One forward pass: some tokens of some requests, padded to a bucket's shape."""

from collections.abc import Iterator, Sequence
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
class Singles:
    """Chunks of one token each, by column. An object for each would cost a large batch dearly."""

    requests: list[Request]
    starts: list[int]
    tokens: list[int]
    rows: list[int]

    @classmethod
    def latest(cls, requests: list[Request], ahead: int = 0) -> "Singles":
        """Request i has row i and its latest token, at the position that far after the token's."""
        return cls(
            requests,
            [len(request.tokens) - 1 + ahead for request in requests],
            [request.tokens[-1] for request in requests],
            list(range(len(requests))),
        )

    def add(self, chunk: Chunk) -> None:
        """Each of its tokens, as a chunk of its own."""
        self.requests += [chunk.request] * len(chunk.tokens)
        self.starts += range(chunk.start, chunk.end)
        self.tokens += chunk.tokens
        self.rows += chunk.rows

    def part(self, first: int, end: int) -> "Singles":
        return Singles(*(column[first:end] for column in vars(self).values()))

    def __len__(self) -> int:
        return len(self.requests)

    def __getitem__(self, i: int) -> Chunk:
        return Chunk(self.requests[i], self.starts[i], [self.tokens[i]], [self.rows[i]])

    def __iter__(self) -> Iterator[Chunk]:
        return map(self.__getitem__, range(len(self)))


@dataclass
class Pass:
    """Each chunk fills one sequence of the shape, from its front. For decode that is one token.

    A pass without chunks is all padding, and changes nothing. Warm-up runs those, and so can a
    rank that has to keep in step with others.
    """

    shape: Shape
    chunks: list[Chunk] | Singles = field(default_factory=list)

    @property
    def requests(self) -> list[Request]:
        if isinstance(self.chunks, Singles):
            return self.chunks.requests
        return [chunk.request for chunk in self.chunks]

    def tokens(self) -> np.ndarray:
        return np.maximum(self.marked_tokens(), 0)

    def marked_tokens(self) -> np.ndarray:
        """With the negative numbers that stand for embeddings and for awaited tokens."""
        if isinstance(self.chunks, Singles):
            return padded(self.chunks.tokens, self.shape.batch, 0)
        return self.spread([chunk.tokens for chunk in self.chunks], 0)

    def rows(self, spare_row: int) -> np.ndarray:
        if isinstance(self.chunks, Singles):
            return padded(self.chunks.rows, self.shape.batch, spare_row)
        return self.spread([chunk.rows for chunk in self.chunks], spare_row)

    @cached_property
    def starts(self) -> np.ndarray:
        if isinstance(self.chunks, Singles):
            return np.array(self.chunks.starts, dtype=np.int64)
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
