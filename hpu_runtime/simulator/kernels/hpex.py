"""The wrappers in `habana_frameworks.torch.hpex`. They take arguments by position, as Habana's do.

Dynamo traces these for every graph, so their checks live in the ops beneath.
"""

import enum

import torch
from torch import Tensor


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
        if dropout_p or return_dropout_mask or return_attn_probs or sink is not None:
            raise NotImplementedError(
                "The simulated FusedSDPA has no dropout, attention probabilities or sinks"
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
        )


class FusedRMSNorm:
    @staticmethod
    def apply(
        data_in: Tensor,
        gamma: Tensor,
        eps: float,
        use_stages: bool = True,
        bwd_mode: int = 0,
        fast_math: bool = False,
        /,
    ) -> Tensor:
        return torch.ops.hpu.rms_norm.default(data_in, gamma, eps)[0]


class RotaryPosEmbeddingMode(enum.Enum):
    BLOCKWISE = 0
    PAIRWISE = 1


def apply_rotary_pos_emb(
    p: Tensor,
    cos: Tensor,
    sin: Tensor,
    position_ids: Tensor | None = None,
    offset: int = 0,
    mode: RotaryPosEmbeddingMode = RotaryPosEmbeddingMode.BLOCKWISE,
    /,
) -> Tensor:
    if not p.dtype == cos.dtype == sin.dtype:
        dtype = torch.float32 if torch.float32 in (cos.dtype, sin.dtype) else p.dtype
        p, cos, sin = p.to(dtype), cos.to(dtype), sin.to(dtype)
    return torch.ops.hpu.rotary_pos_embedding.default(p, sin, cos, position_ids, offset, mode.value)
