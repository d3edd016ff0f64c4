"""Fused attention on FP8 operands."""

import torch
from torch import Tensor

from .FusedSDPA import gqa_input_reshape_fwd, gqa_output_reshape, is_gqa

Scale = Tensor | float | None


def fp8_fused_sdpa(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    softmax_mode: str = "None",
    d_scale_q: Scale = None,
    d_scale_k: Scale = None,
    d_scale_v: Scale = None,
    q_scale_s: Scale = None,
    q_scale_o: Scale = None,
    d_scale_s: Scale = None,
    is_amax_s: bool = False,
    is_amax_o: bool = False,
    valid_seq_len: Tensor | None = None,
    seq_padding_type: str = "left",
    recompute: bool | None = None,
    window_size: tuple[int, int] = (-1, -1),
    sink: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The output, the largest attention probability and the output's largest magnitude."""
    grouped = is_gqa(q, k)
    if grouped:
        q, k, v, attn_mask = gqa_input_reshape_fwd(q, k, v, attn_mask)
    output, _, _, _, amax_s, amax_o = torch.ops.hpu.fp8_sdpa_recomp_fwd(
        q,
        k,
        v,
        attn_mask,
        dropout_p,
        q.shape[-1] ** -0.5 if scale is None else scale,
        is_causal,
        False,
        softmax_mode,
        d_scale_q,
        d_scale_k,
        d_scale_v,
        q_scale_s,
        q_scale_o,
        d_scale_s,
        is_amax_s,
        is_amax_o,
        valid_seq_len,
        seq_padding_type,
        window_size,
        sink,
    )
    return gqa_output_reshape(output) if grouped else output, amax_s, amax_o
