"""Refuses requests from a deep sleep until the weights have been loaded again.

Asking the engine costs a call, so a front end asks only after it has sent the engine to sleep. A
request that gets past it meets weights that are NaN, and fails.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar
from weakref import WeakSet

from hpu_runtime.platform.requests import RequestRefused

if TYPE_CHECKING:
    from vllm.v1.engine.async_llm import AsyncLLM
    from vllm.v1.engine.llm_engine import LLMEngine

T = TypeVar("T")

_QUESTION = "has_incomplete_weight_update"
_in_doubt: WeakSet[LLMEngine | AsyncLLM] = WeakSet()


def sleep(
    original: Callable[..., T], self: LLMEngine, level: int = 1, *args: object, **kwargs: object
) -> T:
    """Wraps `LLMEngine.sleep`."""
    if level > 1:
        _in_doubt.add(self)
    return original(self, level, *args, **kwargs)


async def sleep_async(
    original: Callable[..., Awaitable[T]],
    self: AsyncLLM,
    level: int = 1,
    *args: object,
    **kwargs: object,
) -> T:
    """Wraps `AsyncLLM.sleep`."""
    result = await original(self, level, *args, **kwargs)
    if level > 1:  # Only now, since a request that came meanwhile would have ended the doubt.
        _in_doubt.add(self)
    return result


def add_request(original: Callable[..., T], self: LLMEngine, *args: object, **kwargs: object) -> T:
    """Wraps `LLMEngine.add_request`."""
    if self in _in_doubt:
        _settle(self, self.collective_rpc(_QUESTION))
    return original(self, *args, **kwargs)


async def add_request_async(
    original: Callable[..., Awaitable[T]], self: AsyncLLM, *args: object, **kwargs: object
) -> T:
    """Wraps `AsyncLLM.add_request`."""
    if self in _in_doubt:
        _settle(self, await self.collective_rpc(_QUESTION))
    return await original(self, *args, **kwargs)


def _settle(engine: LLMEngine | AsyncLLM, lost: list[bool]) -> None:
    if any(lost):
        raise RequestRefused(
            "hpu-patches has no weights to serve since sleep(2). Call wake_up, and then "
            'collective_rpc("reload_weights").'
        )
    _in_doubt.discard(engine)
