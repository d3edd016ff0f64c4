"""Fused attention, and the layout of grouped heads that the ops beneath it take."""

import torch
from torch import Tensor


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
    ) -> Tensor:
        if dropout_p or return_dropout_mask or return_attn_probs:
            raise NotImplementedError(
                "The simulated FusedSDPA has no dropout or attention probabilities"
            )
        # A single query is always recomputed.
        drops_extras = recompute_mode is False and q.shape[-2] != 1
        if drops_extras and (sink is not None or tuple(window_size) != (-1, -1)):
            raise RuntimeError(
                "With recompute_mode=False, a card's FusedSDPA silently drops window_size and sink"
            )
        if valid_seq_len is not None and q.requires_grad:
            raise RuntimeError("FusedSDPA takes valid_seq_len for inference only")
        return torch.ops.hpu_simulator.sdpa.default(
            q,
            k,
            v,
            attn_mask,
            is_causal,
            scale,
            softmax_mode,
            valid_seq_len,
            seq_padding_type,
            window_size,
            sink,
        )
