"""Gives vLLM before 0.35 the route `/health_generate`, which fails while the engine is stalled.

`/health` only says that no process has ended. This check needs an answer from the engine's loop,
which gives one between two steps.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING

from fastapi import FastAPI, Query, Response
from fastapi.responses import JSONResponse

if TYPE_CHECKING:
    from vllm.v1.engine.async_llm import AsyncLLM


class _Probe:
    """Callers share one open question, so that none pile up in front of a stalled engine."""

    def __init__(self) -> None:
        self._question: asyncio.Task[str | None] | None = None

    async def fault(self, engine: AsyncLLM, seconds: float) -> str | None:
        if engine.errored:
            return "engine_dead"
        if self._question is None or self._question.done():
            self._question = asyncio.create_task(self._ask(engine))
        question = self._question
        await asyncio.wait([question], timeout=seconds)
        return question.result() if question.done() else "probe_timeout"

    @staticmethod
    async def _ask(engine: AsyncLLM) -> str | None:
        try:
            # With data parallelism, this waits for every rank that the server feeds.
            is_awake = await engine.engine_core.call_utility_async("can_generate")
        except Exception:  # The engine has logged it.
            return "probe_failed"
        return None if is_awake else "sleeping"


def add_route(original: Callable[[FastAPI], None], app: FastAPI) -> None:
    """Wraps the function that adds `/health`. The parameter and the reasons are those of 0.35."""
    original(app)
    probe = _Probe()

    @app.get("/health_generate", response_class=Response)
    async def health_generate(timeout_s: float = Query(20.0, gt=0)) -> Response:
        engine = app.state.engine_client  # A server that only renders prompts has none.
        if engine is not None and (reason := await probe.fault(engine, timeout_s)):
            return JSONResponse({"status": "not_ready", "reason": reason}, status_code=503)
        return Response()
