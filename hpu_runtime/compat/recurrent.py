"""What differs for recurrent layers. This loads while vLLM is half imported."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from vllm.config import CacheConfig, VllmConfig
    from vllm.model_executor.layers.mamba.gdn.qwen_gdn_linear_attn import QwenGatedDeltaNetAttention
    from vllm.model_executor.layers.mamba.mamba_mixer2 import MambaMixer2


def largest_beta(layer: QwenGatedDeltaNetAttention) -> float:
    return layer.beta_scale


def largest_beta_before_scaling(layer: QwenGatedDeltaNetAttention) -> float:
    return 1.0


def projection_is_split(mixer: MambaMixer2) -> bool:
    """Whether the checkpoint stores the parts of `in_proj` in different formats."""
    return len(mixer.in_proj_groups) > 1


def keep_states_by_step(cache: CacheConfig) -> None:
    """With prefix caching, make vLLM cache only a state that ends a step. It now always does."""


def keep_states_by_step_with_modes(cache: CacheConfig) -> None:
    if cache.mamba_cache_mode == "all":
        cache.mamba_cache_mode = "align"


def attention_backend_of_any_stage(
    original: Callable[..., type | None], cls: type, vllm_config: VllmConfig
) -> type | None:
    """Wraps `_find_non_ssm_backend`. Where it finds none, vLLM does not fit a block to a state."""
    from hpu_runtime.attention.backend import HPUBackend

    found = original(cls, vllm_config)
    has_layers = bool(vllm_config.compilation_config.static_forward_context)
    return found or (HPUBackend if has_layers and vllm_config.model_config.is_hybrid else None)
