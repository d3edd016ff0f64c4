"""The fused attention ops: FusedSDPA's, and the two that also give the softmax's statistics."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import fp8
from .attention_core import Visibility, attend, attend_with_statistics, check, with_one_head_axis
from .op import FLOATS, Op, require, require_dtype
from .randomness import kept_by_dropout, new_seed

# In its fast FP8 softmax a card scales the exponentials up by this, and so the sums too.
_FAST_FP8_SUM_SCALE = 128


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
    sink: Tensor | None,
) -> Tensor:
    require_dtype("FusedSDPA's q", q.dtype, FLOATS)
    shape = (*q.shape[:-1], v.shape[-1])
    q, k, v, mask = with_one_head_axis(q, k, v, mask)
    seen = Visibility(mask, is_causal, valid_seq_len, padding.lower(), tuple(window), sink)
    check(q, k, v, seen, softmax_mode)
    scale = q.shape[3] ** -0.5 if scale is None else scale
    if sink is None:
        output = attend(q, k, v, seen, scale)
    else:
        output = attend_with_statistics(q, k, v, seen, scale).output
    return output.to(q.dtype).contiguous().view(shape)


def _fake_sdpa(q: Tensor, k: Tensor, v: Tensor, *_: object) -> Tensor:
    return q.new_empty((*q.shape[:-1], v.shape[-1]))


def _empty_results(
    q: Tensor, v: Tensor, output_dtype: torch.dtype, has_statistics: bool, softmax_mode: str
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The output, each row's maximum, the inverse of each row's sum, and dropout's seed."""
    mode, narrow = softmax_mode.lower(), q.dtype if q.dtype in FLOATS else torch.bfloat16
    rows = (*q.shape[:-1], 1) if has_statistics else (1,)
    has_narrow_sums = mode == "fast" and narrow == torch.bfloat16
    return (
        q.new_empty((*q.shape[:-1], v.shape[-1]), dtype=output_dtype),
        q.new_zeros(rows, dtype=torch.float32 if mode == "fp32" else narrow),
        q.new_zeros(rows, dtype=narrow if has_narrow_sums else torch.float32),
        q.new_zeros(1, dtype=torch.int32),
    )


def _fill(results: Sequence[Tensor], values: Sequence[Tensor]) -> None:
    for result, value in zip(results, values, strict=False):
        result.copy_(value.reshape(result.shape))


def sdpa_recomp_fwd(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    dropout: float,
    scale: float,
    is_causal: bool,
    requires_backward: bool,
    softmax_mode: str,
    valid_seq_len: Tensor | None,
    padding: str,
    window: Sequence[int] = (-1, -1),
    sink: Tensor | None = None,
) -> tuple[Tensor, ...]:
    require_dtype("sdpa_recomp_fwd's q", q.dtype, FLOATS)
    results = _empty_results(q, v, q.dtype, requires_backward, softmax_mode)
    q, k, v, mask = with_one_head_axis(q, k, v, mask)
    seen = Visibility(mask, is_causal, valid_seq_len, padding.lower(), tuple(window), sink)
    check(q, k, v, seen, softmax_mode)
    factors = None
    if dropout:
        seed = results[3].fill_(new_seed())
        kept = kept_by_dropout((*q.shape[:3], k.shape[2]), dropout, int(seed))
        factors = kept * (0 if dropout == 1 else 1 / (1 - dropout))
    attended = attend_with_statistics(q, k, v, seen, scale, factors)
    _fill(results, attended if requires_backward else attended[:1])
    return results


def _fake_recomp(q: Tensor, k: Tensor, v: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    requires_backward, softmax_mode = rest[4:6]
    return _empty_results(q, v, q.dtype, requires_backward, softmax_mode)


def fp8_sdpa_recomp_fwd(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    dropout: float,
    scale: float,
    is_causal: bool,
    requires_backward: bool,
    softmax_mode: str,
    d_scale_q: fp8.Scale,
    d_scale_k: fp8.Scale,
    d_scale_v: fp8.Scale,
    q_scale_s: fp8.Scale,
    q_scale_o: fp8.Scale,
    d_scale_s: fp8.Scale,
    is_amax_s: bool,
    is_amax_o: bool,
    valid_seq_len: Tensor | None,
    padding: str,
    window: Sequence[int] = (-1, -1),
    sink: Tensor | None = None,
) -> tuple[Tensor, ...]:
    """Operands in bf16 are for measuring the two maxima. The probabilities are not rounded."""
    require_dtype("fp8_sdpa_recomp_fwd's q", q.dtype, (*fp8.FP8, torch.bfloat16))
    require(not dropout, "FP8 attention has no dropout")
    dtype, is_fp8 = _fp8_output_dtype(q, q_scale_o), q.dtype in fp8.FP8
    results = _empty_results(q, v, dtype, requires_backward, softmax_mode)
    q, k, v, mask = with_one_head_axis(q, k, v, mask)
    seen = Visibility(mask, is_causal, valid_seq_len, padding.lower(), tuple(window), sink)
    check(q, k, v, seen, softmax_mode)
    if is_fp8:
        q, k = fp8.decode(q) * factor(d_scale_q), fp8.decode(k) * factor(d_scale_k)
        v = fp8.decode(v) * (factor(d_scale_v) * round_trip(q_scale_s, d_scale_s))
    output, maximum, inverse_sum = attend_with_statistics(q, k, v, seen, scale)
    # A row's largest exponential is 1, so its largest probability is the inverse of its sum.
    amax_s, amax_o = inverse_sum.amax() * is_amax_s, output.abs().amax() * is_amax_o
    if dtype in fp8.FP8:
        output = fp8.encode(output * factor(q_scale_o), dtype)
    if is_fp8 and softmax_mode.lower() == "fast":
        inverse_sum /= _FAST_FP8_SUM_SCALE
    _fill(results, (output, maximum, inverse_sum) if requires_backward else (output,))
    return *results, amax_s.view(1), amax_o.view(1)


def _is_given(scale: fp8.Scale) -> bool:
    """The overload for scalar scales takes 0 for none."""
    return isinstance(scale, Tensor) or bool(scale)


def factor(scale: fp8.Scale) -> Tensor:
    factor = fp8.as_tensor(scale if _is_given(scale) else None)
    require(factor.numel() == 1, f"FP8 attention takes one scale a tensor, not {factor.numel()}")
    return factor.reshape(())


def round_trip(quantizing: fp8.Scale, dequantizing: fp8.Scale) -> Tensor:
    """What an intermediate value is multiplied by. In training, the kernel undoes its own scale."""
    return factor(quantizing) * factor(dequantizing) if _is_given(dequantizing) else factor(None)


def _fp8_output_dtype(q: Tensor, q_scale_o: fp8.Scale) -> torch.dtype:
    return q.dtype if _is_given(q_scale_o) else torch.bfloat16


def _fake_fp8_recomp(q: Tensor, k: Tensor, v: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    requires_backward, softmax_mode, q_scale_o = rest[4], rest[5], rest[10]
    results = _empty_results(q, v, _fp8_output_dtype(q, q_scale_o), requires_backward, softmax_mode)
    return *results, q.new_empty(1, dtype=torch.float32), q.new_empty(1, dtype=torch.float32)


_HEAD = (
    "Tensor q, Tensor k, Tensor v, Tensor? attention_mask, float p, float scale, bool is_causal, "
    "bool requires_backward, str softmax_mode"
)
# The last two are from later bridges, whose schemas were not seen.
_TAIL = (
    "Tensor? valid_seq_len, str seq_padding_type, int[2] window_size=[-1, -1], Tensor? sink=None"
)


def _fp8_op(overload: str, scale: str) -> Op:
    names = ("d_scale_q", "d_scale_k", "d_scale_v", "q_scale_s", "q_scale_o", "d_scale_s")
    scales = ", ".join(f"{scale} {name}" for name in names)
    return Op(
        f"hpu::fp8_sdpa_recomp_fwd{overload}({_HEAD}, {scales}, bool is_amax_s, bool is_amax_o, "
        f"{_TAIL}) -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)",
        fp8_sdpa_recomp_fwd,
        _fake_fp8_recomp,
        confirmed=False,
    )


OPS = [
    Op(
        "hpu_simulator::sdpa(Tensor q, Tensor k, Tensor v, Tensor? mask, bool is_causal, "
        "float? scale, str softmax_mode, Tensor? valid_seq_len, str padding, int[2] window, "
        "Tensor? sink) -> Tensor",
        sdpa,
        _fake_sdpa,
    ),
    Op(
        f"hpu::sdpa_recomp_fwd({_HEAD}, {_TAIL}) -> (Tensor, Tensor, Tensor, Tensor)",
        sdpa_recomp_fwd,
        _fake_recomp,
        confirmed=False,
    ),
    _fp8_op("", "Tensor?"),
    _fp8_op(".scalar", "float"),
]
