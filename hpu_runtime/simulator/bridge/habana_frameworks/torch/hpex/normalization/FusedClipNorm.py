"""Clips gradients by the L2 norm of all of them together."""

from collections.abc import Iterable

import torch
from torch import Tensor


class FusedClipNorm:
    def __init__(self, parameters: Iterable[Tensor], max_norm: float) -> None:
        self.dtype = next((each.dtype for each in parameters), torch.float32)
        self.max_norm, self.norm_type = max_norm, 2.0

    def clip_norm(self, parameters: Iterable[Tensor] | Tensor) -> Tensor:
        """Returns the norm from before, with a shape of `[1]`."""
        listed = [parameters] if isinstance(parameters, Tensor) else list(parameters)
        if all(each.grad is None for each in listed):
            return torch.tensor(0.0)
        norm = torch.nn.utils.clip_grad_norm_(listed, self.max_norm, self.norm_type, foreach=False)
        return norm.to(self.dtype).view(1)
