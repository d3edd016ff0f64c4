"""Fused attention, and the layout of grouped heads that the ops beneath it take."""

from typing import Any

import torch
from torch import Tensor

from ...hpu.switches import recompute_sdp_enabled
from .._gradients import needs_gradient


def is_gqa(q: Tensor, k: Tensor) -> bool:
    """Whether the heads need regrouping. A single key head broadcasts as it is."""
    return q.dim() == 4 and k.shape[1] != 1 and k.shape[1] != q.shape[1]


def gqa_input_reshape_fwd(
    q: Tensor, k: Tensor, v: Tensor, attention_mask: Tensor | None
) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    """Splits each head axis into `[kv_heads, group]`, with a size of 1 where it broadcasts."""
    groups = (k.shape[1], q.shape[1] // k.shape[1])
    if attention_mask is not None:
        for_each_head = attention_mask.shape[1] == q.shape[1]
        attention_mask = attention_mask.unflatten(1, groups if for_each_head else (1, 1))
    return q.unflatten(1, groups), k.unsqueeze(2), v.unsqueeze(2), attention_mask


def gqa_output_reshape(tensor: Tensor) -> Tensor:
    return tensor.flatten(1, 2)


class FusedSDPA:
    @staticmethod
    def apply(
        q: Tensor,
        k: Tensor,
        v: Tensor,
        attn_mask: Tensor | None = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        scale: float | None = None,
        softmax_mode: str = "None",
        recompute_mode: bool | None = None,
        valid_seq_len: Tensor | None = None,
        seq_padding_type: str = "left",
        return_dropout_mask: bool = False,
        return_attn_probs: bool = False,
        window_size: tuple[int, int] = (-1, -1),
        sink: Tensor | None = None,
        /,
    ) -> Any:
        """The output, then the probabilities and dropout's mask if they are asked for."""
        trains = needs_gradient(q, k, v)
        recomputes = recompute_sdp_enabled() if recompute_mode is None else recompute_mode
        has_extras = sink is not None or tuple(window_size) != (-1, -1)
        if has_extras and not recomputes and q.shape[-2] == 1:
            recomputes = True  # As on a card, for a single query.
        if has_extras and (trains or return_attn_probs or not recomputes):
            raise RuntimeError(
                "With recompute_mode=False, and in a backward pass, a card's FusedSDPA silently "
                "drops window_size and sink"
            )
        if trains and (valid_seq_len is not None or return_attn_probs):
            raise RuntimeError(
                "FusedSDPA takes valid_seq_len and return_attn_probs only in inference"
            )
        recomputes = recomputes and not return_attn_probs
        if recomputes and return_dropout_mask:
            raise RuntimeError("FusedSDPA returns dropout's mask only with recompute_mode=False")

        seen = (valid_seq_len, seq_padding_type)
        if recomputes and not (trains or dropout_p):
            return torch.ops.hpu_simulator.sdpa.default(
                q, k, v, attn_mask, is_causal, scale, softmax_mode, *seen, window_size, sink
            )
        form = (dropout_p, q.shape[-1] ** -0.5 if scale is None else scale, is_causal, softmax_mode)
        if recomputes:
            return _Recomputing.apply(q, k, v, attn_mask, *form, *seen, window_size, sink)
        output, probabilities, kept = _Keeping.apply(q, k, v, attn_mask, *form, *seen)
        extras = [probabilities] * return_attn_probs + [kept] * return_dropout_mask
        return (output, *extras) if extras else output


# As on a card, a mask gets no gradient from either of these.


class _Recomputing(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, *rest: Any
    ) -> Tensor:
        dropout_p, scale, is_causal, mode, *seen = rest
        output, *statistics = torch.ops.hpu.sdpa_recomp_fwd.default(
            q, k, v, mask, dropout_p, scale, is_causal, True, mode, *seen
        )
        ctx.save_for_backward(q, k, v, mask, *statistics, output)
        ctx.form = (is_causal, dropout_p, scale, mode)
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        *saved, output = ctx.saved_tensors
        return *torch.ops.hpu.sdpa_recomp_bwd.default(grad, *saved, *ctx.form, output), *(None,) * 9


class _Keeping(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, *rest: Any
    ) -> tuple[Tensor, ...]:
        dropout_p, scale, is_causal, *_ = rest
        output, probabilities, kept = torch.ops.hpu.sdpa_fwd.default(q, k, v, mask, *rest)
        ctx.save_for_backward(q, k, v, probabilities, kept, output)
        ctx.mark_non_differentiable(probabilities, kept)
        ctx.form = (is_causal, dropout_p, scale)
        return output, probabilities, kept

    @staticmethod
    def backward(ctx: Any, grad: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        *saved, output = ctx.saved_tensors
        return *torch.ops.hpu.sdpa_bwd.default(grad, *saved, *ctx.form, output), *(None,) * 7
