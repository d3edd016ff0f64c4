"""Turns dynamo's graph into the aten ops that Habana's compiler would be handed."""

from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import torch
from torch.fx import Graph, GraphModule, Node


class Lowered(NamedTuple):
    """A functional graph, with the backward pass if it has one. Its sizes are the first call's."""

    graph: Graph
    #: The tensors that it was called with, by their placeholders.
    inputs: dict[Node, torch.Tensor]
    #: Whether dynamo traced any size as a symbol.
    symbolic: bool


class _Traced(Exception):
    """Ends AOTAutograd's work, once it has a graph to show."""


def lower(module: GraphModule, inputs: Sequence[object]) -> Lowered:
    """Traces on fake tensors of its own, so that it adds no guard to dynamo's."""
    from torch._functorch.aot_autograd import aot_function
    from torch._guards import compile_context, tracing
    from torch._subclasses import FakeTensorMode
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    tensors = [each for each in inputs if isinstance(each, torch.Tensor)]
    known = [_concrete(each) for each in inputs]

    def run(*given: torch.Tensor) -> Any:
        rest = iter(given)
        return module(*(next(rest) if isinstance(x, torch.Tensor) else x for x in known))

    def stop(gm: GraphModule, example_inputs: object, **options: object) -> NoReturn:
        raise _Traced(gm.graph)

    trace = aot_function(run, stop, partition_fn=stop, keep_inference_input_mutations=True)
    mode = FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv(), static_shapes=True)
    with tracing(None), compile_context(None):
        with mode:
            fakes = [_stand_in(each) for each in tensors]
        try:
            trace(*fakes)
        except _Traced as traced:
            (graph,) = traced.args
    placeholders = graph.find_nodes(op="placeholder")
    symbolic = any(isinstance(each, torch.SymInt) for each in inputs)
    return Lowered(graph, dict(zip(placeholders, tensors, strict=False)), symbolic)


def _concrete(value: object) -> object:
    return value.node.hint if isinstance(value, torch.SymInt | torch.SymFloat) else value


def _stand_in(tensor: torch.Tensor) -> torch.Tensor:
    """It shares no memory with another, so AOTAutograd keeps one placeholder for each input."""
    fake = torch.empty_strided(
        tensor.shape, tensor.stride(), dtype=tensor.dtype, device=tensor.device
    )
    if not (tensor.requires_grad and torch.is_grad_enabled()):
        return fake
    return fake.requires_grad_() if tensor.is_leaf else fake.requires_grad_().clone()


def name_of(node: object) -> str:
    """Such as `where` for any overload of `aten.where`, and empty for what is no op."""
    is_op = isinstance(node, Node) and isinstance(node.target, torch._ops.OpOverload)
    return node.target.overloadpacket.__name__ if is_op else ""  # type: ignore[attr-defined]


def value_of(node: Any) -> Any:
    """The fake result of a node."""
    return node.meta.get("val")


def is_view(node: Node) -> bool:
    return name_of(node) == "_unsafe_view" or bool(name_of(node) and node.target.is_view)  # type: ignore[union-attr]
