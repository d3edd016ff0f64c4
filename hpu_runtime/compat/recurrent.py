"""What differs for recurrent layers. This loads while vLLM is half imported."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from vllm.config import CacheConfig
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
