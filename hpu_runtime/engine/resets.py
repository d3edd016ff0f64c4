"""A forced reset of the prefix cache, on which sleep and every change of weights rely."""

import time
from collections.abc import Callable

from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.request import Request, RequestStatus

from hpu_runtime.compat import steps


def reset_prefix_cache(
    original: Callable[..., bool],
    self: Scheduler,
    reset_running_requests: bool = False,
    reset_connector: bool = False,
) -> bool:
    """Wraps the scheduler's method, which fails if anything but a running request holds a block."""
    if not reset_running_requests:
        return original(self, reset_running_requests, reset_connector)
    _restart_all(self)
    blocks = self.kv_cache_manager
    if blocks.usage:  # Blocks that are in transit cannot be freed, but nobody need find them again.
        blocks.evict_blocks(set(range(blocks.block_pool.num_gpu_blocks)))
    else:
        original(self, False, False)
    return self.reset_connector_cache() if reset_connector else True


def _restart_all(scheduler: Scheduler) -> None:
    """Each request keeps the tokens that it has been given, and computes all of them again."""
    now = time.monotonic()
    while scheduler.running:  # From the last, so that they come back in their order.
        scheduler._preempt_request(scheduler.running.pop(), now)
    for request in scheduler.requests.values():
        if request.num_computed_tokens and not request.is_finished():
            restart_waiting(scheduler, request)
    steps.drop_in_flight(scheduler)


def restart_waiting(scheduler: Scheduler, request: Request) -> None:
    """It is a session between two turns, or its blocks come from a connector."""
    if request.status == RequestStatus.WAITING_FOR_REMOTE_KVS:
        # The scheduler frees the blocks of a failed load once nothing writes to them.
        scheduler.failed_recving_kv_req_ids.add(request.request_id)
    else:
        scheduler._free_request_blocks(request)
        scheduler.encoder_cache_manager.free(request)
        steps.unreserve(scheduler, request)
        scheduler.reset_preempted_req_ids.add(request.request_id)
    request.num_computed_tokens = 0
