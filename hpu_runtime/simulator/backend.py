"""`hpu_backend` for torch.compile: one recipe for each graph and set of input shapes."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

import torch

from . import native

_REGISTRY = "torch._dynamo.backends.registry"
_OPTIONS = {"force_static_compile"}
_compilations = 0


def compilations() -> int:
    return _compilations


def hpu_backend(
    graph: torch.fx.GraphModule, example_inputs: list[Any], options: dict[str, Any] | None = None
) -> Callable[..., Any]:
    if unknown := set(options or ()) - _OPTIONS:
        raise ValueError(f"The simulated hpu_backend has no option {sorted(unknown)}")
    _refuse_unbacked_sizes(graph)
    recipes = set()

    def run(*inputs: Any) -> Any:
        global _compilations
        key = tuple(x.shape if isinstance(x, torch.Tensor) else x for x in inputs)
        if key not in recipes:
            recipes.add(key)
            _compilations += 1
        with native.compiled(True):
            return graph.forward(*inputs)

    return run


def _refuse_unbacked_sizes(graph: torch.fx.GraphModule) -> None:
    from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

    for node in graph.graph.nodes:
        value = node.meta.get("example_value")
        if isinstance(value, torch.Tensor) and free_unbacked_symbols(value):
            raise TypeError("Cannot convert symbols to int")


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
