"""Keeps a request that waits for blocks from standing in front of those that hold them."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from vllm.v1.core.sched.output import SchedulerOutput
    from vllm.v1.core.sched.scheduler import Scheduler


def holders_first_before_0_31(
    original: Callable[..., SchedulerOutput], self: Scheduler, *args: object, **kwargs: object
) -> SchedulerOutput:
    """Wraps `Scheduler.schedule`, which stops at the first waiting request that does not fit.

    A session between turns holds blocks while it waits, and so does a request whose blocks a
    connector has loaded. If nothing is running, only their progress can make room.
    """
    if not self.running:
        waiting, blocks = (*self.skipped_waiting, *self.waiting), self.kv_cache_manager
        if holders := [each for each in waiting if any(blocks.get_block_ids(each.request_id))]:
            self.waiting.remove_requests(holders)
            self.skipped_waiting.remove_requests(holders)
            for request in reversed(holders):
                self.skipped_waiting.prepend_request(request)
    return original(self, *args, **kwargs)
