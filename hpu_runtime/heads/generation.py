"""The head of a model that generates text."""

from functools import partial

import numpy as np
import torch
from torch import nn
from vllm.config import VllmConfig
from vllm.model_executor.models.interfaces import supports_transcription
from vllm.v1.core.sched.output import NewRequestData
from vllm.v1.outputs import ModelRunnerOutput

from hpu_runtime.batch.passes import Pass
from hpu_runtime.batch.plan import Plan, Planner
from hpu_runtime.batch.requests import Request
from hpu_runtime.batch.rows import Rows
from hpu_runtime.compat import config, outputs
from hpu_runtime.compiler import Compiler
from hpu_runtime.heads import processors
from hpu_runtime.heads.head import Head, Pending
from hpu_runtime.heads.outputs import accept, fill_output, grammar_rows
from hpu_runtime.heads.prompt_logprobs import PromptLogprobs
from hpu_runtime.heads.sampler import Drawn, Sampler, Settings
from hpu_runtime.models.model import Model
from hpu_runtime.transfer import upload


class Generation(Head):
    samples = True

    def __init__(self, model: Model, vllm_config: VllmConfig, compiler: Compiler) -> None:
        model_config = vllm_config.model_config
        self.tasks = _tasks(model.module)
        self._model, self._compiler = model, compiler
        self._write_masks = outputs.sampling_mask_writer(model_config)
        settings = Settings.of(vllm_config, self._write_masks is not None)
        self._sampler = Sampler(settings, compiler, processors.load(vllm_config))
        self._prompts = PromptLogprobs(self._sampler.ranker)
        self._raises_on_nan = config.raises_on_nan()

    def admit(self, request: Request, data: NewRequestData) -> None:
        self._sampler.admit(request)

    def release(self, request_id: str) -> None:
        self._sampler.release(request_id)
        self._prompts.release(request_id)

    def attach(self, planner: Planner) -> None:
        super().attach(planner)
        self._rows = Rows(planner.spare_row, self._compiler)
        self._unstored: tuple[Pass, torch.Tensor] | None = None

    def collect(self, batch: Pass, hidden: torch.Tensor) -> None:
        self._store()
        self._unstored = batch, hidden
        if not (batch.shape.decode and batch.chunks):
            self._store()

    def _store(self) -> None:
        if self._unstored is not None:
            (batch, hidden), self._unstored = self._unstored, None
            self._rows.store(upload(batch.rows(self.planner.spare_row)), hidden)

    def _draw_logits(self, plan: Plan) -> torch.Tensor:
        """Most steps are one decode pass, whose states are the draws' rows as they lie."""
        if self._unstored is not None and len(plan.passes) == 1:
            hidden = self._unstored[1]
            if len(hidden) == self.planner.buckets.draws.fit(len(plan.draws)):
                self._unstored = None
                return self._logits_of(hidden.contiguous(), 0)
        self._store()
        return self._logits(0, len(plan.draws))

    def _logits(self, first_row: int, count: int) -> torch.Tensor:
        count = self.planner.buckets.draws.fit(count)
        return self._logits_of(self._rows.buffer[first_row : first_row + count], first_row)

    def _logits_of(self, rows: torch.Tensor, first_row: int) -> torch.Tensor:
        if self._model.adapters is not None:
            self._model.adapters.select_rows(first_row, len(rows))
        return self._model.logits(rows)

    def start(self, plan: Plan, grammars: dict[str, np.ndarray]) -> Pending:
        drawn = None
        if plan.draws:
            masks = grammar_rows(grammars, plan.draws)
            drawn = self._sampler.sample(self._draw_logits(plan), plan.draws, masks)
        output = outputs.new_output(plan.ids)
        # These are read at once: a long prompt's logits would not fit on the device together.
        output.prompt_logprobs_dict = self._prompts.score(
            plan.prompt_rows, self._logits, self.planner.buckets.draws.max
        )
        if drawn is None:
            output.sampled_token_ids = [[] for _ in plan.ids]
            return Pending(output)
        return Pending(output, partial(self._fill, plan, drawn, output), drawn.tokens)

    def _fill(self, plan: Plan, drawn: Drawn, output: ModelRunnerOutput) -> None:
        sampled = drawn.read()
        accepted = accept(plan.draws, sampled.tokens)
        fill_output(output, accepted, sampled)
        if self._write_masks is not None:
            rows = accepted.rows() + [range(0)] * (len(plan.ids) - len(accepted.tokens))
            self._write_masks(output, [[sampled.candidates[row] for row in each] for each in rows])
        if output.num_nans_in_logits and self._raises_on_nan:
            raise RuntimeError(
                "VLLM_RAISE_ON_LOGIT_NANS is set, and these requests have NaNs in their logits: "
                f"{output.num_nans_in_logits}"
            )

    def warm_up(self, count: int) -> None:
        self._sampler.warm_up(self._logits(0, count))


def _tasks(module: nn.Module) -> tuple[str, ...]:
    if not supports_transcription(module):
        return ("generate",)
    return ("transcription",) if module.supports_transcription_only else ("generate",)
