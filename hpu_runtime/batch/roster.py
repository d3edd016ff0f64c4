"""Follows the scheduler's requests, and raises the events that outdate state."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from vllm.v1.core.sched.output import CachedRequestData, NewRequestData, SchedulerOutput

from hpu_runtime.batch.keepers import Keeper
from hpu_runtime.batch.requests import Request, block_table
from hpu_runtime.compat import features, multimodal, scheduler


class Roster:
    def __init__(self) -> None:
        self.live: dict[str, Request] = {}
        self.keepers: Sequence[Keeper] = ()
        self._admitted: set[str] = set()  # A preempted request is live, and is not among these.
        # How each request arrived, on the releases that do not send it again after a preemption.
        self._arrivals: dict[str, NewRequestData] = {}

    def update(self, step: SchedulerOutput, settle: Callable[[], None]) -> set[str]:
        """Apply the scheduler's changes. Returns the requests that it admitted in this step.

        `settle` brings the awaited tokens, which a resumed request's own would otherwise follow.
        """
        for id_ in step.preempted_req_ids or ():
            self._release(id_)
        for id_ in step.finished_req_ids:
            self._release(id_)
            self.live.pop(id_, None)
            self._arrivals.pop(id_, None)
        new, resumed, resumes_in_place = scheduler.arrivals(step)
        for data, tokens in new:
            self._arrive(data, tokens)
            if resumes_in_place:
                self._arrivals[data.req_id] = data
        if resumed:
            settle()
        for id_, all_tokens in resumed.items():
            self._resume(self.live[id_], all_tokens)
        self._advance(step.scheduled_cached_reqs)
        for id_, count in step.num_scheduled_tokens.items():
            self.live[id_].scheduled = count
        if features.MULTIMODAL:
            self._update_media(step)

        admitted = [*(data for data, _ in new), *map(self._arrivals.__getitem__, resumed)]
        for data in admitted:
            self._admitted.add(data.req_id)
            for keeper in self.keepers:
                keeper.admit(self.live[data.req_id], data)
        return {data.req_id for data in admitted}

    def adapter_replaced(self, adapter_id: int) -> None:
        for keeper in self.keepers:
            keeper.adapter_replaced(adapter_id)

    def weights_changed(self) -> None:
        for keeper in self.keepers:
            keeper.weights_changed()

    def sleep(self) -> None:
        for keeper in self.keepers:
            keeper.sleep()

    def _release(self, request_id: str) -> None:
        if request_id in self._admitted:
            self._admitted.remove(request_id)
            for keeper in self.keepers:
                keeper.release(request_id)

    def _arrive(self, data: NewRequestData, tokens: list[int]) -> None:
        # One that is still admitted was not preempted, so this is a new turn on the same blocks.
        earlier = self.live[data.req_id] if data.req_id in self._admitted else None
        self._release(data.req_id)
        request = self.live[data.req_id] = Request(
            id=data.req_id,
            params=data.sampling_params,
            prompt_len=len(scheduler.prompt_of(data)),
            tokens=tokens,
            blocks=list(map(block_table, data.block_ids)),
            computed=data.num_computed_tokens,
            media=list(data.mm_features),
        )
        if earlier is not None and 0 < request.computed < earlier.computed + earlier.scheduled:
            for keeper in self.keepers:
                keeper.rewind(request)

    def _resume(self, request: Request, all_tokens: list[int] | None) -> None:
        self._release(request.id)
        if all_tokens:
            request.tokens[request.prompt_len :] = all_tokens[request.prompt_len :]
        request.blocks = [block_table() for _ in request.blocks]
        request.media = list(self._arrivals[request.id].mm_features)

    def _update_media(self, step: SchedulerOutput) -> None:
        for id_, updates in (multimodal.input_updates(step) or {}).items():
            media = self.live[id_].media
            for number, data in updates.items():
                media[number] = replace(media[number], data=data)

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
