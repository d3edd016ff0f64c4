"""What a quantized layer holds once it is loaded, whichever checkpoint it came from."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import nn
from vllm.model_executor.layers.linear import LinearBase


class Packed(NamedTuple):
    """An overload of `mixture_of_experts`, with its input and the operands that it alone has."""

    overload: str
    tokens: torch.Tensor
    weights: dict[str, object]


class Weight(nn.Module, ABC):
    """One matrix, or one for each expert. It stays packed, and is expanded anew for each use."""

    #: Whether `expand` gives `[inputs, outputs]`, and not the reverse.
    transposed = False

    @abstractmethod
    def expand(self, dtype: torch.dtype) -> torch.Tensor:
        """The values that it stands for."""

    def multiply(self, x: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        matrix = self.expand(x.dtype)
        return nn.functional.linear(x, matrix.t() if self.transposed else matrix, bias)

    def packed_experts(self, down: Weight, x: torch.Tensor, biased: bool) -> Packed | None:
        """None unless `mixture_of_experts` takes these weights packed."""
        return None


def without_float16(dtype: torch.dtype) -> torch.dtype:
    """What to compute in, for the ops that take only bfloat16 and float32."""
    return torch.bfloat16 if dtype == torch.float16 else dtype


def dequantized_weight(
    original: Callable[..., torch.Tensor], layer: LinearBase, out_dtype: torch.dtype = torch.float32
) -> torch.Tensor:
    """Wraps `get_and_maybe_dequant_weights`, which does not know our layouts."""
    for weight in layer.children():
        if isinstance(weight, Weight):
            matrix = weight.expand(out_dtype)
            return matrix.t() if weight.transposed else matrix
    return original(layer, out_dtype)
