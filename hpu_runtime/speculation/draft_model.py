"""Drafts with a smaller model that has the target's vocabulary."""

from typing import cast

import torch
from torch import nn
from vllm.config import VllmConfig
from vllm.config.utils import replace
from vllm.model_executor.model_loader import get_model

from hpu_runtime.batch.passes import Pass
from hpu_runtime.batch.requests import Request
from hpu_runtime.compiler import Compiler
from hpu_runtime.speculation.drafter import PassResult
from hpu_runtime.speculation.modelled import ModelledDrafter, read
from hpu_runtime.transfer import upload


def _load(config: VllmConfig) -> nn.Module:
    speculation = config.speculative_config
    own = replace(config, model_config=speculation.draft_model_config, quant_config=None)
    return get_model(vllm_config=own, prefix="draft_model")


class DraftModel(ModelledDrafter):
    def __init__(self, config: VllmConfig, compiler: Compiler) -> None:
        super().__init__(_load(config), config, compiler)

    def propose(self, requests: list[Request], results: list[PassResult]) -> dict[str, list[int]]:
        # Its cache takes all that the target's has, accepted drafts among it.
        for result in results:
            self._run(result.batch, upload(result.batch.tokens()))
        requests = self.with_room(requests)
        drafts: list[torch.Tensor] = []
        for ahead in range(self.count if requests else 0):
            for batch in self.decodes(requests, ahead):
                self._continue(batch, drafts[-1] if drafts else None)
            drafts.append(self.pick(len(requests)))
        return read(requests, drafts) if requests else {}

    def warm_up_pass(self, result: PassResult) -> None:
        self._continue(result.batch, None)
        if result.batch.shape.decode:
            self._continue(result.batch, self.pick(1))

    def _continue(self, batch: Pass, drafts: torch.Tensor | None) -> None:
        rows = self.rows_of(batch)
        tokens = upload(batch.tokens()) if drafts is None else drafts.index_select(0, rows)
        self.rows.store(rows, self._run(batch, tokens))

    def _run(self, batch: Pass, tokens: torch.Tensor) -> torch.Tensor:
        return cast(torch.Tensor, self.forward(batch, tokens))
