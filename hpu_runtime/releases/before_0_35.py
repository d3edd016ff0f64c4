"""Before 0.35, a layer described its KV cache with a spec, and the memory share was always set."""

from typing import Any


def get_kv_cache_spec(self: Any) -> dict[str, Any]:
    return {
        layer.layer_name: layer.get_kv_cache_spec(self.vllm_config)
        for model in self.runner.models
        for layer in model.attention
    }


def allowed_share(config: Any) -> float:
    return config.cache_config.gpu_memory_utilization
