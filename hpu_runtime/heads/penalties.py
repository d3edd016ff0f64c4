"""Penalties for repetition, presence and frequency, from counts that stay on the device.

A table has a row for each request. A token's tally there is twice its count in the output, plus 1
if it is in the prompt. The host sends a whole row once, and after that only the new tokens.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch

from hpu_runtime.batch.plan import Draw
from hpu_runtime.batch.requests import Request
from hpu_runtime.compiler import Compiler
from hpu_runtime.heads import kernels
from hpu_runtime.heads.options import NO_PENALTIES, Options
from hpu_runtime.transfer import DEVICE, padded, upload

_TALLIES_AT_ONCE = 1024
# Rows without penalties read it, and padding adds nothing to it.
_SPARE_SLOT = 0


class Penalties:
    def __init__(self, sequences: int, drafts: int, compiler: Compiler) -> None:
        self._sequences, self._drafts = sequences, drafts
        self._table: torch.Tensor | None = None  # Flat. Only the logits tell its width.
        self._free = list(range(sequences, _SPARE_SLOT, -1))
        self._slots: dict[str, int] = {}
        self._tallied = [0] * (1 + sequences)  # For each slot, how many of its request's tokens.
        self._tally, self._penalize = compiler(kernels.tally), compiler(kernels.penalize)

    def release(self, request_id: str) -> None:
        if request_id in self._slots:
            self._free.append(self._slots.pop(request_id))

    def apply(
        self, logits: torch.Tensor, draws: Sequence[Draw], options: list[Options]
    ) -> torch.Tensor:
        rows, width = logits.shape
        if self._table is None:
            self._table = torch.zeros(
                (1 + self._sequences) * width, dtype=torch.int32, device=DEVICE
            )
        slots, news = [], []
        for (request, _), option in zip(draws, options, strict=True):
            slot = _SPARE_SLOT
            if option.penalties:
                slot = self._slots.get(request.id) or self._admit(request, draws, width)
                for token in request.tokens[self._tallied[slot] :]:
                    news.append(slot * width + token)
                self._tallied[slot] = len(request.tokens)
            slots.append(slot)
        self._add(self._table, Counter(news))

        ids = np.full((rows, 1 + self._drafts), -1, np.int32)
        ids[:, 0] = padded(slots, rows, _SPARE_SLOT)
        for row, (_, drafts) in enumerate(draws if self._drafts else ()):
            ids[row, 1 : 1 + len(drafts)] = drafts
        values = [value for option in options for value in option.penalties or NO_PENALTIES]
        values += NO_PENALTIES * (rows - len(options))
        penalties = np.array(values, np.float32).reshape(rows, -1)
        return self._penalize(logits, self._table, upload(ids), upload(penalties))

    def _admit(self, request: Request, draws: Sequence[Draw], width: int) -> int:
        assert self._table is not None
        if not self._free:  # Preempted requests keep their slots until these are needed.
            for id_ in self._slots.keys() - {drawing.id for drawing, _ in draws}:
                self.release(id_)
        slot = self._slots[request.id] = self._free.pop()
        prompt = np.array(request.tokens[: request.prompt_len])
        row = np.zeros((1, width), np.int32)
        row[0, prompt[(prompt >= 0) & (prompt < width)]] = 1
        np.add.at(row[0], np.array(request.tokens[request.prompt_len :], np.int64), 2)
        self._table.view(-1, width).index_copy_(0, upload(np.array([slot])), upload(row))
        self._tallied[slot] = len(request.tokens)
        return slot

    def _add(self, table: torch.Tensor, counts: Counter[int]) -> None:
        places, amounts = list(counts), list(counts.values())
        for first in range(0, max(len(places), 1), _TALLIES_AT_ONCE):
            some = slice(first, first + _TALLIES_AT_ONCE)
            self._tally(
                table,
                upload(padded(places[some], _TALLIES_AT_ONCE, _SPARE_SLOT)),
                upload(2 * padded(amounts[some], _TALLIES_AT_ONCE, 0, np.int32)),
            )
