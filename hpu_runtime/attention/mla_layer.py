"""Connects vLLM's `MLAAttention` layer to `mla.HPUMLAImpl`."""

from collections.abc import Callable
from typing import Any

import torch
from vllm.forward_context import get_forward_context

from hpu_runtime.attention.layer import cache_of


def forward_without_name(
    original: Callable[..., torch.Tensor],
    self: Any,
    q: torch.Tensor,
    kv_c_normed: torch.Tensor,
    k_pe: torch.Tensor,
    output_shape: torch.Size | None = None,
    *args: Any,
    **kwargs: Any,
) -> torch.Tensor:
    """Wraps `MLAAttention.forward`, for the reason that `layer.forward_without_name` gives."""
    if not self.use_direct_call:
        return original(self, q, kv_c_normed, k_pe, output_shape, *args, **kwargs)
    metadata = get_forward_context().attn_metadata
    result = self.forward_impl(
        q, kv_c_normed, k_pe, cache_of(self), metadata, None, None, None, *args, **kwargs
    )
    return result if output_shape is None else result.reshape(output_shape)


def forward_impl(
    self: Any,
    q: torch.Tensor,
    k_c_normed: torch.Tensor,
    k_pe: torch.Tensor,
    kv_cache: torch.Tensor,
    attn_metadata: Any,
    output: torch.Tensor | None = None,
    output_scale: torch.Tensor | None = None,
    output_block_scale: torch.Tensor | None = None,
    *args: Any,
    **kwargs: Any,
) -> torch.Tensor:
    """Replaces `MLAAttention.forward_impl`, where the direct path and the opaque op meet."""
    if any(value is not None for value in (*args, *kwargs.values())):
        raise NotImplementedError("MLA on HPU takes no prepared queries and quantizes no output.")
    return self.impl.forward(
        self, q, k_c_normed, k_pe, kv_cache, attn_metadata, output, output_scale, output_block_scale
    )
