"""Drafts with an EAGLE head.

At each position the head takes the target's hidden state and the *next* token, and predicts the
hidden state after that token. It runs on the target's buckets and block tables.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from vllm.v1.worker.gpu.spec_decode.eagle.utils import load_eagle_model

from hpu_runtime.runner.model import Model
from hpu_runtime.runner.plan import Chunk, Pass
from hpu_runtime.runner.rows import Rows
from hpu_runtime.speculation.drafter import Drafter

if TYPE_CHECKING:
    from vllm.config import VllmConfig

    from hpu_runtime.compiler import Compiler
    from hpu_runtime.runner.inputs import Inputs
    from hpu_runtime.runner.requests import Request
    from hpu_runtime.runner.runner import Runner


class EagleDrafter(Drafter):
    def __init__(self, config: VllmConfig, target: Model, compiler: Compiler) -> None:
        speculation = config.speculative_config
        self.count = speculation.num_speculative_tokens
        self._head = Model(load_eagle_model(target.module, config), config, compiler)
        self.models = [self._head]
        self._last_position = speculation.draft_model_config.max_model_len - 1
        self._vocab_size = config.model_config.get_vocab_size()

    def propose(
        self,
        runner: Runner,
        requests: list[Request],
        passes: list[Pass],
        states: list[torch.Tensor],
    ) -> dict[str, list[int]]:
        limits = runner.buckets.limits
        room = [min(len(r.blocks) * limits.block_size, limits.model_len) for r in requests]
        requests = [
            request
            for request, slots in zip(requests, room, strict=True)
            if len(request.tokens) + self.count - 2 < slots
        ]
        row_of = {request: row for row, request in enumerate(requests)}
        # The target has sampled, so its rows are free. The head's cache must follow every pass,
        # also those of requests that get no draft now.
        for batch, hidden in zip(passes, states, strict=True):
            chunks = [_shifted(chunk, row_of, runner.planner.spare_row) for chunk in batch.chunks]
            self._forward(runner.rows, runner.inputs.build(Pass(batch.shape, chunks)), hidden)
        if not requests:
            return {}

        drafts = [self._pick(runner, len(requests))]
        for ahead in range(self.count - 1):
            chunks = [Chunk(r, len(r.tokens) - 1 + ahead, [0], (row_of[r],)) for r in requests]
            for batch in runner.planner.decode_passes(chunks):
                self._continue(runner, batch, drafts[-1])
            drafts.append(self._pick(runner, len(requests)))
        by_row = torch.stack(drafts, dim=1).cpu()[: len(requests)].tolist()
        return {request.id: row for request, row in zip(requests, by_row, strict=True)}

    def warm_up_pass(self, runner: Runner, batch: Pass, hidden: torch.Tensor) -> None:
        self._forward(runner.rows, runner.inputs.build(batch), hidden)
        if batch.shape.decode:
            self._continue(runner, batch, self._pick(runner, 1))

    def warm_up_rows(self, runner: Runner, rows: int) -> None:
        torch.stack([self._pick(runner, rows)] * self.count, dim=1)

    def _forward(self, rows: Rows, inputs: Inputs, hidden: torch.Tensor) -> None:
        # Past the head's own length its drafts get worse, but its rotary table is not overrun.
        inputs = inputs._replace(positions=inputs.positions.clamp_max(self._last_position))
        predicted, _ = self._head.forward(inputs, hidden_states=hidden)
        rows.store(inputs.rows, predicted)

    def _continue(self, runner: Runner, batch: Pass, tokens: torch.Tensor) -> None:
        """One more position, from the head's own state and draft. Neither leaves the device."""
        inputs = runner.inputs.build(batch)
        inputs = inputs._replace(tokens=tokens.index_select(0, inputs.rows))
        self._forward(runner.rows, inputs, runner.rows.buffer.index_select(0, inputs.rows))

    def _pick(self, runner: Runner, rows: int) -> torch.Tensor:
        """The likeliest token of each row, padded so that any row may be looked up."""
        buffer = runner.rows.buffer
        logits = self._head.logits(buffer[: runner.buckets.draws.fit(rows)])
        best = logits[:, : self._vocab_size].argmax(-1)
        return torch.nn.functional.pad(best, (0, len(buffer) - len(best)))


def _shifted(chunk: Chunk, row_of: dict[Request, int], spare_row: int) -> Chunk:
    """The chunk with each token's successor. After a rejected draft there is none."""
    request, start, count = chunk.request, chunk.start, len(chunk.tokens)
    tokens = request.tokens[start + 1 : start + 1 + count]
    rows = [spare_row] * count
    last = len(request.tokens) - 2 - start
    if 0 <= last < count:
        rows[last] = row_of.get(request, spare_row)
    return Chunk(request, start, tokens + [0] * (count - len(tokens)), rows)
