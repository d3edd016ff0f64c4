"""Keeps a token that overflowed from harming what does not depend on it.

Attention hides a key by giving it a weight of zero, and zero times NaN is NaN. So one such token
would reach the earlier tokens of its prompt, which the prefix cache shares with other requests,
and whoever gets its block next. Here values are always finite, and only a key shows that its token
is *spoiled*. A key can be hidden exactly, and a query that does see it still gets NaN.
"""

import torch

from hpu_runtime.attention.metadata import NEVER, Metadata, PrefillMetadata

# The product of two such numbers, summed over any head, still fits in fp32.
_LARGEST_KEY = 2.0**56


def finite(x: torch.Tensor) -> torch.Tensor:
    """`x.nan_to_num()`, for which a card has no kernel in float16."""
    if x.dtype != torch.float16:
        return x.nan_to_num()
    largest = torch.finfo(x.dtype).max
    return x.float().nan_to_num(0, largest, -largest).to(x.dtype)


def seal(
    key: torch.Tensor, value: torch.Tensor, metadata: Metadata
) -> tuple[torch.Tensor, torch.Tensor]:
    """`value` made finite, and `key` with NaN where it was not."""
    cleaned = finite(value)
    sound = cleaned == value
    if key.shape[-1] != value.shape[-1]:
        sound = sound.all(-1, keepdim=True)
    return torch.where(sound, key, metadata.nan.to(key.dtype)), cleaned


def defuse(key: torch.Tensor, metadata: PrefillMetadata) -> tuple[torch.Tensor, torch.Tensor]:
    """Keys that an additive mask can hide, and which queries come at or after a spoiled one.

    `key` is `[batch, heads, keys, width]`, and the second result is `[batch, 1, query, 1]`.
    """
    limit = min(torch.finfo(key.dtype).max, _LARGEST_KEY)
    sound = (key.abs() <= limit).all(-1, keepdim=True).all(1, keepdim=True)
    positions = metadata.key_positions
    first_spoiled = positions.maximum(sound.int() * NEVER).amin(2, keepdim=True)
    harmless = key.masked_fill(~sound | (positions == NEVER), 0)
    return harmless, metadata.last_seen >= first_spoiled
