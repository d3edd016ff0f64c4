"""The worker's copy of each live request, kept in step with the scheduler."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from vllm.sampling_params import SamplingParams
from vllm.v1.core.sched.output import CachedRequestData, NewRequestData, SchedulerOutput

from hpu_runtime.compat import scheduler

#: Stands for the awaited token of the draw in row 0. Those of later rows count down from it.
FIRST_AWAITED = scheduler.NO_TOKEN - 1


def block_table(blocks: Iterable[int] = ()) -> array[int]:
    """In int64, so that many tables join into one tensor without a look at each number."""
    return array("q", blocks)


@dataclass(slots=True, eq=False)
class Request:
    id: str
    params: SamplingParams  # A pooling request has none, and never meets the sampler.
    prompt_len: int
    # The prompt, then the output, and never a draft. Where the prompt is given as embeddings it has
    # `scheduler.NO_TOKEN`, and an image's placeholder may lie beyond the vocabulary.
    tokens: list[int]
    blocks: list[array[int]]  # A block table for each cache group.
    computed: int  # How many tokens are in the KV cache before this step.
    scheduled: int = 0  # How many follow in this step, drafts included.
    # The first and last position of each image whose tokens see each other in both directions.
    spans: Sequence[tuple[int, int]] = ()

    @property
    def awaits_token(self) -> bool:
        """Whether its latest token has been sampled, but has not reached this host yet."""
        return self.tokens[-1] <= FIRST_AWAITED

    def await_token(self, row: int) -> None:
        self.tokens.append(FIRST_AWAITED - row)

    def add(self, token: int) -> None:
        if self.tokens[-1] <= FIRST_AWAITED:
            self.tokens[-1] = token
        else:
            self.tokens.append(token)


class Follower:
    """A part of the runtime that may keep something of its own for each live request."""

    def admit(self, request: Request, data: NewRequestData) -> None:
        """A request arrives. One with the same id may have been admitted before, and preempted."""

    def release(self, request_id: str) -> None:
        """A request has ended. It may have been cancelled before it was ever admitted."""

    def begin(self, step: SchedulerOutput) -> None:
        """A step's requests have been admitted or released, and its passes come next."""

    def reset_encoder_cache(self) -> None:
        """vLLM no longer counts any encoder output as cached."""


class Requests:
    def __init__(self, followers: Sequence[Follower]) -> None:
        self.live: dict[str, Request] = {}
        self._followers = followers

    def update(self, step: SchedulerOutput, settle: Callable[[], None]) -> set[str]:
        """Apply the scheduler's changes. Returns the requests that it admitted in this step.

        `settle` brings the awaited tokens, which a resumed request's own would otherwise follow.
        """
        for finished in step.finished_req_ids:
            self.live.pop(finished, None)
            for follower in self._followers:
                follower.release(finished)
        new, resumed = scheduler.arrivals(step)
        for data, tokens in new:
            self._admit(data, tokens)
        if resumed:
            settle()
        for id_, all_tokens in resumed.items():
            request = self.live[id_]
            if all_tokens:
                request.tokens[request.prompt_len :] = all_tokens[request.prompt_len :]
            request.blocks = [block_table() for _ in request.blocks]
        self._advance(step.scheduled_cached_reqs)
        for id_, count in step.num_scheduled_tokens.items():
            self.live[id_].scheduled = count
        for follower in self._followers:
            follower.begin(step)
        return {data.req_id for data, _ in new} | resumed.keys()

    def _admit(self, data: NewRequestData, tokens: list[int]) -> None:
        request = self.live[data.req_id] = Request(
            id=data.req_id,
            params=data.sampling_params,
            prompt_len=len(scheduler.prompt_of(data)),
            tokens=tokens,
            blocks=list(map(block_table, data.block_ids)),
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
