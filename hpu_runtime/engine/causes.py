"""Gives the error that ends an engine the cause that its worker left."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING

from hpu_runtime import last_words

if TYPE_CHECKING:
    from vllm.v1.core.sched.output import SchedulerOutput
    from vllm.v1.engine.core import EngineCore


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
