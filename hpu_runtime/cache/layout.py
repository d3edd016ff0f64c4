"""Sorts a worker's layers into cache groups, as the engine does."""

from vllm.config import VllmConfig, get_layers_from_vllm_config
from vllm.model_executor.layers.attention_layer_base import AttentionLayerBase
from vllm.v1.kv_cache_interface import KVCacheConfig

from hpu_runtime.attention.backend import HPUBackend
from hpu_runtime.cache.group import Caches
from hpu_runtime.cache.paged import PagedGroup


def group_layers(config: VllmConfig) -> Caches:
    """One group for all, since the platform does not ask vLLM for a hybrid cache."""
    layers = get_layers_from_vllm_config(config, AttentionLayerBase)
    if not layers:
        raise ValueError("hpu-patches does not support models without attention layers.")
    # vLLM's Transformers backend loads models that the configuration does not give away.
    for name, layer in layers.items():
        if not issubclass(layer.get_attn_backend(), HPUBackend):
            raise ValueError(
                f"hpu-patches does not support the state that {name}, a {type(layer).__name__}, "
                "keeps: only attention caches."
            )
    block_size, dtype = config.cache_config.block_size, config.model_config.dtype
    return Caches([PagedGroup(layers, 0, block_size, dtype)])


def check_layout(caches: Caches, layout: KVCacheConfig) -> None:
    """The engine's groups must be ours, or a request's block tables would be misread."""
    if len(layout.kv_cache_groups) != len(caches.groups):
        raise ValueError("On HPU, all of a model's layers must share one kind of KV cache.")
