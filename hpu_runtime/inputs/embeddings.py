"""Prompts, or parts of them, that are given as embeddings."""

from typing import NamedTuple, cast

import torch
from torch import nn
from vllm.config import ModelConfig
from vllm.v1.core.sched.output import NewRequestData

from hpu_runtime.batch.passes import Pass
from hpu_runtime.batch.requests import Request
from hpu_runtime.compat import scheduler
from hpu_runtime.inputs.provider import Arguments, Provider
from hpu_runtime.transfer import DEVICE


class _Given(NamedTuple):
    positions: torch.Tensor
    rows: torch.Tensor


class PromptEmbeddings(Provider):
    """They stay on the host, and each pass uploads its own."""

    def __init__(self, module: nn.Module, model: ModelConfig) -> None:
        self._module, self._dtype = module, model.dtype
        #: For each request, the prompt's own rows under None, and each part's under its position.
        self._given: dict[str, dict[int | None, _Given]] = {}

    def admit(self, request: Request, data: NewRequestData) -> None:
        """After a preemption, vLLM sends what is not cached now. That may be more or less."""
        given = self._given.setdefault(request.id, {})
        if data.prompt_embeds is not None:
            flags = data.prompt_is_token_ids or [False] * len(data.prompt_embeds)
            is_row = ~torch.tensor(flags, dtype=torch.bool)
            positions = scheduler.first_embedded(data) + is_row.nonzero().flatten()
            given[None] = _Given(positions, data.prompt_embeds[is_row])
        for feature in data.mm_features:
            if feature.modality == "prompt_embeds" and feature.data:
                rows, first = feature.data["embedding"].data, feature.mm_position.offset
                given[first] = _Given(first + torch.arange(len(rows)), rows)

    def release(self, request_id: str) -> None:
        self._given.pop(request_id, None)

    def prepare(self, batch: Pass, arguments: Arguments) -> None:
        if batch.shape.decode:
            return
        embedded = cast(torch.Tensor | None, arguments.get("inputs_embeds"))
        if embedded is None:
            embedded = self._module.embed_input_ids(arguments["input_ids"])  # type: ignore[operator]
            arguments["input_ids"] = None
        rows = torch.zeros(embedded.shape, dtype=self._dtype)
        is_given = torch.zeros(len(rows), 1, dtype=torch.bool)
        for index, chunk in enumerate(batch.chunks):
            for positions, given in self._given[chunk.request.id].values():
                inside = (positions >= chunk.start) & (positions < chunk.end)
                places = positions[inside] + (index * batch.shape.query - chunk.start)
                rows[places], is_given[places] = given[inside].to(self._dtype), True
        arguments["inputs_embeds"] = torch.where(is_given.to(DEVICE), rows.to(DEVICE), embedded)
