"""`hpu_backend` for torch.compile: one recipe for each graph and set of input shapes.

A recipe here is dynamo's graph as it is. Nothing is lowered or fused, so it costs no time to build.
Strict mode also has `graphs` review it.
"""

import os
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

import torch

from . import card, graphs, native
from .graphs.placement import COMPILED_NAMESPACES
from .recipe import Recipe, only_computes
from .symbols import refuse_unknown_sizes

_REGISTRY = "torch._dynamo.backends.registry"
# The bridge's options, with their defaults. Those below the first two change nothing here.
_OPTIONS = {
    "force_static_compile": False,
    "use_eager_fallback": True,
    "decomposition_mode": "habana",
    "discard_frozen_params": False,
    "enable_allreduce_graph_split": True,
    "enable_sfg": False,
    "inference": True,
    "keep_input_mutations": True,
    "reassign_copy_": True,
    "reassign_full_copy": True,
    "reinplace_add": True,
    "remove_unnecessary_clones": True,
    "use_boxed_input": True,
    "use_compiled_recipes": True,
    "use_cpp_partitioner": True,
    "use_graph_freezing": False,
    "use_inplace_allreduce": True,
    "use_inplace_index_copy": True,
}
_VARIABLES = {
    "force_static_compile": "PT_HPU_FORCE_STATIC_COMPILE",
    "use_eager_fallback": "PT_HPU_USE_EAGER_FALLBACK",
}
#: The bridge's `config` module, once a program has imported it and so may change it.
defaults: dict[str, Any] | None = None
_compilations = 0
_nodes_outside_recipes: list[str] = []


def default_options() -> dict[str, Any]:
    given = {option: os.environ.get(name, "").lower() for option, name in _VARIABLES.items()}
    return _OPTIONS | {
        name: word in ("1", "true", "yes", "on") for name, word in given.items() if word
    }


def compilations() -> int:
    return _compilations


def nodes_outside_recipes() -> list[str]:
    return _nodes_outside_recipes


def hpu_backend(
    graph: torch.fx.GraphModule,
    example_inputs: list[Any],
    options: dict[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    if unknown := set(options or ()) - set(_OPTIONS):
        raise ValueError(f"The simulated hpu_backend has no option {sorted(unknown)}")
    options = {**(defaults or default_options()), **(options or {})}
    refuse_unknown_sizes(graph.graph, options["force_static_compile"])
    if card.current().strict:
        outside = graphs.review(graph, example_inputs)
        if outside and not options["use_eager_fallback"]:
            raise RuntimeError(
                f"use_eager_fallback is off, and no recipe can hold {', '.join(outside)}."
                f"{card.STRICT_NOTE}"
            )
        _nodes_outside_recipes.extend(outside)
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


def _is_foreign(target: object) -> bool:
    op = getattr(target, "overloadpacket", target)
    return (
        isinstance(op, torch._ops.OpOverloadPacket)
        and op._qualified_op_name.partition("::")[0] not in COMPILED_NAMESPACES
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
