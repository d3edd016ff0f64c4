"""Differences of the releases before 0.20. The manifest has the range of each."""

from typing import Any

from hpu_runtime.platform import refusals
from hpu_runtime.platform.config import BLOCK_SIZE


def compilation_times(seconds: float) -> float:
    return seconds


def bind_cache(layer: Any, cache: Any) -> None:
    layer.kv_cache = [cache]


def cache_of(layer: Any) -> Any:
    return layer.kv_cache[0]


def choose_block_size(cache_config: Any) -> None:
    if cache_config.block_size is None:
        cache_config.block_size = BLOCK_SIZE


def weights_offloaded(config: Any) -> bool:
    return bool(config.cache_config.cpu_offload_gb)


def validate_request(cls: type, prompt: Any, params: Any, processed_inputs: Any) -> None:
    refusals.validate_request(cls, processed_inputs, params)
