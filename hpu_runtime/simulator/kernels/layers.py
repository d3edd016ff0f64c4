"""The ops beneath FusedRMSNorm and apply_rotary_pos_emb. csrc/fused_kernels.cpp computes them."""

import torch
from torch import Tensor

from .op import Op


def _fake_rms_norm(data_in: Tensor, gamma: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    return (
        data_in.new_empty(data_in.shape, dtype=torch.promote_types(data_in.dtype, gamma.dtype)),
        data_in.new_empty((*data_in.shape[:-1], 1), dtype=torch.float32),
    )


def _fake_rotary(input: Tensor, *_: object) -> Tensor:
    return input.new_empty(input.shape)


OPS = [
    Op(
        "hpu::rms_norm(Tensor data_in, Tensor gamma, float epsilon) -> (Tensor, Tensor)",
        None,
        _fake_rms_norm,
    ),
    Op(
        "hpu::rotary_pos_embedding(Tensor input, Tensor sin, Tensor cos, Tensor? position_ids, "
        "int offset, int mode) -> Tensor",
        None,
        _fake_rotary,
    ),
]
