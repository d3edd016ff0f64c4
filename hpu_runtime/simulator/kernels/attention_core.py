"""What all the fused attention ops check and compute, on `[batch, heads, seq, head_dim]`."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention

from .. import card
from .op import FLOATS, require, require_dtype, require_in_strict_mode

# A card addresses each query-by-key plane of a mask with a signed 32-bit offset.
_MASK_PLANE_BYTES = 2**31
# Twice as many have given garbage.
_MASKED_PAIRS = 2**28
_FAST_SOFTMAX_KEYS = 2**15
# Where the scores are needed, they are computed for this many queries at a time.
_QUERIES_AT_ONCE = 256


@dataclass(frozen=True)
class Visibility:
    """The arguments that say which keys each query sees."""

    mask: Tensor | None
    is_causal: bool
    valid_seq_len: Tensor | None
    padding: str
    window: tuple[int, ...]
    sink: Tensor | None = None
    """One more score for each head, which joins the softmax but has no value."""

    @property
    def has_window(self) -> bool:
        return self.window != (-1, -1)


class Attended(NamedTuple):
    """Float32 results. The last two are `[batch, heads, queries, 1]`."""

    output: Tensor
    maximum: Tensor
    inverse_sum: Tensor


def with_one_head_axis(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None
) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    """Rank 3 has no heads, and rank 5 has them as `[kv_heads, group]`."""
    rank = q.dim()
    if rank not in (3, 5) or not rank == k.dim() == v.dim():
        return q, k, v, mask

    def convert(x: Tensor) -> Tensor:
        return x.unsqueeze(1) if rank == 3 else x.flatten(1, 2)

    if mask is not None and mask.dim() == rank:
        mask = convert(mask)
    return convert(q), convert(k), convert(v), mask


def check(q: Tensor, k: Tensor, v: Tensor, seen: Visibility, softmax_mode: str) -> None:
    require(
        q.dim() == k.dim() == v.dim() == 4
        and k.shape[:3] == v.shape[:3]
        and (q.shape[0], q.shape[3]) == (k.shape[0], k.shape[3])
        and q.shape[1] % k.shape[1] == 0,
        "FusedSDPA takes [batch, heads, seq, head_dim], with K's and V's heads dividing Q's, "
        f"but got {list(q.shape)}, {list(k.shape)} and {list(v.shape)}",
    )
    require(q.dtype == k.dtype == v.dtype, "FusedSDPA's q, k and v must have one dtype")
    mode = softmax_mode.lower()
    require(mode in ("none", "fast", "fp32"), f"FusedSDPA has no softmax_mode {softmax_mode!r}")
    if mode == "fp32" and q.dtype in FLOATS:
        require_dtype("With softmax_mode 'fp32', FusedSDPA's q", q.dtype, (torch.bfloat16,))
    require_in_strict_mode(
        mode != "fast" or k.shape[2] < _FAST_SOFTMAX_KEYS,
        f"FusedSDPA's fast softmax is wrong on a card from {_FAST_SOFTMAX_KEYS} keys on, and this "
        f"call has {k.shape[2]}. Use softmax_mode 'None'.",
    )
    require_in_strict_mode(
        seen.sink is None,
        "A card's FusedSDPA accepts a sink, and disregards it. Add a key whose score is the sink "
        "and whose value is zero.",
    )
    require_in_strict_mode(
        not seen.has_window,
        "A card's FusedSDPA accepts window_size, and disregards it. Put the window in a mask.",
    )
    require_in_strict_mode(
        q.shape[2] == k.shape[2] or not seen.is_causal,
        "FusedSDPA takes is_causal only with as many queries as keys, since a card may align them "
        "otherwise than you expect. Pass a mask.",
    )
    if seen.mask is not None:
        require(
            not seen.is_causal, "FusedSDPA takes is_causal or a mask: put causality in the mask"
        )
        _check_mask(seen.mask, q, k)
    if (lengths := seen.valid_seq_len) is not None:
        require(seen.is_causal, "FusedSDPA's valid_seq_len needs is_causal=True and no mask")
        require(seen.padding in ("left", "right"), "seq_padding_type must be 'left' or 'right'")
        require(lengths.shape == q.shape[:1], "valid_seq_len must be [batch]")
        require_dtype("valid_seq_len", lengths.dtype, (torch.int32, torch.int64))
        require_in_strict_mode(lengths.dtype == torch.int32, "valid_seq_len must be torch.int32.")


def _check_mask(mask: Tensor, q: Tensor, k: Tensor) -> None:
    require_dtype("FusedSDPA's mask", mask.dtype, (*FLOATS, torch.bool))
    plane = mask.shape[-2:].numel() * mask.element_size()
    require(
        plane < _MASK_PLANE_BYTES,
        f"FusedSDPA's mask of {list(mask.shape)} takes {plane} bytes for one head. From 2 GiB on, "
        "a card silently returns NaN. Split the queries into several calls.",
    )
    require_in_strict_mode(
        q.shape[2] * k.shape[2] <= _MASKED_PAIRS,
        f"FusedSDPA got a mask over {q.shape[2]} queries and {k.shape[2]} keys. Beyond 2^28 pairs, "
        "a card may silently return garbage. Split the queries into several calls.",
    )
    expected = q.dtype if q.dtype in FLOATS else torch.bfloat16
    require_in_strict_mode(
        mask.dtype in (expected, torch.bool),
        f"FusedSDPA's mask must be {expected} or torch.bool, not {mask.dtype}.",
    )
    batch, heads, q_len, _ = q.shape
    require_in_strict_mode(
        heads == k.shape[1] or mask.shape in [(batch, n, q_len, k.shape[2]) for n in (1, heads)],
        "With fewer K heads than Q heads, FusedSDPA's mask must be "
        f"[batch, 1 or q_heads, q_len, kv_len], not {list(mask.shape)}.",
    )


def attend(q: Tensor, k: Tensor, v: Tensor, seen: Visibility, scale: float) -> Tensor:
    """The output alone, in float32, without holding the scores."""
    only_causal = seen.is_causal and not seen.has_window and _left_lengths(seen) is None
    bias = None if only_causal else _bias(seen, q.shape[2], k.shape[2])
    # torch's fast kernel needs one head size, and is slow in 16 bits on most CPUs.
    width = max(q.shape[3], v.shape[3])
    output = scaled_dot_product_attention(
        _widen(q, width),
        _widen(k, width),
        _widen(v, width),
        attn_mask=bias,
        is_causal=only_causal,
        scale=scale,
        enable_gqa=True,
    )[..., : v.shape[3]]
    if bias is None or not card.current().strict:
        return output
    # torch gives zeros for a query that sees no key. Habana promises no such thing.
    blind = bias.amax(-1, keepdim=True).isneginf()
    return output.masked_fill(blind, torch.nan) if blind.any() else output


def for_each_head(x: Tensor, q: Tensor) -> Tensor:
    """Keys or values in float32, repeated for the heads of their group."""
    return x.float().repeat_interleave(q.shape[1] // x.shape[1], 1)


def probabilities(q: Tensor, k: Tensor, seen: Visibility, scale: float) -> Tensor:
    """`[batch, heads, queries, keys]`, in float32."""
    scores, bias = q.float() @ for_each_head(k, q).mT * scale, _bias(seen, q.shape[2], k.shape[2])
    if bias is None:
        return scores.softmax(-1)
    shares, blind = (scores + bias).softmax(-1), bias.amax(-1, keepdim=True).isneginf()
    return shares if card.current().strict else shares.masked_fill(blind, 0)


def attend_with_statistics(
    q: Tensor, k: Tensor, v: Tensor, seen: Visibility, scale: float, dropout: Tensor | None = None
) -> Attended:
    """`dropout` has a factor for each probability."""
    (heads, q_len), sink = q.shape[1:3], seen.sink
    if sink is not None:
        require(sink.numel() == heads, f"sink needs a value for each of {heads} heads")
    sinks = torch.full((1,), -torch.inf, device="cpu") if sink is None else sink.float()
    sinks = sinks.reshape(1, -1, 1, 1)
    k, v = for_each_head(k, q), for_each_head(v, q)
    bias = _bias(seen, q_len, k.shape[2])
    parts = []
    for first in range(0, q_len, _QUERIES_AT_ONCE):
        rows = slice(first, first + _QUERIES_AT_ONCE)
        scores = (q[:, :, rows].float() @ k.mT).mul_(scale)
        if bias is not None:
            scores += bias.expand(*bias.shape[:-2], q_len, -1)[..., rows, :]
        maximum = torch.maximum(scores.amax(-1, keepdim=True), sinks)
        blind = maximum.isneginf()
        if not card.current().strict:
            maximum.masked_fill_(blind, torch.finfo(torch.bfloat16).min)
        weights = scores.sub_(maximum).exp_()
        total = weights.sum(-1, keepdim=True) + (sinks - maximum).exp() + blind
        if dropout is not None:
            weights *= dropout[:, :, rows]
        parts.append((weights @ v / total, maximum, 1 / total))
    return Attended(*(torch.cat(each, 2) for each in zip(*parts, strict=True)))


def _widen(x: Tensor, width: int) -> Tensor:
    return x.float() if x.shape[3] == width else pad(x.float(), (0, width - x.shape[3]))


def _left_lengths(seen: Visibility) -> Tensor | None:
    """Under causality no real token sees padding on its right."""
    return seen.valid_seq_len if seen.padding == "left" else None


def _bias(seen: Visibility, q_len: int, kv_len: int) -> Tensor | None:
    """What to add to the scores, or None if every query sees every key."""
    bias = seen.mask
    if bias is not None:
        bias = (torch.where(bias, 0.0, -torch.inf) if bias.dtype == torch.bool else bias).float()
    if not (seen.is_causal or seen.has_window):
        return bias
    keys, queries = torch.arange(kv_len, device="cpu"), torch.arange(q_len, device="cpu")
    # Habana's tests align the first query with the first key. vllm-gaudi passes a window with
    # cached keys in front, which makes sense only if the last query goes with the last key.
    behind = queries[:, None] + (kv_len - q_len if seen.has_window else 0) - keys
    left, right = (q_len + kv_len if size < 0 else size for size in seen.window)
    visible = (behind <= left) & (-behind <= (0 if seen.is_causal else right))
    if (lengths := _left_lengths(seen)) is not None:
        visible = visible & ((keys >= kv_len - lengths.view(-1, 1, 1, 1)) | (behind == 0))
    return torch.where(visible, 0.0 if bias is None else bias, -torch.inf).float()
