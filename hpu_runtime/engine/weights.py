"""Drops every cache when the model's weights change."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vllm.v1.engine.core import EngineCore


def collective_rpc(
    original: Callable[..., list[Any]],
    self: EngineCore,
    method: str | Callable[..., Any],
    timeout: float | None = None,
    args: tuple[Any, ...] = (),
    kwargs: dict[str, Any] | None = None,
) -> list[Any]:
    """Wraps the engine's method, through which users reach the workers."""
    if method == "reload_weights":
        # If a worker raised, older releases would leave the other workers' replies unread.
        outcomes = original(self, "try_reload_weights", timeout, args, kwargs)
        fault = next((fault for _, fault in outcomes if fault), None)
        results = [result for result, _ in outcomes]
    else:
        fault, results = None, original(self, method, timeout, args, kwargs)
    # A worker extension may change them under any name.
    if any(original(self, "take_weights_changed")):
        self.scheduler.reset_prefix_cache(reset_running_requests=True, reset_connector=True)
        self.scheduler.reset_encoder_cache()
    if fault:
        raise ValueError(f"hpu-patches could not reload the weights. {fault}")
    return results
