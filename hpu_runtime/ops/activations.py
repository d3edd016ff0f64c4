"""What an expert does between its two projections, as vLLM's names and options describe it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch.nn import functional

if TYPE_CHECKING:
    from vllm.model_executor.layers.fused_moe.routed_experts import RoutedExperts

_FUNCTIONS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "gelu_pytorch_tanh": partial(functional.gelu, approximate="tanh"),
    "relu2": lambda x: x.relu() * x,
}
# Those that Habana's op has, by its names. Its gelu is the tanh form.
_GATED_IN_THE_OP = {"silu": "silu", "gelu_tanh": "gelu", "gelu_pytorch_tanh": "gelu"}
_GPT_OSS_ALPHA, _USUAL_LIMIT = 1.702, 7.0


class Activation(NamedTuple):
    name: str  # vLLM's, without `_no_mul`.
    gated: bool
    limit: float | None = None
    alpha: float = 1.0
    beta: float = 0.0

    @classmethod
    def of(cls, layer: RoutedExperts) -> Activation:
        name, gated = (
            layer.activation.value.removesuffix("_no_mul"),
            layer.moe_config.is_act_and_mul,
        )
        if name == "swigluoai":  # vLLM's kernels disregard the layer's options for it.
            return cls(name, gated, _USUAL_LIMIT, _GPT_OSS_ALPHA, 1.0)
        # Older releases have only some of the options.
        limit, alpha, beta = (vars(layer).get(f"swiglu_{x}") for x in ("limit", "alpha", "beta"))
        if name == "swiglustep" and limit is None:
            limit = _USUAL_LIMIT
        return cls(name, gated, limit, 1.0 if alpha is None else alpha, beta or 0.0)

    @property
    def is_known(self) -> bool:
        if self.name in ("swigluoai", "swigluoai_uninterleave"):
            return self.limit is not None
        if (self.alpha, self.beta) != (1.0, 0.0):
            return False
        if self.limit is not None:
            return self.gated and self.name in ("silu", "swiglustep")
        return self.name in _FUNCTIONS

    @property
    def in_the_op(self) -> str | None:
        """What `mixture_of_experts` calls it, if the op can compute it.

        The op always has a gate. A squared ReLU is a ReLU gate whose two projections are the same.
        """
        if not self.gated:
            return "relu" if self.name == "relu2" else None
        return _GATED_IN_THE_OP.get(self.name) if self.limit is None else None

    def __call__(self, projected: torch.Tensor) -> torch.Tensor:
        if not self.gated:
            return _FUNCTIONS[self.name](projected)
        if self.name == "swigluoai":  # The gate's and the up projection's values alternate.
            gate, up = projected.unflatten(-1, (-1, 2)).unbind(-1)
        else:
            gate, up = projected.chunk(2, dim=-1)
        if self.limit is None:
            return _FUNCTIONS[self.name](gate) * up
        up = up.clamp(-self.limit, self.limit)
        if self.name == "swiglustep":  # It limits the gate after the SiLU, and the others before.
            return functional.silu(gate).clamp_max(self.limit) * up
        gate = gate.clamp_max(self.limit)
        return gate * (self.alpha * gate).sigmoid() * (up + self.beta)
