"""The attention of two towers, on the table of angles that their encoders here hand them."""

from typing import Any

import torch

from hpu_runtime.attention.towers import Segments, attend
from hpu_runtime.ops.image_rotary import turn_pairs


def kimi(
    self: Any,
    x: torch.Tensor,
    cu_seqlens: Segments,
    rope_freqs_cis: torch.Tensor | None = None,
    max_seqlen: object = None,
    sequence_lengths: object = None,
) -> torch.Tensor:
    """Replaces `MoonViTEncoderLayer.attention_qkvpacked`."""
    assert rope_freqs_cis is not None
    packed = self.wqkv(x)[0].unsqueeze(0)
    heads = _rotated(packed, self.hidden_size_per_attention_head, rope_freqs_cis, cu_seqlens)
    return self.wo(heads[0])[0]


def pixtral_before_0_29(
    self: Any, x: torch.Tensor, mask: Segments, freqs_cis: torch.Tensor
) -> torch.Tensor:
    """Replaces Pixtral's `Attention.forward`."""
    return self.o_proj(_rotated(self.qkv_proj(x)[0], self.head_dim, freqs_cis, mask))[0]


def _rotated(
    packed: torch.Tensor, width: int, angles: torch.Tensor, segments: Segments
) -> torch.Tensor:
    """`packed` is `[1, patches, queries and keys and values]`."""
    query, key, value = packed.unflatten(2, (3, -1, width)).unbind(2)
    return attend(*turn_pairs(query, key, angles), value, segments, width**-0.5).flatten(2)
