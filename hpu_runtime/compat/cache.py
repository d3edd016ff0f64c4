"""How layers describe their KV cache to the engine, and how they hold it."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import torch
from vllm.config import VllmConfig, get_layers_from_vllm_config
from vllm.model_executor.layers.attention_layer_base import AttentionLayerBase

if TYPE_CHECKING:
    from vllm.v1.kv_cache_interface import KVCacheLayerConfig, KVCacheSpec
    from vllm.v1.worker.worker_base import WorkerBase

#: One layer's storage: a tensor, or one for keys and one for values.
Cache = torch.Tensor | tuple[torch.Tensor, ...]


def layer_configs(self: WorkerBase) -> dict[str, KVCacheLayerConfig]:
    """Stands in for `WorkerBase.get_kv_cache_layer_configs`, which only raises."""
    from vllm.v1.worker.gpu.attn_utils import get_kv_cache_layer_configs

    return get_kv_cache_layer_configs(self.vllm_config)


def layer_specs_before_0_35(self: WorkerBase) -> dict[str, KVCacheSpec]:
    """Stands in for `WorkerBase.get_kv_cache_spec`, which only raises."""
    config: VllmConfig = self.vllm_config
    # A layer with a sliding window may ask for smaller blocks, but all share one block table.
    block_size = config.cache_config.block_size
    return {
        name: replace(layer.get_kv_cache_spec(config), block_size=block_size)
        for name, layer in get_layers_from_vllm_config(config, AttentionLayerBase).items()
    }


def bind_cache(layer: AttentionLayerBase, cache: Cache) -> None:
    layer.kv_cache = cache


def bind_cache_before_0_19(layer: AttentionLayerBase, cache: Cache) -> None:
    layer.kv_cache = [cache]


def cache_of(layer: AttentionLayerBase) -> Cache:
    return layer.kv_cache


def cache_of_before_0_19(layer: AttentionLayerBase) -> Cache:
    return layer.kv_cache[0]
