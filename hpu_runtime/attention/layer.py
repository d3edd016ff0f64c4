"""How vLLM's attention layers hold their caches, and reach them inside a compiled graph."""

from collections.abc import Callable
from typing import Any

import torch
from vllm.forward_context import get_forward_context


def bind_cache(layer: Any, cache: Any) -> None:
    layer.kv_cache = cache


def cache_of(layer: Any) -> Any:
    return layer.kv_cache


def forward_without_name(
    original: Callable[..., torch.Tensor],
    self: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    output_shape: torch.Size | None = None,
    *args: Any,
    **kwargs: Any,
) -> torch.Tensor:
    """Wraps `Attention.forward`, so that all layers of one kind share their compiled graphs.

    Upstream finds the layer again by its name. Dynamo guards on that string, and so would compile
    every layer anew for every bucket.
    """
    if not (torch.compiler.is_compiling() and self.use_direct_call) or args or kwargs:
        return original(self, query, key, value, output_shape, *args, **kwargs)
    metadata = get_forward_context().attn_metadata
    result = self.impl.forward(self, query, key, value, cache_of(self), metadata)
    return result if output_shape is None else result.view(-1, output_shape[-1])
