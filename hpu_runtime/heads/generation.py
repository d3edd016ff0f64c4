"""The head of a model that generates text."""

from functools import partial

import numpy as np
import torch
from vllm.config import ModelConfig
from vllm.v1.core.sched.output import NewRequestData
from vllm.v1.outputs import ModelRunnerOutput

from hpu_runtime.batch.buckets import Buckets
from hpu_runtime.batch.plan import Plan
from hpu_runtime.batch.requests import Request
from hpu_runtime.batch.rows import Rows
from hpu_runtime.compat import config, outputs
from hpu_runtime.compiler import Compiler
from hpu_runtime.heads.head import Head, Pending
from hpu_runtime.heads.outputs import accept, fill_output, grammar_rows
from hpu_runtime.heads.prompt_logprobs import PromptLogprobs
from hpu_runtime.heads.sampler import Drawn, Sampler, Settings
from hpu_runtime.models.model import Model


class Generation(Head):
    tasks = ("generate",)

    def __init__(self, model: Model, model_config: ModelConfig, compiler: Compiler) -> None:
        self._model = model
        self._write_masks = outputs.sampling_mask_writer(model_config)
        self._sampler = Sampler(Settings.of(model_config, self._write_masks is not None), compiler)
        self._prompts = PromptLogprobs(self._sampler.ranker)
        self._raises_on_nan = config.raises_on_nan()

    def admit(self, request: Request, data: NewRequestData) -> None:
        self._sampler.admit(request)

    def release(self, request_id: str) -> None:
        self._sampler.release(request_id)
        self._prompts.release(request_id)

    def start(
        self, plan: Plan, rows: Rows, buckets: Buckets, grammars: dict[str, np.ndarray]
    ) -> Pending:
        def logits(first_row: int, count: int) -> torch.Tensor:
            return self._model.logits(rows.buffer[first_row : first_row + buckets.draws.fit(count)])

        drawn = None
        if plan.draws:
            masks = grammar_rows(grammars, plan.draws)
            drawn = self._sampler.sample(logits(0, len(plan.draws)), plan.draws, masks)
        output = outputs.new_output(plan.ids)
        # These are read at once: a long prompt's logits would not fit on the device together.
        output.prompt_logprobs_dict = self._prompts.score(
            plan.prompt_rows, logits, buckets.draws.max
        )
        return partial(self._finish, plan, drawn, output)

    def _finish(
        self, plan: Plan, drawn: Drawn | None, output: ModelRunnerOutput
    ) -> ModelRunnerOutput:
        if drawn is None:
            output.sampled_token_ids = [[] for _ in plan.ids]
            return output
        sampled = drawn.read()
        accepted = accept(plan.draws, sampled.tokens)
        fill_output(output, accepted, sampled)
        if self._write_masks is not None:
            rows = (accepted.get(id_, ()) for id_ in plan.ids)
            self._write_masks(output, [[sampled.candidates[row] for row in each] for each in rows])
        if output.num_nans_in_logits and self._raises_on_nan:
            raise RuntimeError(
                "VLLM_RAISE_ON_LOGIT_NANS is set, and these requests have NaNs in their logits: "
                f"{output.num_nans_in_logits}"
            )
        return output

    def warm_up(self, rows: Rows, count: int) -> None:
        self._sampler.warm_up(self._model.logits(rows.buffer[:count]))
