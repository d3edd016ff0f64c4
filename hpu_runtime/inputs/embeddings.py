"""Prompts, or parts of them, that are given as embeddings."""

from typing import NamedTuple, cast

import torch
from torch import nn
from vllm.config import ModelConfig
from vllm.v1.core.sched.output import NewRequestData

from hpu_runtime.batch.passes import Pass
from hpu_runtime.batch.requests import Request
from hpu_runtime.inputs.provider import Arguments, Provider
from hpu_runtime.transfer import DEVICE


class _Given(NamedTuple):
    positions: torch.Tensor
    rows: torch.Tensor


class PromptEmbeddings(Provider):
    """They stay on the host, and each pass uploads its own."""

    def __init__(self, module: nn.Module, model: ModelConfig) -> None:
        self._module, self._dtype = module, model.dtype
        self._given: dict[str, list[_Given]] = {}

    def admit(self, request: Request, data: NewRequestData) -> None:
        if request.id in self._given:  # After a preemption, vLLM may leave out what is cached.
            return
        given = self._given[request.id] = []
        if data.prompt_embeds is not None:
            is_token = torch.tensor(data.prompt_is_token_ids or [False] * request.prompt_len)
            given.append(_Given((~is_token).nonzero().flatten(), data.prompt_embeds[~is_token]))
        for feature in data.mm_features:
            if feature.modality == "prompt_embeds" and feature.data:
                rows = feature.data["embedding"].data
                given.append(_Given(feature.mm_position.offset + torch.arange(len(rows)), rows))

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
            for positions, given in self._given[chunk.request.id]:
                inside = (positions >= chunk.start) & (positions < chunk.end)
                places = positions[inside] + (index * batch.shape.query - chunk.start)
                rows[places], is_given[places] = given[inside].to(self._dtype), True
        arguments["inputs_embeds"] = torch.where(is_given.to(DEVICE), rows.to(DEVICE), embedded)
