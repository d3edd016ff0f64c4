"""The op beneath FusedSDPA."""

import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention

from .op import FLOATS, Op, require, require_dtype


def sdpa(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    is_causal: bool,
    scale: float | None,
    softmax_mode: str,
    valid_seq_len: Tensor | None,
    padding: str,
    window: list[int],
) -> Tensor:
    _check_operands(q, k, v, softmax_mode)
    if is_causal:
        require(mask is None, "FusedSDPA takes is_causal or a mask: put causality in the mask")
    if is_causal or window != [-1, -1]:
        require(
            q.shape[2] == k.shape[2],
            "The simulated FusedSDPA takes is_causal and window_size only with as many queries "
            "as keys, since how a card aligns them otherwise is not known. Pass a mask.",
        )
    if mask is not None:
        mask = _additive_mask(mask, q, k)
    if valid_seq_len is not None:
        require(is_causal, "FusedSDPA's valid_seq_len needs is_causal=True and no mask")
        require(padding in ("left", "right"), "seq_padding_type must be 'left' or 'right'")
        require(valid_seq_len.shape == q.shape[:1], "valid_seq_len must be [batch]")
        require_dtype("valid_seq_len", valid_seq_len.dtype, (torch.int32,))

    # Under causality no real token sees padding on its right.
    left_padded = valid_seq_len if padding == "left" else None
    if left_padded is not None or window != [-1, -1]:
        visible = _visible(q.shape[2], is_causal, window, left_padded)
        mask = torch.where(visible, 0.0 if mask is None else mask, -torch.inf).float()
        is_causal = False

    # torch's fast kernel needs one head size, and is slow in 16 bits on most CPUs.
    width = max(q.shape[3], v.shape[3])
    output = scaled_dot_product_attention(
        _widen(q, width),
        _widen(k, width),
        _widen(v, width),
        attn_mask=mask,
        is_causal=is_causal,
        scale=q.shape[3] ** -0.5 if scale is None else scale,
        enable_gqa=True,
    )[..., : v.shape[3]]
    if mask is not None:
        # torch gives zeros for a query that sees no key. Habana promises no such thing.
        blind = mask.amax(-1, keepdim=True).isneginf()
        if blind.any():
            output = output.masked_fill(blind, torch.nan)
    return output.to(q.dtype).contiguous()


def _widen(x: Tensor, width: int) -> Tensor:
    return x.float() if x.shape[3] == width else pad(x.float(), (0, width - x.shape[3]))


def _check_operands(q: Tensor, k: Tensor, v: Tensor, softmax_mode: str) -> None:
    require(
        q.dim() == k.dim() == v.dim() == 4
        and k.shape[:3] == v.shape[:3]
        and (q.shape[0], q.shape[3]) == (k.shape[0], k.shape[3])
        and q.shape[1] % k.shape[1] == 0,
        "FusedSDPA takes [batch, heads, seq, head_dim], with K's and V's heads dividing Q's, "
        f"but got {list(q.shape)}, {list(k.shape)} and {list(v.shape)}",
    )
    require_dtype("FusedSDPA's q", q.dtype, FLOATS)
    require(q.dtype == k.dtype == v.dtype, "FusedSDPA's q, k and v must have one dtype")
    mode = softmax_mode.lower()
    require(mode in ("none", "fast", "fp32"), f"FusedSDPA has no softmax_mode {softmax_mode!r}")
    if mode == "fp32":
        require_dtype("With softmax_mode 'fp32', FusedSDPA's q", q.dtype, (torch.bfloat16,))


def _additive_mask(mask: Tensor, q: Tensor, k: Tensor) -> Tensor:
    require_dtype("FusedSDPA's mask", mask.dtype, (q.dtype, torch.bool))
    batch, heads, q_len, _ = q.shape
    if heads != k.shape[1]:
        require(
            mask.shape in [(batch, n, q_len, k.shape[2]) for n in (1, heads)],
            "With fewer K heads than Q heads, FusedSDPA's mask must be "
            f"[batch, 1 or q_heads, q_len, kv_len], not {list(mask.shape)}",
        )
    return (torch.where(mask, 0.0, -torch.inf) if mask.dtype == torch.bool else mask).float()


def _visible(length: int, is_causal: bool, window: list[int], left_padded: Tensor | None) -> Tensor:
    keys = torch.arange(length, device="cpu")
    behind = keys[:, None] - keys
    left, right = (length if size < 0 else size for size in window)
    visible = (behind <= left) & (-behind <= (0 if is_causal else right))
    if left_padded is None:
        return visible
    return visible & ((keys >= length - left_padded.view(-1, 1, 1, 1)) | (behind == 0))


def _fake(q: Tensor, k: Tensor, v: Tensor, *_: object) -> Tensor:
    return q.new_empty((*q.shape[:-1], v.shape[-1]))


OPS = [
    Op(
        "hpu_simulator::sdpa(Tensor q, Tensor k, Tensor v, Tensor? mask, bool is_causal, "
        "float? scale, str softmax_mode, Tensor? valid_seq_len, str padding, int[2] window) "
        "-> Tensor",
        sdpa,
        _fake,
    )
]
