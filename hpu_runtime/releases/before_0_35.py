"""Before 0.35, a layer described its KV cache with a spec, and the memory share was always set."""

from dataclasses import replace
from typing import Any


def get_kv_cache_spec(self: Any) -> dict[str, Any]:
    config = self.vllm_config
    # A layer with a sliding window may ask for smaller blocks, but all share one block table.
    block_size = config.cache_config.block_size
    return {
        layer.layer_name: replace(layer.get_kv_cache_spec(config), block_size=block_size)
        for model in self.runner.models
        for layer in model.attention
    }


def allowed_share(config: Any) -> float:
    return config.cache_config.gpu_memory_utilization


def host_chunks(spec: Any) -> int:
    return spec.num_blocks
