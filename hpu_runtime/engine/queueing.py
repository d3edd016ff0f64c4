"""Keeps a request that waits for blocks from standing in front of those that hold them."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from vllm.v1.core.sched.request_queue import SchedulingPolicy

if TYPE_CHECKING:
    from vllm.v1.core.sched.output import SchedulerOutput
    from vllm.v1.core.sched.scheduler import Scheduler
    from vllm.v1.request import Request


def holders_first(
    original: Callable[..., SchedulerOutput], self: Scheduler, *args: object, **kwargs: object
) -> SchedulerOutput:
    """Wraps `Scheduler.schedule`, which has a queue for holders and stops at one that does not fit.

    A request stays in that queue when a failed load, or a reset, has taken its blocks away.
    """
    if not self.running:
        emptied = [each for each in self.kv_holding_waiting if not self._holds_kv_blocks(each)]
        self.kv_holding_waiting.remove_requests(emptied)
        for request in reversed(emptied):
            self.waiting.prepend_request(request)
    return original(self, *args, **kwargs)


def holders_first_before_0_31(
    original: Callable[..., SchedulerOutput], self: Scheduler, *args: object, **kwargs: object
) -> SchedulerOutput:
    """Wraps `Scheduler.schedule`, which stops at the first waiting request that does not fit.

    A session between turns holds blocks while it waits, and so does a request whose blocks a
    connector has loaded. If nothing is running, only their progress can make room.
    """
    if self.running:
        return original(self, *args, **kwargs)
    waiting, blocks = (*self.skipped_waiting, *self.waiting), self.kv_cache_manager
    holders = [each for each in waiting if any(blocks.get_block_ids(each.request_id))]
    if not holders:
        return original(self, *args, **kwargs)
    self.waiting.remove_requests(holders)
    self.skipped_waiting.remove_requests(holders)
    if self.policy == SchedulingPolicy.PRIORITY:  # It would sort the holders in among these.
        while self.skipped_waiting:
            self.waiting.add_request(self.skipped_waiting.pop_request())
    for request in reversed(holders):
        self.skipped_waiting.prepend_request(request)
    # Only this policy drains `skipped_waiting` first. Each queue still keeps its own order.
    policy, self.policy = self.policy, SchedulingPolicy.FCFS
    try:
        return original(self, *args, **kwargs)
    finally:
        self.policy = policy


def reserve_only_for_holders(
    original: Callable[..., None], self: Scheduler, request: Request
) -> None:
    """Wraps `_reserve_parked`. A request that starts anew would wait for its own reservation."""
    if any(self.kv_cache_manager.get_block_ids(request.request_id)):
        original(self, request)
    else:
        self._unreserve_parked(request)


def reserve_only_for_holders_before_0_34(
    original: Callable[..., None], self: Scheduler, request: Request
) -> None:
    """Wraps `_update_waiting_for_remote_kv`, which frees the blocks of a load that has failed."""
    original(self, request)
    if not any(self.kv_cache_manager.get_block_ids(request.request_id)):
        self._inflight_prefills.discard(request)
