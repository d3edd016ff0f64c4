"""Lets vLLM's `Attention` layer reach its cache and metadata inside a compiled graph."""

from collections.abc import Callable

import torch
from vllm.model_executor.layers.attention.attention import Attention

from hpu_runtime.attention.metadata import Current
from hpu_runtime.compat import cache


def forward_without_name(
    original: Callable[..., torch.Tensor],
    self: Attention,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    output_shape: torch.Size | None = None,
    *args: object,
    **kwargs: object,
) -> torch.Tensor:
    """Wraps `Attention.forward`, so that all layers of one kind share their compiled graphs.

    Upstream finds the layer and its metadata by the layer's name. Dynamo guards on that string,
    and so would compile every layer anew for every bucket.
    """
    if not (torch.compiler.is_compiling() and self.use_direct_call) or args or kwargs:
        return original(self, query, key, value, output_shape, *args, **kwargs)
    current: Current = self.current_pass
    result = self.impl.forward(
        self, query, key, value, cache.cache_of(self), current.metadata, None
    )
    return result if output_shape is None else result.view(-1, output_shape[-1])
