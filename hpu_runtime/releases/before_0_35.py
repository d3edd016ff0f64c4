"""Before 0.35, a layer described its KV cache with a spec."""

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
