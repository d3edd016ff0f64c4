"""Holds the encoder outputs that vLLM's scheduler counts as cached, in one fixed tensor."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch

from hpu_runtime.transfer import padded, upload

#: Takes the writes and the reads of padding.
SPARE_ROW = 0
#: The place of a row that the output has no use for.
NOWHERE = -1


class Encoded(NamedTuple):
    """A part of an encoder's output. The rows after the first `length` are padding."""

    rows: torch.Tensor
    length: int
    #: Where each of the rows goes in the output. By default they follow all earlier parts.
    places: np.ndarray | None = None


class Store:
    def __init__(self, capacity: int, like: torch.Tensor) -> None:
        self._pool = like.new_zeros(1 + capacity, like.shape[-1])
        self._free = list(range(capacity, SPARE_ROW, -1))
        #: The rows of each item, by vLLM's identifier.
        self.rows: dict[str, np.ndarray] = {}

    def put(self, identifier: str, parts: Iterable[Encoded]) -> None:
        taken: dict[int, int] = {}  # For each place in the output, its row in the pool.
        for rows, length, given in parts:
            places = range(len(taken), len(taken) + length) if given is None else given[:length]
            targets = [SPARE_ROW if place == NOWHERE else self._take() for place in places]
            self._pool.index_copy_(
                0, upload(padded(targets, len(rows), SPARE_ROW)), rows.to(self._pool.dtype)
            )
            taken.update(zip(places, targets, strict=True))
            taken.pop(NOWHERE, None)
        self.rows[identifier] = np.array([taken[place] for place in range(len(taken))], np.int64)

    def _take(self) -> int:
        if not self._free:  # The scheduler's count should rule this out. It costs new recipes.
            size = len(self._pool)
            self._pool = torch.cat((self._pool, torch.zeros_like(self._pool)))
            self._free = list(range(size, 2 * size))
        return self._free.pop()

    def free(self, identifier: str) -> None:
        self._free += self.rows.pop(identifier, np.empty(0)).tolist()

    def gather(self, rows: np.ndarray, size: int) -> torch.Tensor:
        return self._pool.index_select(0, upload(padded(rows, size, SPARE_ROW)))
