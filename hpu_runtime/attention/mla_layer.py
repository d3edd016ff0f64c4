"""Connects vLLM's `MLAAttention` layer to `mla.HPUMLAImpl`."""

from collections.abc import Callable

import torch
from vllm.model_executor.layers.attention.mla_attention import MLAAttention

from hpu_runtime.attention.metadata import Current, Metadata
from hpu_runtime.compat import cache


def forward_without_name(
    original: Callable[..., torch.Tensor],
    self: MLAAttention,
    q: torch.Tensor,
    kv_c_normed: torch.Tensor,
    k_pe: torch.Tensor,
    output_shape: torch.Size | None = None,
    *args: object,
    **kwargs: object,
) -> torch.Tensor:
    """Wraps `MLAAttention.forward`, for the reason that `layer.forward_without_name` gives."""
    if not self.use_direct_call:
        return original(self, q, kv_c_normed, k_pe, output_shape, *args, **kwargs)
    current: Current = self.current_pass
    result = self.forward_impl(
        q,
        kv_c_normed,
        k_pe,
        cache.cache_of(self),
        current.metadata,
        None,
        None,
        None,
        *args,
        **kwargs,
    )
    return result if output_shape is None else result.reshape(output_shape)


def forward_impl(
    self: MLAAttention,
    q: torch.Tensor,
    k_c_normed: torch.Tensor,
    k_pe: torch.Tensor,
    kv_cache: torch.Tensor,
    attn_metadata: Metadata,
    output: torch.Tensor | None = None,
    output_scale: torch.Tensor | None = None,
    output_block_scale: torch.Tensor | None = None,
    *args: object,
    **kwargs: object,
) -> torch.Tensor:
    """Replaces `MLAAttention.forward_impl`, where the direct path and the opaque op meet."""
    if any(value is not None for value in (*args, *kwargs.values())):
        raise NotImplementedError("MLA on HPU takes no prepared queries and quantizes no output.")
    return self.impl.forward(
        self, q, k_c_normed, k_pe, kv_cache, attn_metadata, output, output_scale, output_block_scale
    )


def store_absorbed_weights(
    original: Callable[..., None], self: MLAAttention, *args: object, **kwargs: object
) -> None:
    """Wraps `process_weights_after_loading`, which leaves them as views of one transposed weight.

    A card would gather such a view anew on every call.
    """
    original(self, *args, **kwargs)
    self.W_UK_T.data = self.W_UK_T.data.contiguous()
    self.W_UV.data = self.W_UV.data.contiguous()
