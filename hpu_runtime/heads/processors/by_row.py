"""Runs the processors of older releases, which are told how the batch's rows have changed."""

from collections.abc import Sequence

import torch
from vllm.config import VllmConfig
from vllm.v1.sample.logits_processor import BatchUpdate, LogitsProcessor, MoveDirectionality

from hpu_runtime.batch.plan import Draw
from hpu_runtime.batch.requests import Request
from hpu_runtime.heads.processors.base import Processors, on_rows
from hpu_runtime.transfer import DEVICE


class ByRow(Processors):
    def __init__(self, classes: Sequence[type[LogitsProcessor]], config: VllmConfig) -> None:
        if config.speculative_config is not None:
            raise ValueError("This vLLM release has no custom logits processors with speculation.")
        self._processors = [each(config, DEVICE, False) for each in classes]
        # The rows in order. Processors keep each list, and expect the new tokens in it.
        self._outputs: dict[Request, list[int]] = {}

    def release(self, request_id: str) -> None:
        # Its row stays until the next update, which reports it as removed or replaced.
        self._outputs = {
            (_vacancy() if request.id == request_id else request): output
            for request, output in self._outputs.items()
        }

    def update(self, draws: Sequence[Draw]) -> None:
        before = list(self._outputs)
        self._outputs = {request: self._outputs.get(request, []) for request, _ in draws}
        for request, output in self._outputs.items():
            output += request.tokens[request.prompt_len + len(output) :]
        change = None if before == list(self._outputs) else self._change(before)
        for processor in self._processors:
            processor.update_state(change)

    def _change(self, before: list[Request]) -> BatchUpdate:
        """Requests are removed and added first, and then moved."""
        rows = [request if request in self._outputs else None for request in before]
        added, moved, known = [], [], set(before)
        for request, output in self._outputs.items():
            if request not in known:
                row = rows.index(None) if None in rows else len(rows)
                rows[row : row + 1] = [request]
                added.append((row, request.params, request.tokens[: request.prompt_len], output))
        removed = [row for row, request in enumerate(rows) if request is None]
        for row, request in enumerate(self._outputs):
            if (source := rows.index(request, row)) != row:
                empty = rows[row] is None
                how = MoveDirectionality.UNIDIRECTIONAL if empty else MoveDirectionality.SWAP
                moved.append((source, row, how))
                rows[source], rows[row] = rows[row], request
        return BatchUpdate(len(self._outputs), removed[::-1], added, moved)

    def apply(self, logits: torch.Tensor) -> torch.Tensor:
        steps = [each.apply for each in self._processors if not each.is_argmax_invariant()]
        return on_rows(logits, len(self._outputs), steps)

    def apply_when_sampling(self, logits: torch.Tensor) -> torch.Tensor:
        steps = [each.apply for each in self._processors if each.is_argmax_invariant()]
        return on_rows(logits, len(self._outputs), steps)


def _vacancy() -> Request:
    return Request(id="", params=None, prompt_len=0, tokens=[], blocks=[], computed=0)
