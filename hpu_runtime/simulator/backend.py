"""`hpu_backend` for torch.compile: one recipe for each graph and set of input shapes.

A recipe here is dynamo's graph as it is. Nothing is lowered or fused, so it costs no time to build.
"""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

import torch

from . import native
from .recipe import Recipe, only_computes

_REGISTRY = "torch._dynamo.backends.registry"
_OPTIONS = {"force_static_compile"}
_COMPILED_NAMESPACES = {"aten", "prims", "hpu", "hpu_simulator"}
_compilations = 0


def compilations() -> int:
    return _compilations


def hpu_backend(
    graph: torch.fx.GraphModule, example_inputs: list[Any], options: dict[str, Any] | None = None
) -> Callable[..., Any]:
    if unknown := set(options or ()) - _OPTIONS:
        raise ValueError(f"The simulated hpu_backend has no option {sorted(unknown)}")
    _refuse_dynamic_shapes(graph)
    # A card's compiler cannot see into other libraries' ops, so what they do is eager work.
    foreign = [node for node in graph.graph.nodes if _is_foreign(node.target)]
    for node in foreign:
        node.target = _eagerly(node.target)
    graph.recompile()
    forward, replayable = graph.forward, not foreign and only_computes(graph.graph)
    # Dynamo passes each symbolic size as an integer input, so these tell the shapes apart.
    sizes = [i for i, example in enumerate(example_inputs) if isinstance(example, torch.SymInt)]
    recipes: dict[tuple[int, ...], Recipe] = {}

    def run(*inputs: Any) -> Any:
        global _compilations
        shapes = tuple([inputs[i] for i in sizes])
        if shapes not in recipes:
            recipes[shapes] = Recipe(forward, replayable)
            _compilations += 1
        return recipes[shapes](inputs)

    return run


def _refuse_dynamic_shapes(graph: torch.fx.GraphModule) -> None:
    """A card specializes the sizes that dynamo found to vary, but not those declared dynamic."""
    from torch.fx.experimental.symbolic_shapes import free_symbols, free_unbacked_symbols

    declared_dynamic = not torch._dynamo.config.assume_static_by_default
    refused_symbols = free_symbols if declared_dynamic else free_unbacked_symbols
    for node in graph.graph.nodes:
        value = node.meta.get("example_value")
        if isinstance(value, torch.Tensor | torch.SymInt) and refused_symbols(value):
            raise TypeError("Cannot convert symbols to int")


def _is_foreign(target: object) -> bool:
    op = getattr(target, "overloadpacket", target)
    return (
        isinstance(op, torch._ops.OpOverloadPacket)
        and op._qualified_op_name.partition("::")[0] not in _COMPILED_NAMESPACES
    )


def _eagerly(op: Callable[..., Any]) -> Callable[..., Any]:
    def foreign_op(*args: Any, **kwargs: Any) -> Any:
        return native.call(op, args, kwargs, compiled=False)

    return foreign_op


def register() -> None:
    if _REGISTRY in sys.modules:
        _add_to(sys.modules[_REGISTRY])
    else:
        sys.meta_path.insert(0, _RegisterOnImport())


def _add_to(registry: ModuleType) -> None:
    registry.register_backend(hpu_backend, name="hpu_backend")


class _RegisterOnImport:
    """Waits for dynamo, which takes seconds to import and which many processes never need."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == _REGISTRY else None
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_register(module: ModuleType) -> None:
            execute(module)
            _add_to(module)

        spec.loader.exec_module = execute_and_register  # type: ignore[method-assign]
        return spec
