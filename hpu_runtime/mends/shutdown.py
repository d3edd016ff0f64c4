"""Makes a server under load end promptly, and without a traceback for what is no fault."""

import logging
from collections.abc import Callable
from contextlib import suppress

from vllm.v1.engine import async_llm
from vllm.v1.engine.async_llm import AsyncLLM
from vllm.v1.engine.exceptions import EngineDeadError


def fail_open_requests(
    original: Callable[..., None], self: AsyncLLM, *args: object, **kwargs: object
) -> None:
    """Wraps `AsyncLLM.shutdown`, which may cancel the output handler before it has told anyone."""
    original(self, *args, **kwargs)
    handler = vars(self).get("output_handler")  # An engine that failed to start has none.
    if handler is None:
        return
    error = EngineDeadError(suppress_context=True)
    with suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
        handler.get_loop().call_soon_threadsafe(self.output_processor.propagate_error, error)


def expect_engine_to_end(
    original: Callable[..., None], self: AsyncLLM, *args: object, **kwargs: object
) -> None:
    """Wraps `AsyncLLM.shutdown`. The output handler may log the engine's end as a failure."""
    handler = vars(self).get("output_handler")
    if handler is not None and not handler.done():

        def unexpected(record: logging.LogRecord) -> bool:
            return not (record.exc_info and isinstance(record.exc_info[1], EngineDeadError))

        async_llm.logger.addFilter(unexpected)
        handler.add_done_callback(lambda _: async_llm.logger.removeFilter(unexpected))
    original(self, *args, **kwargs)
