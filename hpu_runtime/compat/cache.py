"""How layers describe their KV cache to the engine, and how they hold it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import torch
from vllm.config import VllmConfig, get_layers_from_vllm_config
from vllm.model_executor.layers.attention_layer_base import AttentionLayerBase

if TYPE_CHECKING:
    from vllm.v1.core.sched.output import SchedulerOutput
    from vllm.v1.kv_cache_interface import (
        KVCacheGroup,
        KVCacheGroupSpec,
        KVCacheLayerConfig,
        KVCacheSpec,
    )
    from vllm.v1.worker.worker_base import WorkerBase

#: One layer's storage.
Cache = torch.Tensor


def layer_configs(self: WorkerBase) -> dict[str, KVCacheLayerConfig]:
    """Stands in for `WorkerBase.get_kv_cache_layer_configs`, which only raises."""
    from vllm.v1.worker.gpu.attn_utils import get_kv_cache_layer_configs

    return get_kv_cache_layer_configs(self.vllm_config)


def layer_specs_before_0_35(self: WorkerBase) -> dict[str, KVCacheSpec]:
    """Stands in for `WorkerBase.get_kv_cache_spec`, which only raises."""
    from vllm.v1.kv_cache_interface import SlidingWindowSpec

    config: VllmConfig = self.vllm_config
    specs = {}
    for name, layer in get_layers_from_vllm_config(config, AttentionLayerBase).items():
        if vars(layer).get("kv_sharing_target_layer_name"):  # Only some kinds of layer have it.
            continue
        spec = layer.get_kv_cache_spec(config)
        # It asks for the smallest blocks possible, unless it has to fit a given page.
        if isinstance(spec, SlidingWindowSpec) and not vars(spec).get("page_size_padded"):
            spec = replace(spec, block_size=config.cache_config.block_size)
        if spec is not None:  # An encoder's layers have no cache.
            specs[name] = spec
    return specs


def page_tokens(group: KVCacheGroup) -> int:
    """The tokens that an entry of the group's block table stands for."""
    return group.block_size


def page_tokens_before_0_35(group: KVCacheGroupSpec) -> int:
    return group.kv_cache_spec.block_size


def page_copies(step: SchedulerOutput) -> Sequence[tuple[int, int]] | None:
    """The pages that a request must get a copy of before it writes, each as source and target."""
    return step.kv_cache_block_copies


def bind_cache(layer: AttentionLayerBase, cache: Cache) -> None:
    layer.kv_cache = cache


def bind_cache_before_0_19(layer: AttentionLayerBase, cache: Cache) -> None:
    layer.kv_cache = [cache]


def cache_of(layer: AttentionLayerBase) -> Cache:
    return layer.kv_cache


def cache_of_before_0_19(layer: AttentionLayerBase) -> Cache:
    return layer.kv_cache[0]
