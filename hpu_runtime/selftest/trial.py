"""Runs a function on the device, and measures how far it is from the host's result."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

import torch

from hpu_runtime.compiler import Compiler


class Sizes(NamedTuple):
    tokens: int
    hidden: int
    intermediate: int  # Of one expert.
    heads: int
    kv_heads: int
    head: int
    experts: int
    #: A long context, as queries and keys.
    context: tuple[int, int]


class Trial(NamedTuple):
    function: Callable[..., torch.Tensor]
    #: On the host. The function gets a copy of each on the device.
    inputs: Sequence[torch.Tensor]
    expected: torch.Tensor
    #: For the largest error, as a share of the largest expected value.
    limit: float
    compiled: bool = False
    #: Whether the inputs' sizes are traced as symbols.
    symbolic: bool = False

    def error(self) -> float:
        compiler = Compiler(enabled=self.compiled)
        function = compiler(self.function)
        sizes = compiler.rehearsal() if self.symbolic else nullcontext()
        with torch.inference_mode(), Compiler.unlimited(), sizes:
            result = function(*(each.to("hpu") for each in self.inputs)).cpu()
        if result.shape != self.expected.shape:
            return torch.inf
        actual, expected = result.double(), self.expected.double()
        same = (actual == expected) | (actual.isnan() & expected.isnan())
        gaps = (actual - expected).abs().nan_to_num(torch.inf, torch.inf).masked_fill(same, 0)
        scale = expected.nan_to_num(0, 0, 0).abs().max().item()
        return gaps.max().item() / (scale or 1.0)


def noise(*shape: int, scale: float = 1.0, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    return (scale * torch.randn(shape)).to(dtype)


def attended(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    bias: torch.Tensor | float = 0.0,
    sinks: torch.Tensor | None = None,
) -> torch.Tensor:
    """Attention by its formula, in float32, on `[batch, heads, tokens, width]`."""
    group = query.shape[1] // key.shape[1]
    key, value = (x.float().repeat_interleave(group, 1) for x in (key, value))
    scores = query.float() @ key.mT * query.shape[-1] ** -0.5 + bias
    if sinks is None:
        return scores.softmax(-1) @ value
    column = sinks.float().view(1, -1, 1, 1).expand(*scores.shape[:3], 1)
    return torch.cat((scores, column), -1).softmax(-1)[..., :-1] @ value


def causal_bias(queries: int, keys: int, window: int | None = None) -> torch.Tensor:
    """The last query goes with the last key. A `window` counts the query's own key."""
    behind = torch.arange(keys - queries, keys).unsqueeze(1) - torch.arange(keys)
    unseen = (behind < 0) | (behind >= (window or keys))
    return torch.zeros(1, 1, queries, keys).masked_fill(unseen, -torch.inf)


@contextmanager
def fallbacks() -> Iterator[list[str]]:
    """When the block has ended, the list holds the ops that the bridge ran on the host in it."""
    from habana_frameworks.torch.hpu.metrics import metric_localcontext

    names: list[str] = []
    with metric_localcontext("cpu_fallback") as metric:
        yield names
    names += sorted(dict(metric.stats())["FallbackOps"])


def said_of(names: Sequence[str]) -> str:
    return (
        f"These ops fell back to the CPU: {', '.join(names)}."
        if names
        else "No op fell back to the CPU."
    )
