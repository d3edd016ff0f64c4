"""Streaming input: a session is one request, whose prompt grows with each turn.

A turn ends on a sampled token, which the next turn drops. With asynchronous scheduling, a step
that takes that token in may be in flight by then.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING
from weakref import WeakSet

from vllm.logger import init_logger
from vllm.v1.request import RequestStatus

from hpu_runtime.compat import steps
from hpu_runtime.engine.failures import fail_request

if TYPE_CHECKING:
    from vllm.v1.core.sched.output import SchedulerOutput
    from vllm.v1.core.sched.scheduler import Scheduler
    from vllm.v1.engine import EngineCoreOutputs
    from vllm.v1.outputs import ModelRunnerOutput
    from vllm.v1.request import Request, StreamingUpdate

logger = init_logger("vllm.hpu")

_too_long: WeakSet[Request] = WeakSet()


def wait_for_tokens(
    original: Callable[..., SchedulerOutput], self: Scheduler, *args: object, **kwargs: object
) -> SchedulerOutput:
    """Wraps `Scheduler.schedule`. A session sits the step out while its last token is in flight."""
    for request in self.running:
        if request.resumable and self.has_mamba_layers:
            request.spec_token_ids = []  # A turn could end on one, after a state took in the next.
        if request.resumable and request.num_output_placeholders:
            # `schedule` counts this step before it compares.
            after_this_step = self.current_step + 2
            request.next_decode_eligible_step = max(
                request.next_decode_eligible_step, after_this_step
            )
    return original(self, *args, **kwargs)


def wait_for_tokens_with_states(
    original: Callable[..., SchedulerOutput], self: Scheduler, *args: object, **kwargs: object
) -> SchedulerOutput:
    """The same where vLLM can take a step back. A recurrent state cannot give a token back."""
    if self.has_mamba_layers:
        return wait_for_tokens(original, self, *args, **kwargs)
    return original(self, *args, **kwargs)


def end_turn_before_0_33(
    original: Callable[..., tuple[list[int], bool]],
    self: Scheduler,
    request: Request,
    new_token_ids: list[int],
    *args: object,
    **kwargs: object,
) -> tuple[list[int], bool]:
    """Wraps `_update_request_with_output`. Drafts after a turn's end do not count as computed."""
    sampled = len(new_token_ids)
    kept, stopped = original(self, request, new_token_ids, *args, **kwargs)
    if stopped and request.resumable:
        request.num_computed_tokens = min(request.num_computed_tokens, request.num_tokens - 1)
        if request.num_output_placeholders:
            request.num_output_placeholders -= sampled - len(kept)
        request.spec_token_ids = []
    return kept, stopped


def begin_turn_before_0_35(
    original: Callable[..., None], self: Scheduler, session: Request, update: StreamingUpdate
) -> None:
    """Wraps `_update_request_as_session`."""
    if session.num_tokens + len(update.prompt_token_ids or ()) > self.max_model_len:
        # Only a step can tell the client, so the session computes its last token once more.
        _too_long.add(session)
        update = replace(update, prompt_token_ids=[session.all_token_ids[-1]], mm_features=None)
    # Some releases keep just the computed tokens, and after a preemption there are none.
    computed, session.num_computed_tokens = session.num_computed_tokens, session.num_tokens - 1
    # Some keep the hash of the dropped token, or hash only the last of a turn's images.
    session.block_hashes.clear()
    original(self, session, update)
    session.num_computed_tokens, session.max_tokens = computed, update.max_tokens
    # Otherwise it may reach the worker as a resumed request, without the new turn's options.
    session.num_preemptions = 0


def update_before_0_35(
    original: Callable[..., dict[int, EngineCoreOutputs]],
    self: Scheduler,
    scheduler_output: SchedulerOutput,
    model_runner_output: ModelRunnerOutput,
) -> dict[int, EngineCoreOutputs]:
    """Wraps `update_from_output`, and fails the sessions that `begin_turn_before_0_35` marked."""
    doomed = {session.request_id for session in _too_long}  # This step may begin another's turn.
    by_client = original(self, scheduler_output, model_runner_output)
    if not doomed:
        return by_client
    for outputs in by_client.values():
        for output in outputs.outputs:
            if output.request_id in doomed:
                logger.error("Session %s has outgrown --max-model-len.", output.request_id)
                fail_request(self, output)
    return by_client


def queue_once_before_0_33(
    original: Callable[..., dict[int, EngineCoreOutputs]],
    self: Scheduler,
    scheduler_output: SchedulerOutput,
    model_runner_output: ModelRunnerOutput,
) -> dict[int, EngineCoreOutputs]:
    """Wraps `update_from_output`, which loses a session whose turn ends while it is preempted."""
    sessions = [
        request
        for request in map(self.requests.get, scheduler_output.num_scheduled_tokens)
        if request and request.resumable and request.status == RequestStatus.PREEMPTED
    ]
    by_client = original(self, scheduler_output, model_runner_output)
    for session in sessions:
        if session.status != RequestStatus.PREEMPTED and not session.is_finished():
            steps.dequeue(self, session)
            self._enqueue_waiting_request(session)
    return by_client
