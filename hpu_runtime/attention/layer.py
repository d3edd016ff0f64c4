"""Fits vLLM's `Attention` layer to our implementation, and to compiled graphs."""

import copy
import inspect
from collections.abc import Callable

import torch
from vllm.config import get_current_vllm_config
from vllm.model_executor.layers.attention.attention import Attention

from hpu_runtime.attention.dense import HPUAttentionImpl
from hpu_runtime.attention.metadata import Current
from hpu_runtime.attention.packing import SideBySide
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


def with_any_widths(
    original: Callable[..., None], self: Attention, *args: object, **kwargs: object
) -> None:
    """Wraps `Attention.__init__`, which tells no implementation how wide the values are."""
    original(self, *args, **kwargs)
    if self.head_size_v != self.head_size and isinstance(self.impl, HPUAttentionImpl):
        widths = self.head_size, self.head_size_v
        self.impl.packing = SideBySide(self.num_kv_heads, widths, self.impl.format.dtype)


def with_cache_options(original: Callable[..., None], *args: object, **kwargs: object) -> None:
    """Wraps `Attention.__init__`, and gives the engine's options to a decoder that got none."""
    call = inspect.signature(original).bind(*args, **kwargs)
    given = call.arguments
    if given.get("cache_config") is None and given.get("attn_type", "decoder") == "decoder":
        given["cache_config"] = copy.copy(get_current_vllm_config().cache_config)
        # Such a model gives each layer its own window, or none.
        given["cache_config"].sliding_window = None
    original(*call.args, **call.kwargs)
