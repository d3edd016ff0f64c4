"""The worker's copy of each live request, kept in step with the scheduler."""

from collections.abc import Sequence
from dataclasses import dataclass

from vllm.sampling_params import SamplingParams
from vllm.v1.core.sched.output import CachedRequestData, NewRequestData, SchedulerOutput

from hpu_runtime.compat import scheduler


@dataclass(slots=True, eq=False)
class Request:
    id: str
    params: SamplingParams
    prompt_len: int
    tokens: list[int]  # The prompt, then the output. Never a draft.
    blocks: list[list[int]]  # A block table for each cache group.
    computed: int  # How many tokens are in the KV cache before this step.
    scheduled: int = 0  # How many follow in this step, drafts included.


class Follower:
    """A part of the runtime that may keep something of its own for each live request."""

    def admit(self, request: Request, data: NewRequestData) -> None:
        """A request arrives. One with the same id may have been admitted before, and preempted."""

    def release(self, request_id: str) -> None:
        """A request has ended. It may have been cancelled before it was ever admitted."""


class Requests:
    def __init__(self, followers: Sequence[Follower]) -> None:
        self.live: dict[str, Request] = {}
        self._followers = followers

    def update(self, step: SchedulerOutput) -> set[str]:
        """Apply the scheduler's changes. Returns the requests that it admitted in this step."""
        for finished in step.finished_req_ids:
            self.live.pop(finished, None)
            for follower in self._followers:
                follower.release(finished)
        new, resumed = scheduler.arrivals(step)
        for data, tokens in new:
            self._admit(data, tokens)
        for id_, all_tokens in resumed.items():
            request = self.live[id_]
            request.tokens = list(all_tokens or request.tokens)
            request.blocks = [[] for _ in request.blocks]
        self._advance(step.scheduled_cached_reqs)
        for id_, count in step.num_scheduled_tokens.items():
            self.live[id_].scheduled = count
        return {data.req_id for data, _ in new} | resumed.keys()

    def _admit(self, data: NewRequestData, tokens: list[int]) -> None:
        request = self.live[data.req_id] = Request(
            id=data.req_id,
            params=data.sampling_params,
            prompt_len=len(data.prompt_token_ids),
            tokens=list(tokens),
            blocks=[list(table) for table in data.block_ids],
            computed=data.num_computed_tokens,
        )
        for follower in self._followers:
            follower.admit(request, data)

    def _advance(self, cached: CachedRequestData) -> None:
        live = self.live
        for id_, computed, blocks in zip(
            cached.req_ids, cached.num_computed_tokens, cached.new_block_ids, strict=True
        ):
            request = live[id_]
            request.computed = computed
            if blocks is not None:
                for table, more in zip(request.blocks, blocks, strict=True):
                    table.extend(more)
        # Only sent to a pipeline, whose earlier stages do not see what the last one sampled.
        for id_, tokens in zip(cached.req_ids, cached.new_token_ids, strict=False):
            request = live[id_]
            request.tokens[request.computed : request.computed + len(tokens)] = tokens
