"""How the scheduler lets go of a request: its steps in flight, its queue and its reserved room."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

if TYPE_CHECKING:
    from vllm.v1.core.sched.output import SchedulerOutput
    from vllm.v1.core.sched.scheduler import Scheduler
    from vllm.v1.outputs import ModelRunnerOutput
    from vllm.v1.request import Request

# On 0.26, for each request, how many of its scheduled tokens are in steps that no longer count.
_stale: WeakKeyDictionary[Request, int] = WeakKeyDictionary()


def drop_in_flight(scheduler: Scheduler) -> None:
    """After every request has been preempted."""
    for request in scheduler.requests.values():
        request.drop_stale_output = True


def drop_in_flight_before_0_34(scheduler: Scheduler) -> None:
    for request in scheduler.requests.values():
        request.drop_stale_output = True
    scheduler.prev_step_scheduled_req_ids.clear()  # Then the worker is sent their tokens again.


def drop_in_flight_in_0_26(scheduler: Scheduler) -> None:
    for request in scheduler.requests.values():
        _stale[request], request.num_output_placeholders = request.num_in_flight_tokens, 0
    scheduler.prev_step_scheduled_req_ids.clear()


def update_without_stale_in_0_26(
    original: Callable[..., object],
    self: Scheduler,
    scheduler_output: SchedulerOutput,
    model_runner_output: ModelRunnerOutput,
) -> object:
    """Wraps `Scheduler.update_from_output`."""
    if not _stale:
        return original(self, scheduler_output, model_runner_output)
    counts = dict(scheduler_output.num_scheduled_tokens)
    for request, stale in list(_stale.items()):
        if not stale or request.is_finished():
            del _stale[request]
        elif self.requests.get(request.request_id) is request:
            dropped = counts.pop(request.request_id, 0)
            _stale[request] -= dropped
            request.num_in_flight_tokens -= dropped
    step = replace(scheduler_output, num_scheduled_tokens=counts)
    return original(self, step, model_runner_output)


def dequeue(scheduler: Scheduler, request: Request) -> None:
    """Take a request out of whichever queue it waits in."""
    scheduler.waiting.remove_requests([request])
    scheduler.kv_holding_waiting.remove_requests([request])
    scheduler.deferred_waiting.discard(request)


def dequeue_before_0_31(scheduler: Scheduler, request: Request) -> None:
    scheduler.waiting.remove_requests([request])
    scheduler.skipped_waiting.remove_requests([request])


def unreserve(scheduler: Scheduler, request: Request) -> None:
    """Give up the room that is kept for the rest of a request whose blocks a connector loaded."""
    scheduler._unreserve_parked(request)


def unreserve_before_0_34(scheduler: Scheduler, request: Request) -> None:
    scheduler._inflight_prefills.discard(request)
