"""Collects the hidden states that a head needs from a step's passes, on static shapes."""

import torch

from hpu_runtime.compiler import Compiler


class Rows:
    def __init__(self, spare_row: int, compiler: Compiler) -> None:
        self._store = compiler(_store)
        self._count = spare_row + 1
        self._buffer: torch.Tensor | None = None

    @property
    def buffer(self) -> torch.Tensor:
        assert self._buffer is not None, "nothing has been stored yet"
        return self._buffer

    def store(self, rows: torch.Tensor, hidden: torch.Tensor) -> None:
        if self._buffer is None:  # Some models project their output, so only it tells the width.
            self._buffer = hidden.new_zeros(self._count, hidden.shape[-1])
        self._store(self._buffer, rows, hidden)


def _store(buffer: torch.Tensor, rows: torch.Tensor, hidden: torch.Tensor) -> None:
    buffer.index_copy_(0, rows, hidden)
