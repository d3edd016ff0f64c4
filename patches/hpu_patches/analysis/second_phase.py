"""Which of vLLM's functions are under way when it loads its general plugins."""

from collections.abc import Iterator
from functools import cached_property

from hpu_patches.analysis import graph, uses
from hpu_patches.analysis.frames import Site
from hpu_patches.analysis.modules import Module
from hpu_patches.analysis.resolver import Index
from hpu_patches.analysis.symbols import Symbol
from hpu_patches.analysis.syntax import last_name
from hpu_patches.analysis.vllm_ways import FIRST_CALLS

_LOADER = "load_general_plugins"


class SecondPhase:
    def __init__(self, index: Index) -> None:
        self._index = index

    @cached_property
    def modules(self) -> list[Module]:
        """The modules that may call `load_general_plugins`."""
        return self._index.packages["vllm"].holding(_LOADER)

    def call_under_way(self, target: Symbol) -> Site | None:
        """The call in a function, or in a class's constructor, that leads to the second phase."""
        module = target.module
        if module is None or not module.is_upstream:
            return None
        wanted = graph.bodies(self._index, target)
        if module in self.modules:
            calls = (site for function in wanted for site in graph.calls_in(function))
            if direct := next((site for site in calls if last_name(site.node) == _LOADER), None):
                return direct
        steps = (
            step
            for first in self._first_calls(module)
            for way in self._paths(first, ())
            for step in way
        )
        return next((site for function, site in steps if function in wanted), None)

    def _first_calls(self, module: Module) -> Iterator[Symbol]:
        for name in FIRST_CALLS:
            first = (
                self._index.name_in(module, name) if name.split(".")[0] in module.scope else None
            )
            if first and first.module is module:
                yield first

    @cached_property
    def _starters(self) -> set[str]:
        """How a function that calls the loader is itself called: by its name, or its class's."""
        paths = (site.frame.qualname.split(".") for site in uses.calls(self.modules, _LOADER))
        return {_LOADER, *(p[-2] if p[-1] in graph.CONSTRUCTORS else p[-1] for p in paths)}

    def _paths(
        self, called: Symbol, above: tuple[tuple[Symbol, Site], ...]
    ) -> Iterator[tuple[tuple[Symbol, Site], ...]]:
        """Each chain of calls within one module that ends in a call of a starter."""
        for function in graph.bodies(self._index, called):
            if any(function == caller for caller, _ in above):
                continue
            for site in graph.calls_in(function):
                path = (*above, (function, site))
                if last_name(site.node) in self._starters:
                    yield path
                    continue
                callee = graph.named_at(self._index, site.node.func, site.frame)  # type: ignore[attr-defined]
                if callee and callee.module is function.module:
                    yield from self._paths(callee, path)
