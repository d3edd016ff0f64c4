"""Runs the scheduler's steps: forward passes, then sampling, then drafts for the next step."""

import torch
from torch import nn
from vllm.config import VllmConfig
from vllm.distributed import get_pp_group
from vllm.sequence import IntermediateTensors
from vllm.v1.core.sched.output import GrammarOutput, SchedulerOutput
from vllm.v1.outputs import DraftTokenIds, ModelRunnerOutput

from hpu_runtime.compiler import Compiler
from hpu_runtime.runner import outputs
from hpu_runtime.runner.buckets import Buckets, Limits
from hpu_runtime.runner.inputs import InputBuilder
from hpu_runtime.runner.model import Model
from hpu_runtime.runner.plan import Pass, Plan, Planner
from hpu_runtime.runner.prompt_logprobs import prompt_logprobs
from hpu_runtime.runner.requests import Requests
from hpu_runtime.runner.rows import Rows
from hpu_runtime.sampling.options import logprob_count
from hpu_runtime.sampling.sampler import Sampler
from hpu_runtime.speculation import Drafter, load_drafter


class Runner:
    def __init__(self, module: nn.Module, config: VllmConfig, decode_blocks: int) -> None:
        model_config = config.model_config
        vocab_size = model_config.get_vocab_size()
        self.config = config
        self.compiler = Compiler(enabled=not model_config.enforce_eager)
        self.model = Model(module, config, self.compiler)
        self.drafter: Drafter | None = load_drafter(config, self.model, self.compiler)
        self.models = [self.model, *(self.drafter.models if self.drafter else ())]
        self.requests = Requests(vocab_size, model_config.seed or 0)
        self.sampler = Sampler(
            logprob_count(model_config.max_logprobs, vocab_size) or 0,
            model_config.logprobs_mode,
            self.compiler,
        )
        self.pipeline = get_pp_group()
        self._pending: tuple[SchedulerOutput, Plan, list[torch.Tensor]] | None = None
        self._drafts: dict[str, list[int]] = {}
        self.set_limits(decode_blocks)

    def set_limits(self, decode_blocks: int) -> None:
        """Fix the buckets. They narrow once the size of the KV cache is known."""
        config = self.config
        limits = Limits(
            block_size=config.cache_config.block_size,
            model_len=config.model_config.max_model_len,
            sequences=config.scheduler_config.max_num_seqs,
            tokens=config.scheduler_config.max_num_batched_tokens,
            drafts=self.drafter.count if self.drafter else 0,
            decode_blocks=decode_blocks,
        )
        self.buckets = Buckets(limits)
        self.planner = Planner(self.buckets)
        self.rows = Rows(self.planner.spare_row)
        windows = [layer.impl.sliding_window for model in self.models for layer in model.attention]
        self.inputs = InputBuilder(
            limits.block_size, self.planner.spare_row, windows, config.model_config.dtype
        )

    def execute(self, step: SchedulerOutput) -> None:
        """Run the step's forward passes. `sample` must follow if it has any tokens."""
        admitted = self.requests.update(step)
        if step.total_num_scheduled_tokens:
            plan = self.planner.plan(step, self.requests.live, admitted)
            self._pending = step, plan, self.forward(plan.passes)

    def forward(self, passes: list[Pass]) -> list[torch.Tensor]:
        """Returns each pass's hidden states, if there is a drafter to use them."""
        states = []
        for batch in passes:
            inputs = self.inputs.build(batch)
            received = None
            if not self.pipeline.is_first_rank:
                received = IntermediateTensors(self.pipeline.recv_tensor_dict())
            output = self.model.forward(inputs, intermediate_tensors=received)
            if self.pipeline.is_last_rank:
                self.rows.store(inputs.rows, output)
                states += [output] if self.drafter else []
            else:
                self.pipeline.send_tensor_dict(output.tensors)
        return states

    def logits(self, first_row: int, rows: int) -> torch.Tensor:
        padded = self.buckets.draws.fit(rows)
        return self.model.logits(self.rows.buffer[first_row : first_row + padded])

    def sample(self, grammar: GrammarOutput | None) -> ModelRunnerOutput | None:
        """None if `execute` failed, which makes the engine report that failure."""
        if self._pending is None:
            return None
        (step, plan, states), self._pending = self._pending, None
        if not self.pipeline.is_last_rank:
            return outputs.new_output(req_ids=[])

        tokens: list[int] = []
        logprobs = None
        if plan.draws:
            masks = outputs.grammar_rows(grammar, plan.draws)
            logits = self.logits(0, len(plan.draws))
            tokens, logprobs = self.sampler.sample(logits, plan.draws, masks)
        prompts = prompt_logprobs(
            plan.prompt_rows, self.logits, self.buckets.draws.max, self.sampler.ranker
        )
        accepted = outputs.accept(plan.draws, tokens)
        if self.drafter is not None:
            requests = [self.requests.live[id_] for id_ in accepted]
            self._drafts = self.drafter.propose(self, requests, plan.passes, states)
        return outputs.step_output(step.num_scheduled_tokens, accepted, tokens, logprobs, prompts)

    def take_drafts(self) -> DraftTokenIds | None:
        drafts, self._drafts = self._drafts, {}
        return DraftTokenIds(list(drafts), list(drafts.values())) if drafts else None
