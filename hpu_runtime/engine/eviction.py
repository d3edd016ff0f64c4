"""Takes the blocks of waiting sessions when nothing can run without them.

vLLM preempts only running requests, but a session keeps its blocks between turns. Sessions whose
next turns do not fit would wait for each other for good, and so would every request behind them.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from vllm.v1.request import RequestStatus

from hpu_runtime.engine.resets import restart_waiting

if TYPE_CHECKING:
    from vllm.v1.core.kv_cache_manager import KVCacheBlocks, KVCacheManager
    from vllm.v1.core.sched.output import SchedulerOutput
    from vllm.v1.core.sched.scheduler import Scheduler
    from vllm.v1.request import Request

_BETWEEN_TURNS = RequestStatus.WAITING_FOR_STREAMING_REQ
# The request that did not fit in the step that is being scheduled.
_left_out: WeakKeyDictionary[KVCacheManager, Request] = WeakKeyDictionary()


def note_who_does_not_fit(
    original: Callable[..., KVCacheBlocks | None],
    self: KVCacheManager,
    request: Request,
    *args: object,
    **kwargs: object,
) -> KVCacheBlocks | None:
    """Wraps `allocate_slots`. A step can be empty for other causes, which no eviction mends."""
    blocks = original(self, request, *args, **kwargs)
    if blocks is None:
        _left_out[self] = request
    return blocks


def make_room(
    original: Callable[..., SchedulerOutput], self: Scheduler, *args: object, **kwargs: object
) -> SchedulerOutput:
    """Wraps `Scheduler.schedule`. Each step in which nothing fits evicts one more session."""
    step = original(self, *args, **kwargs)
    left_out = _left_out.pop(self.kv_cache_manager, None)
    if left_out is not None and not self.running:
        others = (each for each in self.requests.values() if each is not left_out)
        if sessions := list(filter(_can_be_evicted, others)):
            restart_waiting(self, max(sessions, key=_how_well_it_can_wait))
    return step


def _can_be_evicted(request: Request) -> bool:
    return (
        request.resumable
        and request.status in (RequestStatus.WAITING, RequestStatus.PREEMPTED, _BETWEEN_TURNS)
        and request.num_computed_tokens > 0
        and not request.num_in_flight_tokens
    )


def _how_well_it_can_wait(session: Request) -> tuple[bool, int, float]:
    """One without a turn to answer goes first. The rest is vLLM's order of preemption."""
    return session.status == _BETWEEN_TURNS, session.priority, session.arrival_time
