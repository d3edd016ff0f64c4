"""Ends one request, or the whole engine, with an error."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING

from vllm.v1.engine import FinishReason
from vllm.v1.request import RequestStatus

from hpu_runtime import last_words
from hpu_runtime.compat import outputs

if TYPE_CHECKING:
    from vllm.v1.core.sched.output import SchedulerOutput
    from vllm.v1.core.sched.scheduler import Scheduler
    from vllm.v1.engine import EngineCoreOutput
    from vllm.v1.engine.core import EngineCore


def fail_request(scheduler: Scheduler, output: EngineCoreOutput) -> None:
    """Turn a step's output for a request into an error, and end the request."""
    output.finish_reason = FinishReason.ERROR
    outputs.drop_tokens(output)
    scheduler.finish_requests(output.request_id, RequestStatus.FINISHED_ERROR)


def with_cause(
    original: Callable[..., AbstractContextManager[None]],
    self: EngineCore,
    scheduler_output: SchedulerOutput,
) -> AbstractContextManager[None]:
    """Wraps `EngineCore.log_error_detail`. Of a worker's end, vLLM sees only a closed queue."""
    return _naming_cause(original(self, scheduler_output), self.vllm_config.instance_id)


@contextmanager
def _naming_cause(inner: AbstractContextManager[None], engine_id: str) -> Iterator[None]:
    try:
        with inner:
            yield
    except Exception as error:
        if cause := last_words.take(engine_id):
            raise RuntimeError(cause) from error
        raise
