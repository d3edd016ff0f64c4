"""The attention ops that keep their probabilities, and the backward passes of all of them."""

import torch
from torch import Tensor

from .. import card, native
from . import fp8
from .attention import factor, round_trip
from .attention_core import Visibility, check, for_each_head, probabilities, with_one_head_axis
from .op import FLOATS, Op, require_dtype, require_in_strict_mode
from .randomness import kept_by_dropout, new_seed

Gradients = tuple[Tensor, Tensor, Tensor]

# The shapes of the latest uncompiled call of sdpa_fwd on contiguous operands.
_latest_shapes: list[torch.Size] = []


def sdpa_fwd(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    dropout: float,
    scale: float,
    is_causal: bool,
    softmax_mode: str,
    valid_seq_len: Tensor | None,
    padding: str,
) -> tuple[Tensor, Tensor, Tensor]:
    """The output, the probabilities, and which of those dropout kept."""
    require_dtype("sdpa_fwd's q", q.dtype, FLOATS)
    if card.current().strict and not native.library().is_compiled():
        _check_against_the_latest_call(q, k, v)
    output, weights, kept = results = _empty_results(q, k, v, mask, dropout)
    q, k, v, mask = with_one_head_axis(q, k, v, mask)
    seen = Visibility(mask, is_causal, valid_seq_len, padding.lower(), (-1, -1))
    check(q, k, v, seen, softmax_mode)
    shares = probabilities(q, k, seen, scale)
    weights.copy_(shares.view(weights.shape))
    if dropout:
        kept.copy_(kept_by_dropout(kept.shape, dropout, new_seed()))
        shares = _dropped(shares, kept, dropout)
    output.copy_((shares @ for_each_head(v, q)).view(output.shape))
    return results


def _check_against_the_latest_call(*operands: Tensor) -> None:
    if not all(each.is_contiguous() for each in operands):
        return
    shapes, latest = [each.shape for each in operands], _latest_shapes.copy()
    _latest_shapes[:] = shapes
    require_in_strict_mode(
        shapes == latest or [*map(torch.Size.numel, shapes)] != [*map(torch.Size.numel, latest)],
        "Uncompiled and without recomputing, a card's attention takes this call for the one "
        "before, which had as many elements in another shape. Compile it.",
    )


def _empty_results(
    q: Tensor, k: Tensor, v: Tensor, mask: object, dropout: float, *_: object
) -> tuple[Tensor, Tensor, Tensor]:
    pairs = (*q.shape[:-1], k.shape[-2])
    return (
        q.new_empty((*q.shape[:-1], v.shape[-1])),
        q.new_empty(pairs),
        q.new_ones(pairs if dropout else (1,), dtype=torch.int8),
    )


def _dropped(x: Tensor, kept: Tensor | None, dropout: float) -> Tensor:
    if kept is None or not dropout:
        return x
    return x * kept.reshape(x.shape) * (0 if dropout == 1 else 1 / (1 - dropout))


def _backward(
    grad: Tensor,
    operands: Gradients,
    shares: Tensor,
    kept: Tensor | None,
    dropout: float,
    scale: float,
) -> tuple[Gradients, Tensor]:
    """The gradients of q, k and v, and that of the scores. All are in float32."""
    q, k, v, _ = with_one_head_axis(*operands, None)
    grad = grad.float().reshape(*q.shape[:3], -1)
    shares = shares.float().reshape(*q.shape[:3], -1)
    of_shares = _dropped(grad @ for_each_head(v, q).mT, kept, dropout)
    of_scores = shares * (of_shares - (of_shares * shares).sum(-1, keepdim=True))
    of_q = of_scores @ for_each_head(k, q) * scale
    of_k, of_v = (
        each.unflatten(1, (k.shape[1], -1)).sum(2)  # A key's head serves a group of queries' heads.
        for each in (of_scores.mT @ q.float() * scale, _dropped(shares, kept, dropout).mT @ grad)
    )
    shapes = [each.shape for each in operands]
    return (of_q.reshape(shapes[0]), of_k.reshape(shapes[1]), of_v.reshape(shapes[2])), of_scores


def sdpa_bwd(
    grad: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    shares: Tensor,
    kept: Tensor | None,
    is_causal: bool,
    dropout: float,
    scale: float,
    output: Tensor,
) -> tuple[Tensor, ...]:
    gradients, _ = _backward(grad, (q, k, v), shares, kept, dropout, scale)
    return tuple(each.to(q.dtype) for each in gradients)


def sdpa_recomp_bwd(
    grad: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    maximum: Tensor,
    inverse_sum: Tensor,
    seed: Tensor | None,
    is_causal: bool,
    dropout: float,
    scale: float,
    softmax_mode: str,
    output: Tensor,
) -> tuple[Tensor, ...]:
    """It works the probabilities out anew, since the statistics may have been rounded."""
    queries, keys, _, mask = with_one_head_axis(q, k, v, mask)
    shares = probabilities(queries, keys, Visibility(mask, is_causal, None, "", (-1, -1)), scale)
    kept = None
    if dropout and seed is not None:
        kept = kept_by_dropout(shares.shape, dropout, int(seed))
    return sdpa_bwd(grad, q, k, v, shares, kept, is_causal, dropout, scale, output)


def fp8_sdpa_bwd(
    grad: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    shares: Tensor,
    kept: Tensor | None,
    is_causal: bool,
    dropout: float,
    scale: float,
    d_scale_q: Tensor | None,
    d_scale_k: Tensor | None,
    d_scale_v: Tensor | None,
    d_scale_s: Tensor | None,
    d_scale_do: Tensor | None,
    d_scale_ds: Tensor | None,
    q_scale_s: Tensor | None,
    q_scale_ds: Tensor | None,
    is_amax_ds: bool,
    output: Tensor,
) -> tuple[Tensor, ...]:
    """As in the forward op, what lies between the products is not rounded to FP8."""
    stored = (grad, q, k, v, shares)
    scales = (d_scale_do, d_scale_q, d_scale_k, d_scale_v, d_scale_s)
    grad, q, k, v, shares = (
        fp8.decode(x) * factor(each) if x.dtype in fp8.FP8 else x
        for x, each in zip(stored, scales, strict=True)
    )
    (of_q, of_k, of_v), of_scores = _backward(grad, (q, k, v), shares, kept, dropout, scale)
    rescaled = round_trip(q_scale_ds, d_scale_ds)
    gradients = (each.bfloat16() for each in (of_q * rescaled, of_k * rescaled, of_v))
    return *gradients, (of_scores.abs().amax() * is_amax_ds).view(1)


def _fake_backward(grad: Tensor, q: Tensor, k: Tensor, v: Tensor, *_: object) -> tuple[Tensor, ...]:
    return tuple(each.new_empty(each.shape) for each in (q, k, v))


def _fake_fp8_backward(
    grad: Tensor, q: Tensor, k: Tensor, v: Tensor, *_: object
) -> tuple[Tensor, ...]:
    gradients = (each.new_empty(each.shape, dtype=torch.bfloat16) for each in (q, k, v))
    return *gradients, q.new_empty(1, dtype=torch.float32)


_QKV = "Tensor q, Tensor k, Tensor v"
_KEPT = f"Tensor grad, {_QKV}, Tensor P, Tensor? dm, bool is_causal, float p, float scale"
_SCALES = ", ".join(
    f"Tensor? {name}"
    for name in (
        *(f"d_scale_{each}" for each in ("q", "k", "v", "s", "do", "ds")),
        *("q_scale_s", "q_scale_ds"),
    )
)

OPS = [
    Op(
        f"hpu::sdpa_fwd({_QKV}, Tensor? attention_mask, float p, float scale, bool is_causal, "
        "str softmax_mode, Tensor? valid_seq_len, str seq_padding_type) "
        "-> (Tensor, Tensor, Tensor)",
        sdpa_fwd,
        _empty_results,
    ),
    Op(
        f"hpu::sdpa_bwd({_KEPT}, Tensor fwd_out) -> (Tensor, Tensor, Tensor)",
        sdpa_bwd,
        _fake_backward,
    ),
    Op(
        f"hpu::sdpa_recomp_bwd(Tensor grad, {_QKV}, Tensor? attention_mask, Tensor m, Tensor linv, "
        "Tensor? seed, bool is_causal, float p, float scale, str softmax_mode, Tensor fwd_out) "
        "-> (Tensor, Tensor, Tensor)",
        sdpa_recomp_bwd,
        _fake_backward,
    ),
    Op(
        f"hpu::fp8_sdpa_bwd({_KEPT}, {_SCALES}, bool is_amax_ds, Tensor fwd_out) "
        "-> (Tensor, Tensor, Tensor, Tensor)",
        fp8_sdpa_bwd,
        _fake_fp8_backward,
    ),
]
