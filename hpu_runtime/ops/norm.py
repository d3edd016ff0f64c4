"""RMS normalization on FusedRMSNorm."""

import torch
from habana_frameworks.torch.hpex.normalization import FusedRMSNorm
from vllm.model_executor.layers.layernorm import GemmaRMSNorm, RMSNorm

Normalized = torch.Tensor | tuple[torch.Tensor, torch.Tensor]


def rms_norm(x: torch.Tensor, weight: torch.Tensor, eps: float) -> torch.Tensor:
    rows = x.reshape(1, -1, x.shape[-1]).to(weight.dtype)  # The kernel takes rank 3 to 5.
    return FusedRMSNorm.apply(rows, weight, eps).view(x.shape).to(x.dtype)


def add_rms_norm(
    x: torch.Tensor, residual: torch.Tensor | None, weight: torch.Tensor, eps: float
) -> Normalized:
    if residual is None:
        return rms_norm(x, weight, eps)
    total = x + residual
    return rms_norm(total, weight, eps), total


class HPURMSNorm(RMSNorm):
    def forward_oot(self, x: torch.Tensor, residual: torch.Tensor | None = None) -> Normalized:
        # The kernel always spans the whole axis, and needs a weight. transformers' own code may
        # have a norm without one, whose width vLLM can only guess.
        if self.variance_size_override is not None or len(self.weight) != x.shape[-1]:
            return self.forward_native(x, residual)
        return add_rms_norm(x, residual, self.weight, self.variance_epsilon)


class HPUGemmaRMSNorm(GemmaRMSNorm):
    def forward_oot(self, x: torch.Tensor, residual: torch.Tensor | None = None) -> Normalized:
        # Gemma's weights are offsets from 1, which half precision would round away.
        return add_rms_norm(x, residual, self.weight.float() + 1.0, self.variance_epsilon)
