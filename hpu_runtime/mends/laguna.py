"""vLLM's Laguna hands its routing bias to the experts' loader, which drops it without a word."""

from collections.abc import Callable, Iterable, Iterator

import torch
from torch import nn

Weights = Iterable[tuple[str, torch.Tensor]]

_BIAS = "e_score_correction_bias"


def with_routing_bias(
    original: Callable[..., set[str]], self: nn.Module, weights: Weights
) -> set[str]:
    """Wraps `LagunaModel.load_weights`."""
    biases = {
        f"{name.partition('.experts.')[0]}.experts.{_BIAS}": (name, parameter)
        for name, parameter in self.named_parameters()
        if name.endswith(_BIAS)
    }
    loaded = set()

    def others() -> Iterator[tuple[str, torch.Tensor]]:
        for stored, tensor in weights:
            if stored in biases:
                name, parameter = biases[stored]
                parameter.data.copy_(tensor)
                loaded.add(name)
            else:
                yield stored, tensor

    return original(self, others()) | loaded
