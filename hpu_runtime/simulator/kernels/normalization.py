"""The op beneath FusedRMSNorm."""

import torch
from torch import Tensor

from .op import FLOATS, Op, require, require_dtype


def rms_norm(data_in: Tensor, gamma: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    require(3 <= data_in.dim() <= 5, f"FusedRMSNorm takes ranks 3 to 5, not {data_in.dim()}")
    require_dtype("FusedRMSNorm's input", data_in.dtype, FLOATS)
    require_dtype("FusedRMSNorm's gamma", gamma.dtype, FLOATS)
    require(gamma.shape == data_in.shape[-1:], "FusedRMSNorm's gamma must match the last axis")
    values = data_in.float().contiguous()
    inverse_rms = values.square().mean(-1, keepdim=True).add_(epsilon).rsqrt_()
    dtype = torch.promote_types(data_in.dtype, gamma.dtype)
    return (values * inverse_rms).mul_(gamma).to(dtype), inverse_rms


def _fake(data_in: Tensor, gamma: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    return (
        data_in.new_empty(data_in.shape, dtype=torch.promote_types(data_in.dtype, gamma.dtype)),
        data_in.new_empty((*data_in.shape[:-1], 1), dtype=torch.float32),
    )


OPS = [
    Op(
        "hpu::rms_norm(Tensor data_in, Tensor gamma, float epsilon) -> (Tensor, Tensor)",
        rms_norm,
        _fake,
    )
]
