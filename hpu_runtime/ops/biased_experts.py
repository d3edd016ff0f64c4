"""gpt-oss's experts in plain products, for weights that are not MXFP4.

Habana's op has an overload for them, but its kernel outgrows a Gaudi 2's instruction cache and
hangs the card. Here every expert computes every token, which keeps the shapes static.
"""

import torch

_ALPHA, _LIMIT = 1.702, 7.0


def mix(
    x: torch.Tensor,
    shares: torch.Tensor,
    w12: torch.Tensor,
    w3: torch.Tensor,
    w12_bias: torch.Tensor,
    w3_bias: torch.Tensor,
) -> torch.Tensor:
    """`shares` is `[tokens, experts]`, and the weights are `[experts, inputs, outputs]`."""
    projected = torch.bmm(x.expand(len(w12), -1, -1), w12) + w12_bias.unsqueeze(1)
    gate, up = projected.unflatten(2, (-1, 2)).float().unbind(3)  # Their values alternate.
    gate, up = gate.clamp_max(_LIMIT), up.clamp(-_LIMIT, _LIMIT)
    inner = gate * (_ALPHA * gate).sigmoid() * (up + 1) * shares.t().unsqueeze(2)
    return torch.bmm(inner.to(x.dtype), w3).sum(0) + shares @ w3_bias
