"""Prompts, or parts of them, that are given as embeddings."""

from typing import NamedTuple

import torch
from torch import nn
from vllm.config import ModelConfig
from vllm.v1.core.sched.output import NewRequestData

from hpu_runtime.batch.keepers import RequestKeeper
from hpu_runtime.batch.passes import Pass
from hpu_runtime.batch.requests import Request
from hpu_runtime.compat import scheduler
from hpu_runtime.transfer import DEVICE


class _Given(NamedTuple):
    positions: torch.Tensor
    rows: torch.Tensor


class PromptEmbeddings(RequestKeeper):
    """They stay on the host, and each pass uploads its own."""

    def __init__(self, module: nn.Module, model: ModelConfig) -> None:
        self._module, self._dtype = module, model.dtype
        self._given: dict[str, list[_Given]] = {}

    def admit(self, request: Request, data: NewRequestData) -> None:
        """vLLM sends at least those that are not cached."""
        given = self._given[request.id] = []
        if data.prompt_embeds is not None:
            flags = data.prompt_is_token_ids or [False] * len(data.prompt_embeds)
            is_row = ~torch.tensor(flags, dtype=torch.bool)
            positions = scheduler.first_embedded(data) + is_row.nonzero().flatten()
            given.append(_Given(positions, data.prompt_embeds[is_row]))
        for feature in request.media:
            if feature.modality == "prompt_embeds" and feature.data:
                rows, first = feature.data["embedding"].data, feature.mm_position.offset
                given.append(_Given(first + torch.arange(len(rows)), rows))

    def release(self, request_id: str) -> None:
        del self._given[request_id]

    def embed(
        self, batch: Pass, tokens: torch.Tensor, embedded: torch.Tensor | None
    ) -> torch.Tensor | None:
        """The given rows in their places. `embedded` has the tokens' own, if they are known."""
        if batch.shape.decode:
            return embedded
        if embedded is None:
            embedded = self._module.embed_input_ids(tokens)  # type: ignore[operator]
        rows = torch.zeros(embedded.shape, dtype=self._dtype)
        is_given = torch.zeros(len(rows), 1, dtype=torch.bool)
        for index, chunk in enumerate(batch.chunks):
            for positions, given in self._given[chunk.request.id]:
                inside = (positions >= chunk.start) & (positions < chunk.end)
                places = positions[inside] + (index * batch.shape.query - chunk.start)
                rows[places], is_given[places] = given[inside].to(self._dtype), True
        return torch.where(is_given.to(DEVICE), rows.to(DEVICE), embedded)
