"""Habana's mixture_of_experts: the router-weighted sum of `down(act(gate(x)) * up(x))`."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .. import card, native
from .op import FLOATS, Op, product, require, require_dtype, require_in_strict_mode

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "silu": functional.silu,
    "gelu": functools.partial(functional.gelu, approximate="tanh"),
    "relu": functional.relu,
}

ALPHA, LIMIT = 1.702, 7.0  # The schema's defaults, which are gpt-oss's.

Gate = Callable[[Tensor], Tensor]
"""Turns an expert's gate and up projections, in one tensor, into its intermediate values."""


def gate_first(activation: str) -> Gate:
    require(activation in _ACTIVATIONS, f"mixture_of_experts has no activation {activation!r}")

    def combine(projections: Tensor) -> Tensor:
        gate, up = projections.chunk(2, -1)
        return _ACTIVATIONS[activation](gate) * up

    return combine


def clamped_swiglu(alpha: float, limit: float) -> Gate:
    """gpt-oss's activation, whose gate and up values alternate."""

    def combine(projections: Tensor) -> Tensor:
        gate = projections[:, ::2].clamp(max=limit)
        return gate * (alpha * gate).sigmoid() * (projections[:, 1::2].clamp(-limit, limit) + 1)

    return combine


@dataclass(frozen=True)
class Routing:
    """Which tokens go to which of a call's experts, `first` to `last` inclusive."""

    hidden_states: Tensor
    table: Tensor
    weights: Tensor
    first: int
    last: int

    def mix(
        self,
        lists: Sequence[list[Tensor]],
        run: Callable[[int, Tensor], Tensor],
        dtype: torch.dtype,
    ) -> Tensor:
        """Sums `run(place in the lists, numbers of the tokens)` over the chosen experts."""
        self._check(lists, dtype)
        output = torch.zeros(self.hidden_states.shape, dtype=torch.float32, device="cpu")
        for expert in self.table.unique().tolist():
            if self.first <= expert <= self.last:
                tokens, choices = (self.table == expert).nonzero(as_tuple=True)
                result = run(expert - self.first, tokens).float()
                output.index_add_(0, tokens, result * self.weights[tokens, choices, None])
        return output.to(dtype)

    def through(
        self,
        lists: Sequence[list[Tensor]],
        weights_of: Callable[[int], tuple[Tensor, Tensor]],
        permuted: bool,
        gate: Gate,
        biases: tuple[list[Tensor], list[Tensor]] | None = None,
    ) -> Tensor:
        """Mixes experts whose weights are, or become, of the tokens' dtype."""
        dtype = self.hidden_states.dtype
        require_dtype("mixture_of_experts' hidden_states", dtype, FLOATS)
        require_in_strict_mode(
            dtype != torch.float16,
            "mixture_of_experts' hidden_states must be float32 or bfloat16: Habana's own test lets "
            "float16 be far off.",
        )

        def run(expert: int, tokens: Tensor) -> Tensor:
            w12, w3 = weights_of(expert)
            require_dtype("An expert's w12", w12.dtype, (dtype,))
            require_dtype("An expert's w3", w3.dtype, (dtype,))
            if permuted:
                w12, w3 = w12.t(), w3.t()
            projections = product(self.hidden_states[tokens], w12)
            if biases is None:
                return product(gate(projections), w3)
            return product(gate(projections + biases[0][expert]), w3) + biases[1][expert]

        return self.mix([*lists, *(biases or ())], run, dtype)

    def _check(self, lists: Sequence[list[Tensor]], dtype: torch.dtype) -> None:
        require_dtype("mixture_of_experts' routing table", self.table.dtype, (torch.int64,))
        require_dtype("mixture_of_experts' router_weights", self.weights.dtype, (dtype,))
        require(
            self.hidden_states.dim() == self.table.dim() == 2
            and self.table.shape == self.weights.shape
            and self.table.shape[0] == self.hidden_states.shape[0],
            "mixture_of_experts takes hidden_states of [tokens, hidden], and a routing table and "
            "router weights of [tokens, top_k]",
        )
        require(
            all(len(tensors) == self.last - self.first + 1 for tensors in lists),
            f"Each list needs one tensor for each of experts {self.first} to {self.last}, "
            "inclusive",
        )
        if card.current().strict and not native.library().is_compiled():
            self._check_uncompiled()

    def _check_uncompiled(self) -> None:
        """There the bridge ignores the range, and scatters the weights over the lists' places."""
        require_in_strict_mode(
            self.first == 0 and bool(((self.table >= 0) & (self.table <= self.last)).all()),
            "Outside a compiled graph, mixture_of_experts ignores experts_min and experts_max. "
            "Number the experts from 0, and route only to those in the lists.",
        )
        ids, order = self.table.sort()
        weights = self.weights.gather(1, order)
        repeated = (ids[:, 1:] == ids[:, :-1]) & ((weights[:, 1:] != 0) | (weights[:, :-1] != 0))
        require_in_strict_mode(
            not repeated.any(),
            "Outside a compiled graph, mixture_of_experts keeps only one weight of an expert that "
            "a token names twice.",
        )


def separate_weights(
    hidden_states: Tensor,
    table: Tensor,
    router_weights: Tensor,
    w1: list[Tensor],
    w2: list[Tensor],
    w3: list[Tensor],
    permuted_weights: bool,
    activation: str,
    experts_min: int,
    experts_max: int,
    **tuning: object,
) -> Tensor:
    return Routing(hidden_states, table, router_weights, experts_min, experts_max).through(
        (w1, w2, w3),
        lambda e: (torch.cat((w1[e], w2[e]), 0 if permuted_weights else 1), w3[e]),
        permuted_weights,
        gate_first(activation),
    )


def fused_weights(
    hidden_states: Tensor,
    table: Tensor,
    router_weights: Tensor,
    w12: list[Tensor],
    w3: list[Tensor],
    permuted_weights: bool,
    activation: str,
    experts_min: int,
    experts_max: int,
    **tuning: object,
) -> Tensor:
    return Routing(hidden_states, table, router_weights, experts_min, experts_max).through(
        (w12, w3), lambda e: (w12[e], w3[e]), permuted_weights, gate_first(activation)
    )


def bias_fused_weights(
    hidden_states: Tensor,
    table: Tensor,
    router_weights: Tensor,
    w12: list[Tensor],
    w3: list[Tensor],
    w12_bias: list[Tensor],
    w3_bias: list[Tensor],
    *,
    permuted_weights: bool,
    experts_min: int,
    experts_max: int,
    alpha: float = ALPHA,
    limit: float = LIMIT,
    **tuning: object,
) -> Tensor:
    require_in_strict_mode(
        hidden_states.dtype != torch.bfloat16,
        "In bfloat16, the kernel of mixture_of_experts.bias_fused_weights outgrows a Gaudi 2's "
        "instruction cache, and hangs the card. Use the MXFP4 overload, or plain products.",
    )
    return Routing(hidden_states, table, router_weights, experts_min, experts_max).through(
        (w12, w3),
        lambda e: (w12[e], w3[e]),
        permuted_weights,
        clamped_swiglu(alpha, limit),
        (w12_bias, w3_bias),
    )


def measuring(
    hidden_states: Tensor, table: Tensor, router_weights: Tensor, *rest: Any
) -> tuple[Tensor, Tensor]:
    """For calibration: also each expert's largest intermediate value, over all the tokens.

    The bridge does this uncompiled, in the tokens' dtype and with the exact gelu.
    """
    *lists, permuted, activation, first, last, _ = rest
    mix = separate_weights if len(lists) == 3 else fused_weights
    output = mix(hidden_states, table, router_weights, *rest[:-1])
    largest = []
    for expert in range(last - first + 1):
        first_layers = [each[expert].t() if permuted else each[expert] for each in lists[:-1]]
        gate, up = first_layers if len(first_layers) == 2 else first_layers[0].chunk(2, 1)
        inner = getattr(functional, activation)(hidden_states @ gate.contiguous())
        largest.append((inner * (hidden_states @ up.contiguous())).amax().float())
    return output, torch.stack(largest)


def _fake_measuring(
    hidden_states: Tensor, table: Tensor, router_weights: Tensor, first: list[Tensor], *_: object
) -> tuple[Tensor, Tensor]:
    return fake(hidden_states), hidden_states.new_empty(len(first), dtype=torch.float32)


def fake(hidden_states: Tensor, *_: object, **__: object) -> Tensor:
    dtype = hidden_states.dtype if hidden_states.dtype in FLOATS else torch.bfloat16
    return hidden_states.new_empty(hidden_states.shape, dtype=dtype)


# Parts of the schemas. The tuning arguments, from later bridges, change no result.
ROUTED = "Tensor hidden_states, Tensor expert_routing_table, Tensor router_weights"
FUSED = f"{ROUTED}, Tensor[] w12, Tensor[] w3"
BIASES = "Tensor[] w12_bias, Tensor[] w3_bias"
RANGE = "int experts_min, int experts_max"
TAIL = f"bool permuted_weights, str activation, {RANGE}"
TUNING = "int chunk_size=0, int total_experts=0"
SWIGLU = f"float alpha={ALPHA}, float limit={LIMIT}"

OPS = [
    Op(
        f"hpu::mixture_of_experts({ROUTED}, Tensor[] w1, Tensor[] w2, Tensor[] w3, {TAIL}, *, "
        f"bool? recomp=None, {TUNING}) -> Tensor",
        separate_weights,
        fake,
        confirmed=False,
    ),
    Op(
        f"hpu::mixture_of_experts.fused_weights({FUSED}, {TAIL}, *, bool? recomp=None, {TUNING}) "
        "-> Tensor",
        fused_weights,
        fake,
        confirmed=False,
    ),
    Op(
        f"hpu::mixture_of_experts.bias_fused_weights({FUSED}, {BIASES}, *, bool permuted_weights, "
        f"{RANGE}, {TUNING}, {SWIGLU}) -> Tensor",
        bias_fused_weights,
        fake,
    ),
    *(
        Op(
            f"hpu::mixture_of_experts.{name}({operands}, {TAIL}, bool measurement_mode) "
            "-> (Tensor, Tensor)",
            measuring,
            _fake_measuring,
        )
        for name, operands in (
            ("fp8_measurement", f"{ROUTED}, Tensor[] w1, Tensor[] w2, Tensor[] w3"),
            ("fp8_measurement_fused_weights", FUSED),
        )
    ),
]
