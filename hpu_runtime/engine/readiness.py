"""The engine's end of `/health_generate`, for vLLM before 0.35."""

from __future__ import annotations

from typing import TYPE_CHECKING

from vllm import envs

if TYPE_CHECKING:
    from vllm.v1.engine.core import EngineCoreProc


def can_generate(self: EngineCoreProc) -> bool:
    """Added to the engine. A busy one shows by its steps that its workers answer."""
    if self.is_sleeping():
        return False
    if not self.has_work():
        patience = envs.VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS
        self.model_executor.collective_rpc("probe_forward", timeout=patience)
    return True
