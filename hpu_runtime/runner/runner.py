"""Runs the scheduler's steps: the encoder, forward passes, the head, and the next drafts."""

from collections.abc import Sequence
from typing import NamedTuple, cast

from torch import nn
from vllm.config import VllmConfig
from vllm.distributed import get_pp_group
from vllm.sequence import IntermediateTensors
from vllm.v1.core.sched.output import GrammarOutput, SchedulerOutput

from hpu_runtime.batch import lockstep
from hpu_runtime.batch.buckets import Buckets, Limits
from hpu_runtime.batch.passes import Pass
from hpu_runtime.batch.plan import Plan, Planner
from hpu_runtime.batch.roster import Roster
from hpu_runtime.batch.spans import Spans
from hpu_runtime.cache import layout
from hpu_runtime.compat import cache, features, multimodal, outputs, scheduler
from hpu_runtime.compiler import Compiler
from hpu_runtime.heads.generation import Generation
from hpu_runtime.heads.head import Head, Pending
from hpu_runtime.inputs.inputs import Inputs, adapters_for
from hpu_runtime.models.model import Model
from hpu_runtime.runner.handover import handover_for
from hpu_runtime.runner.monitor import Monitor
from hpu_runtime.speculation.drafter import PassResult
from hpu_runtime.speculation.ledger import BlindLedger, Ledger
from hpu_runtime.speculation.methods import load_drafter


class _Executed(NamedTuple):
    step: SchedulerOutput
    plan: Plan
    results: list[PassResult]


class Runner:
    def __init__(self, module: nn.Module, config: VllmConfig, decode_blocks: int) -> None:
        self.config = config
        self.pipeline = get_pp_group()
        self.compiler = Compiler(enabled=not config.model_config.enforce_eager)
        layout.cached_layers(config)  # It refuses the layers that cannot be compiled below.
        adapters = adapters_for(module, config)
        self.model = Model(module, config, self.compiler, adapters)
        self.drafter = load_drafter(config, self.model, self.compiler)
        self.models = [self.model, *(self.drafter.models if self.drafter else ())]
        self.cached_layers = layout.cached_layers(config)
        self.handover = handover_for(config, self.compiler)
        self.inputs = Inputs(module, config, self.compiler, self.handover.tokens, adapters)
        blind = self.drafter is not None and config.scheduler_config.async_scheduling
        self.drafts = BlindLedger() if blind else Ledger()
        self.head = self._load_head()
        self.requests = Roster()
        self.monitor = Monitor()
        self._executed: _Executed | None = None
        # vLLM may yet raise the configuration's, until a block holds a recurrent layer's state.
        self._block_size = config.cache_config.block_size
        self._decode_blocks = decode_blocks
        self.allocate(layout.one_table(self.cached_layers, self._block_size), None)

    def _load_head(self) -> Head:
        if features.POOLING and self.config.model_config.runner_type == "pooling":
            from hpu_runtime.heads.pooling.head import Pooling

            return Pooling(self.model.module.pooler, self.config)
        return Generation(self.model, self.config, self.compiler)

    def allocate(self, tables: Sequence[layout.Table], pages: int | None) -> None:
        """Make the caches and fix the buckets. Without `pages`, they serve only for profiling."""
        self.caches = layout.allocate(
            self.cached_layers,
            tables,
            pages or 2,
            self._block_size,
            layout.Traits.of(self.config),
            self.compiler,
        )
        limits = Limits.of(self.config, self.caches.block_size, self._decode_blocks)
        limits = limits._replace(states=any(group.keeps_states for group in self.caches.groups))
        if not self.caches.pools:
            limits = limits._replace(contexts=False, unsplit=limits.model_len)
        elif pages is not None and not limits.lockstep:  # Other ranks may have more pages.
            blocks = pages * -(-max(table.page_tokens for table in tables) // limits.block_size)
            limits = limits._replace(
                decode_blocks=min(limits.decode_blocks, blocks * (1 + limits.drafts))
            )
        self.buckets = Buckets(limits)
        self.planner = Planner(self.buckets)
        self.head.attach(self.planner)
        if self.drafter is not None:
            self.drafter.attach(self.planner, self.caches)
        self.requests.keepers = [
            *([Spans()] if multimodal.has_spans(self.config.model_config) else ()),
            *self.inputs.keepers,
            self.caches,
            self.head,
            self.drafts,
            self.handover,
        ]

    def execute(self, step: SchedulerOutput) -> set[str]:
        """Run the step's forward passes. `finish` must follow if it has any tokens.

        Returns the requests that the step has admitted.
        """
        admitted = self.requests.update(step, self.handover.settle)
        self.caches.copy(cache.page_copies(step) or ())
        self.inputs.encode(step)  # A step without tokens may still free an encoder's outputs.
        if step.total_num_scheduled_tokens:
            self.inputs.activate_adapters(step)
            live, counts = self.requests.live, step.num_scheduled_tokens
            self.handover.before_passes(map(live.__getitem__, counts))
            plan = self.planner.plan(counts, self.drafts.of_step(step, live), live, admitted)
            self._executed = _Executed(step, plan, self.forward(self.in_step(plan.passes)))
        return admitted

    def in_step(self, passes: list[Pass]) -> list[Pass]:
        return lockstep.agree(passes) if self.buckets.limits.lockstep else passes

    def forward(self, passes: list[Pass]) -> list[PassResult]:
        """Returns the passes' results, if there is a drafter to use them."""
        results = []
        for batch in passes:
            with self.caches.serving(batch) as metadata:
                output = self.model.forward(batch, metadata, self.inputs.of(batch))
            self.monitor.ran(batch)
            if not self.pipeline.is_last_rank:
                self.pipeline.send_tensor_dict(cast(IntermediateTensors, output).tensors)
                continue
            result = PassResult(batch, *(output if isinstance(output, tuple) else [output]))
            self.head.collect(batch, result.hidden)
            if self.drafter is not None:
                results.append(result)
        return results

    def finish(self, grammar: GrammarOutput | None) -> Pending | None:
        """None if `execute` failed, which makes the engine report that failure."""
        if self._executed is None:
            return None
        (step, plan, results), self._executed = self._executed, None
        pending = Pending(outputs.new_output([]))
        if self.pipeline.is_last_rank:
            self.handover.settle()  # The sampler's options read a request's earlier tokens.
            pending = self.head.start(
                plan, scheduler.grammar_masks(grammar, step) if grammar else {}
            )
        self.handover.after_head(plan.draws, pending)
        if self.drafter is not None:
            requests = [request for request, drafts in plan.draws if not drafts]
            new_tokens = zip(requests, pending.output.sampled_token_ids, strict=False)
            self.caches.accept({request: len(tokens) - 1 for request, tokens in new_tokens})
            self.drafts.note(self.drafter.propose(requests, results))
        self.monitor.report(pending.output, self.buckets.draws.fit(len(plan.draws)))
        return pending
