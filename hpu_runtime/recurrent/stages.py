"""Gives each stage of a hybrid model's pipeline the same block size.

vLLM raises it until a block holds a state, but only in a worker that has a layer of attention.
This loads while vLLM is half imported.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from vllm.config import VllmConfig


def attention_backend_of_any_stage(
    original: Callable[..., type | None], cls: type, vllm_config: VllmConfig
) -> type | None:
    """Wraps `_find_non_ssm_backend`, which looks only at this process's layers."""
    from hpu_runtime.attention.backend import HPUBackend

    found = original(cls, vllm_config)
    has_layers = bool(vllm_config.compilation_config.static_forward_context)
    return found or (HPUBackend if has_layers and vllm_config.model_config.is_hybrid else None)
