"""Which of vLLM's functions are under way when it loads its general plugins."""

import ast
from collections.abc import Iterator
from functools import cached_property

from hpu_patches.analysis import uses
from hpu_patches.analysis.frames import Site
from hpu_patches.analysis.modules import Module
from hpu_patches.analysis.resolver import Index
from hpu_patches.analysis.scanner import frame_of
from hpu_patches.analysis.symbols import Symbol
from hpu_patches.analysis.syntax import dotted, last_name
from hpu_patches.analysis.vllm_ways import FIRST_CALLS

_LOADER = "load_general_plugins"
_CONSTRUCTORS = ("__init__", "__post_init__")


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
        wanted = set(self._bodies(target))
        for function in wanted if module in self.modules else ():
            if site := next((s for s in _calls(function) if last_name(s.node) == _LOADER), None):
                return site
        for name in FIRST_CALLS:
            first = (
                self._index.name_in(module, name) if name.split(".")[0] in module.scope else None
            )
            for path in self._paths(first, ()) if first and first.module is module else ():
                if site := next((site for function, site in path if function in wanted), None):
                    return site
        return None

    @cached_property
    def _starters(self) -> set[str]:
        """How a function that calls the loader is itself called: by its name, or its class's."""
        paths = (site.frame.qualname.split(".") for site in uses.calls(self.modules, _LOADER))
        return {_LOADER, *(p[-2] if p[-1] in _CONSTRUCTORS else p[-1] for p in paths)}

    def _paths(
        self, called: Symbol, above: tuple[tuple[Symbol, Site], ...]
    ) -> Iterator[tuple[tuple[Symbol, Site], ...]]:
        """Each chain of calls within one module that ends in a call of a starter."""
        for function in self._bodies(called):
            if any(function == caller for caller, _ in above):
                continue
            for site in _calls(function):
                path = (*above, (function, site))
                if last_name(site.node) in self._starters:
                    yield path
                elif (callee := self._callee(function, site)) and callee.module is function.module:
                    yield from self._paths(callee, path)

    def _callee(self, caller: Symbol, site: Site) -> Symbol | None:
        function = site.node.func  # type: ignore[attr-defined]
        if caller.owner and last_name(getattr(function, "value", None)) == "super":
            return self._index.inherited(self._index.mro(caller.owner)[1:], function.attr)
        name = dotted(function)
        return self._index.name_in(caller.module, name) if name and caller.module else None

    def _bodies(self, symbol: Symbol) -> list[Symbol]:
        """The functions that a call of the symbol runs."""
        if symbol.kind != "class":
            return [symbol] if symbol.kind == "function" else []
        members = (self._index.member(symbol, name) for name in _CONSTRUCTORS)
        return [member for member in members if member and member.kind == "function"]


def _calls(function: Symbol) -> list[Site]:
    frame = frame_of(function)
    return [site for site in frame.sites if isinstance(site.node, ast.Call)] if frame else []
