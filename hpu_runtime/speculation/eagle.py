"""Drafts with an EAGLE head.

At each position the head takes the target's hidden state and the *next* token, and predicts the
hidden state after that token. It runs on the target's buckets and block tables.
"""

import torch
from vllm.config import SpeculativeConfig, VllmConfig
from vllm.v1.worker.gpu.spec_decode.eagle.utils import load_eagle_model

from hpu_runtime.batch.passes import Chunk, Pass
from hpu_runtime.batch.plan import Planner
from hpu_runtime.batch.requests import Request
from hpu_runtime.batch.rows import Rows
from hpu_runtime.cache.group import Caches
from hpu_runtime.compiler import Compiler
from hpu_runtime.models.model import Model
from hpu_runtime.speculation.drafter import Drafter, PassResult
from hpu_runtime.transfer import upload


class EagleDrafter(Drafter):
    def __init__(self, config: VllmConfig, target: Model, compiler: Compiler) -> None:
        speculation: SpeculativeConfig = config.speculative_config
        self.count = speculation.num_speculative_tokens
        self._head = Model(load_eagle_model(target.module, config), config, compiler)
        self.models = [self._head]
        self._last_position = speculation.draft_model_config.max_model_len - 1
        self._vocab_size = config.model_config.get_vocab_size()

    def attach(self, planner: Planner, caches: Caches) -> None:
        self._planner, self._caches = planner, caches
        self._rows = Rows(planner.spare_row)

    def propose(self, requests: list[Request], results: list[PassResult]) -> dict[str, list[int]]:
        requests = [request for request in requests if self._has_room(request)]
        row_of = {request: row for row, request in enumerate(requests)}
        # The head's cache must follow every pass, also those of requests that get no draft now.
        for batch, hidden in results:
            chunks = [_shifted(chunk, row_of, self._planner.spare_row) for chunk in batch.chunks]
            self._follow(Pass(batch.shape, chunks), hidden)
        if not requests:
            return {}

        drafts = [self._pick(len(requests))]
        for ahead in range(self.count - 1):
            chunks = [Chunk(r, len(r.tokens) - 1 + ahead, [0], (row_of[r],)) for r in requests]
            for batch in self._planner.decode_passes(chunks):
                self._continue(batch, drafts[-1])
            drafts.append(self._pick(len(requests)))
        by_row = torch.stack(drafts, dim=1).cpu()[: len(requests)].tolist()
        return {request.id: row for request, row in zip(requests, by_row, strict=True)}

    def warm_up_pass(self, result: PassResult) -> None:
        self._follow(*result)
        if result.batch.shape.decode:
            self._continue(result.batch, self._pick(1))

    def warm_up_rows(self, rows: int) -> None:
        torch.stack([self._pick(rows)] * self.count, dim=1)

    def _has_room(self, request: Request) -> bool:
        """Whether its blocks hold the positions that drafting writes."""
        limits = self._planner.buckets.limits
        slots = min(min(map(len, request.blocks)) * limits.block_size, limits.model_len)
        return len(request.tokens) + self.count - 2 < slots

    def _follow(self, batch: Pass, hidden: torch.Tensor) -> None:
        rows = upload(batch.rows(self._planner.spare_row))
        self._forward(batch, rows, upload(batch.tokens()), hidden)

    def _continue(self, batch: Pass, tokens: torch.Tensor) -> None:
        """One more position, from the head's own state and draft. Neither leaves the device."""
        rows = upload(batch.rows(self._planner.spare_row))
        hidden = self._rows.buffer.index_select(0, rows)
        self._forward(batch, rows, tokens.index_select(0, rows), hidden)

    def _forward(
        self, batch: Pass, rows: torch.Tensor, tokens: torch.Tensor, hidden: torch.Tensor
    ) -> None:
        # Past the head's own length its drafts get worse, but its rotary table is not overrun.
        positions = upload(batch.positions.clip(max=self._last_position))
        with self._caches.serving(batch) as metadata:
            predicted, _ = self._head.forward(
                batch,
                metadata,
                {"input_ids": tokens, "positions": positions, "hidden_states": hidden},
            )
        self._rows.store(rows, predicted)

    def _pick(self, rows: int) -> torch.Tensor:
        """The likeliest token of each row, padded so that any row may be looked up."""
        buffer = self._rows.buffer
        logits = self._head.logits(buffer[: self._planner.buckets.draws.fit(rows)])
        # A card does not say which index it picks among NaNs.
        best = logits[:, : self._vocab_size].argmax(-1).clamp(0, self._vocab_size - 1)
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
