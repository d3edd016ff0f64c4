"""RMS normalization of the last axis."""

import enum
from typing import Any

import torch
from torch import Tensor

from .._gradients import needs_gradient


class RmsNormBwdMode(enum.Enum):
    DEFAULT = 0
    STATIC_CASE_WIDTH_PARTITIONING = 1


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
        """The last three tune a card's kernels, and change nothing here."""
        if needs_gradient(data_in, gamma):
            return _Differentiable.apply(data_in, gamma, eps)
        return torch.ops.hpu.rms_norm.default(data_in, gamma, eps)[0]


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, data_in: Tensor, gamma: Tensor, eps: float) -> Tensor:
        output, inverse_rms = torch.ops.hpu.rms_norm.default(data_in, gamma, eps)
        ctx.save_for_backward(data_in, gamma, inverse_rms)
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return *torch.ops.hpu.rms_norm_backward.default(grad, *ctx.saved_tensors, True, 0), None
