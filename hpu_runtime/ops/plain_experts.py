"""Experts in plain products, for the activations that Habana's op lacks.

The op has gpt-oss's, but in bfloat16 that kernel outgrows a Gaudi 2's instruction cache and hangs
the card. Shapes are static here, so each expert that runs computes every token of its product.
"""

from typing import NamedTuple

import torch

from hpu_runtime.ops.activations import Activation
from hpu_runtime.ops.gather import rows_of

# Each holds a result for every token until they are summed, so this bounds the memory.
_EXPERTS_AT_ONCE = 16


class Stacks(NamedTuple):
    """All experts' weights, as `[experts, inputs, outputs]` if `transposed`, or the reverse."""

    w12: torch.Tensor
    w3: torch.Tensor
    transposed: bool
    w12_bias: torch.Tensor | None = None
    w3_bias: torch.Tensor | None = None

    def at(self, experts: torch.Tensor | slice) -> "Stacks":
        def part(x: torch.Tensor) -> torch.Tensor:
            return x[experts] if isinstance(experts, slice) else rows_of(x, experts)

        biases = (None if bias is None else part(bias) for bias in (self.w12_bias, self.w3_bias))
        return Stacks(part(self.w12), part(self.w3), self.transposed, *biases)


def mix(
    x: torch.Tensor,
    experts: torch.Tensor,
    shares: torch.Tensor,
    stacks: Stacks,
    activation: Activation,
) -> torch.Tensor:
    """`experts` and `shares` are `[tokens, top_k]`."""
    count = len(stacks.w12)
    # A small decode is bound by reading weights. Copying the chosen ones reads them three times.
    if 3 * experts.numel() <= count:
        inputs = x.unsqueeze(1).expand(-1, experts.shape[1], -1).reshape(-1, 1, x.shape[1])
        results = _each(inputs, shares.reshape(-1, 1, 1), stacks.at(experts.flatten()), activation)
        return results.view(*experts.shape, -1).sum(1)
    by_expert = shares.new_zeros(len(x), count).scatter(1, experts, shares).t().unsqueeze(2)
    total = torch.zeros_like(x, dtype=torch.float32)
    for first in range(0, count, _EXPERTS_AT_ONCE):
        some = slice(first, first + _EXPERTS_AT_ONCE)
        inputs = x.expand(len(by_expert[some]), -1, -1)
        results = _each(inputs, by_expert[some], stacks.at(some), activation)
        total = total + results.sum(0, dtype=torch.float32)
    return total


def _each(
    inputs: torch.Tensor, shares: torch.Tensor, stacks: Stacks, activation: Activation
) -> torch.Tensor:
    """Each expert on its own `[experts, tokens, hidden]`, weighted."""
    w12, w3 = (stacks.w12, stacks.w3) if stacks.transposed else (stacks.w12.mT, stacks.w3.mT)
    projected = torch.bmm(inputs, w12)
    if stacks.w12_bias is not None:
        projected = projected + stacks.w12_bias.unsqueeze(1)
    results = torch.bmm((activation(projected.float()) * shares).to(inputs.dtype), w3)
    return results if stacks.w3_bias is None else results + shares * stacks.w3_bias.unsqueeze(1)
