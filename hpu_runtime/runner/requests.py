"""The worker's copy of each live request, kept in step with the scheduler."""

import random
from dataclasses import dataclass, field
from typing import Any

from vllm.sampling_params import SamplingParams
from vllm.v1.core.sched.output import SchedulerOutput

from hpu_runtime.sampling.options import Options


@dataclass(slots=True, eq=False)
class Request:
    id: str
    params: SamplingParams
    options: Options
    prompt_len: int
    tokens: list[int]  # The prompt, then the output. Never a draft.
    blocks: list[int]
    computed: int  # How many tokens are in the KV cache before this step.
    prompt_logprobs: list[Any] = field(default_factory=list)  # Of the chunks so far.


class Requests:
    def __init__(self, vocab_size: int, seed: int) -> None:
        self.live: dict[str, Request] = {}
        self._vocab_size = vocab_size
        # Every rank draws the same seeds, and so samples the same tokens without communicating.
        self._seeds = random.Random(seed)

    def update(self, step: SchedulerOutput) -> set[str]:
        """Apply the scheduler's changes. Returns the requests that it admitted in this step."""
        if step.kv_cache_block_copies:
            raise NotImplementedError("The HPU runner does not copy KV cache blocks.")
        for finished in step.finished_req_ids:
            self.live.pop(finished, None)
        for new in step.scheduled_new_reqs:  # A preempted request comes back as a new one.
            self.admit(new, new.prefill_token_ids)
        self.advance(step.scheduled_cached_reqs)
        return {new.req_id for new in step.scheduled_new_reqs}

    def admit(self, new: Any, tokens: list[int]) -> None:
        params = new.sampling_params
        seed = self._seeds.getrandbits(64) if params.seed is None else params.seed
        (blocks,) = new.block_ids
        self.live[new.req_id] = Request(
            id=new.req_id,
            params=params,
            options=Options.of(params, seed, self._vocab_size),
            prompt_len=len(new.prompt_token_ids),
            tokens=list(tokens),
            blocks=list(blocks),
            computed=new.num_computed_tokens,
        )

    def advance(self, cached: Any) -> None:
        live = self.live
        for id_, computed, blocks in zip(
            cached.req_ids, cached.num_computed_tokens, cached.new_block_ids, strict=True
        ):
            request = live[id_]
            request.computed = computed
            if blocks is not None:
                request.blocks += blocks[0]
        # Only sent to a pipeline, whose earlier stages do not see what the last one sampled.
        for id_, tokens in zip(cached.req_ids, cached.new_token_ids, strict=False):
            request = live[id_]
            request.tokens[request.computed : request.computed + len(tokens)] = tokens
