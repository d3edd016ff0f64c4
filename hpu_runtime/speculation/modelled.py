"""What drafters with a model share. It runs on the target's buckets and block tables."""

import torch
from torch import nn
from vllm.config import SpeculativeConfig, VllmConfig

from hpu_runtime.batch.passes import Pass, Singles
from hpu_runtime.batch.plan import Planner
from hpu_runtime.batch.requests import Request
from hpu_runtime.batch.rows import Rows
from hpu_runtime.cache.group import Caches
from hpu_runtime.compiler import Compiler
from hpu_runtime.inputs.record import ModelInputs
from hpu_runtime.models.model import Model, Output
from hpu_runtime.speculation.drafter import Drafter
from hpu_runtime.transfer import upload


class ModelledDrafter(Drafter):
    """Request i of those that get drafts has row i, which holds the state for its next draft."""

    def __init__(self, module: nn.Module, config: VllmConfig, compiler: Compiler) -> None:
        speculation: SpeculativeConfig = config.speculative_config
        self.count = speculation.num_speculative_tokens
        self.model = Model(module, config, compiler)
        self.models, self.compiler = [self.model], compiler
        self._last_position = speculation.draft_model_config.max_model_len - 1
        self._vocab_size = config.model_config.get_vocab_size()

    def attach(self, planner: Planner, caches: Caches) -> None:
        self.planner, self._caches = planner, caches
        self.rows = Rows(planner.spare_row, self.compiler)

    def warm_up_rows(self, rows: int) -> None:
        torch.stack([self.pick(rows)] * self.count, dim=1)

    def with_room(self, requests: list[Request]) -> list[Request]:
        """Those whose blocks hold the positions that drafting writes."""
        longest = self.planner.buckets.limits.model_len
        return [
            request
            for request in requests
            if len(request.tokens) + self.count - 2 < min(self._caches.room(request), longest)
        ]

    def decodes(self, requests: list[Request], ahead: int) -> list[Pass]:
        """For each request, the position that far after its latest token's."""
        return list(self.planner.decode_passes(Singles.latest(requests, ahead)))

    def rows_of(self, batch: Pass) -> torch.Tensor:
        return upload(batch.rows(self.planner.spare_row))

    def forward(
        self, batch: Pass, tokens: torch.Tensor, hidden_states: torch.Tensor | None = None
    ) -> Output:
        # Past the model's own length its drafts get worse, but its rotary table is not overrun.
        positions = upload(batch.positions.clip(max=self._last_position))
        with self._caches.serving(batch, states=False) as metadata:
            inputs = ModelInputs(tokens, positions, hidden_states=hidden_states)
            return self.model.forward(batch, metadata, inputs)

    def pick(self, rows: int) -> torch.Tensor:
        """The likeliest token of each row, padded so that any row may be looked up."""
        buffer = self.rows.buffer
        logits = self.model.logits(buffer[: self.planner.buckets.draws.fit(rows)])
        # A card does not say which index it picks among NaNs.
        best = logits[:, : self._vocab_size].argmax(-1).clamp(0, self._vocab_size - 1)
        return torch.nn.functional.pad(best, (0, len(buffer) - len(best)))


def read(requests: list[Request], drafts: list[torch.Tensor]) -> dict[str, list[int]]:
    by_row = torch.stack(drafts, dim=1).cpu()[: len(requests)].tolist()
    return {request.id: row for request, row in zip(requests, by_row, strict=True)}
