"""Which symbolic sizes `hpu_backend` refuses.

To compile a recipe, the bridge turns each input's sizes into a range of integers. It takes the
range that dynamo knows if that is small enough, and otherwise the size that dynamo saw. An unbacked
size has none, and that conversion is what fails. Under `force_static_compile`, vllm-gaudi passes
unbacked sizes on cards.
"""

from typing import Any

import torch

from . import card

_MESSAGE = "Cannot convert symbols to int"
_LARGEST_RANGE = 10_000_000  # The bridge's MAX_UPPER_SIZE.


def refuse_unknown_sizes(graph: torch.fx.Graph, force_static_compile: bool) -> None:
    """Raises the TypeError that a card is known to, or in strict mode one that it may."""
    inputs = [node.meta.get("example_value") for node in graph.find_nodes(op="placeholder")]
    if not force_static_compile and any(map(_has_unbounded_size, inputs)):
        raise TypeError(f"{_MESSAGE}: an input of this graph has an unbacked size")
    if card.current().strict:
        _refuse_unless_found_by_dynamo(graph)


def _has_unbounded_size(value: Any) -> bool:
    from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

    shape = value.shape if isinstance(value, torch.Tensor) else ()
    sizes: list[Any] = [size for size in shape if isinstance(size, torch.SymInt)]
    return any(
        size.node.shape_env.bound_sympy(size.node.expr).upper > _LARGEST_RANGE
        for size in sizes
        if free_unbacked_symbols(size)
    )


def _refuse_unless_found_by_dynamo(graph: torch.fx.Graph) -> None:
    """Only the sizes that dynamo itself found to vary are widely used on cards."""
    from torch.fx.experimental.symbolic_shapes import free_symbols, free_unbacked_symbols

    declared_dynamic = not torch._dynamo.config.assume_static_by_default
    refused_symbols = free_symbols if declared_dynamic else free_unbacked_symbols
    for node in graph.nodes:
        value = node.meta.get("example_value")
        if isinstance(value, torch.Tensor | torch.SymInt) and refused_symbols(value):
            cause = "dynamic=True" if declared_dynamic else "an unbacked size"
            raise TypeError(f"{_MESSAGE}: this graph has {cause}.{card.STRICT_NOTE}")
