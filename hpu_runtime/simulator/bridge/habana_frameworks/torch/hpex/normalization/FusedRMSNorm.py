"""RMS normalization of the last axis."""

import torch
from torch import Tensor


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
