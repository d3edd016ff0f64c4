"""Makes a server whose engine has died exit with a status other than 0."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING
from weakref import WeakSet

if TYPE_CHECKING:
    from fastapi import FastAPI
    from vllm.v1.engine.async_llm import AsyncLLM

_asked_to_stop: WeakSet[AsyncLLM] = WeakSet()


def note_shutdown(
    original: Callable[..., None], self: AsyncLLM, *args: object, **kwargs: object
) -> None:
    """Wraps `AsyncLLM.shutdown`, after which an engine looks as if it had died."""
    _asked_to_stop.add(self)
    original(self, *args, **kwargs)


async def serve_http(
    original: Callable[..., Awaitable[Awaitable[None]]],
    app: FastAPI,
    *args: object,
    **kwargs: object,
) -> Awaitable[None]:
    """Wraps vLLM's function, whose caller awaits the result once it has cleaned up."""
    engine = app.state.engine_client  # An orderly end of the server deletes `app.state`.
    ending = await original(app, *args, **kwargs)
    died = engine is not None and engine.errored and engine not in _asked_to_stop
    return _then_fail(ending) if died else ending


async def _then_fail(ending: Awaitable[None]) -> None:
    await ending
    raise SystemExit("The server has stopped because its engine died. The cause is logged above.")
