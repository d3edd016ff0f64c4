"""Ends one request with an error."""

from __future__ import annotations

from typing import TYPE_CHECKING

from vllm.v1.engine import FinishReason
from vllm.v1.request import RequestStatus

from hpu_runtime.compat import outputs

if TYPE_CHECKING:
    from vllm.v1.core.sched.scheduler import Scheduler
    from vllm.v1.engine import EngineCoreOutput


def fail_request(scheduler: Scheduler, output: EngineCoreOutput) -> None:
    """Turn a step's output for a request into an error, and end the request."""
    output.finish_reason = FinishReason.ERROR
    outputs.drop_tokens(output)
    scheduler.finish_requests(output.request_id, RequestStatus.FINISHED_ERROR)
