"""Find modules without running them, import implementations, and serve aliased modules."""

import importlib
import importlib.abc
import importlib.util
import pkgutil
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from types import ModuleType

from hpu_patches.loader import import_hook
from hpu_patches.loader.refusals import NotYet
from hpu_patches.manifest.references import resolve_alias

_HALF_BUILT = re.compile(r"partially initialized module '([^']+)'|circular import")


def exists(name: str, known: dict[str, list[str]] | None = None) -> bool:
    """`known` keeps the packages that were found, for a run of questions."""
    return _search_path(name, {} if known is None else known) is not None


def _search_path(name: str, known: dict[str, list[str]]) -> list[str] | None:
    """Where a module's children are, or None. `find_spec` would import the module's parents."""
    if name in sys.modules:
        module = sys.modules[name]
        return None if module is None else list(getattr(module, "__dict__", {}).get("__path__", []))
    if name in known:
        return known[name]
    parent = name.rpartition(".")[0]
    if parent:
        finders = map(pkgutil.get_importer, _search_path(parent, known) or [])
        specs = [finder.find_spec(name) for finder in finders if finder is not None]
    else:
        specs = [importlib.util.find_spec(name)]
    if not (found := [spec for spec in specs if spec is not None]):
        return None
    known[name] = [folder for spec in found for folder in spec.submodule_search_locations or []]
    return known[name]


def import_finished(name: str) -> None:
    """Import a module, or raise NotYet if it is part of an import cycle that has to unwind."""
    with waiting_for_cycles():
        # Unlike importlib.import_module, this gives way when two threads wait for each other.
        __import__(name)
    if import_hook.is_importing(name):
        raise NotYet(name)


@contextmanager
def waiting_for_cycles() -> Iterator[None]:
    """Turn the error of an import that ran into a half-built module into NotYet."""
    try:
        yield
    except (ImportError, AttributeError) as error:
        cycle = _HALF_BUILT.search(str(error))
        if cycle and cycle[1] and import_hook.is_importing(cycle[1]):
            raise NotYet(cycle[1]) from error
        if cycle and (under_way := import_hook.imports_under_way()):
            raise NotYet(under_way[0]) from error
        raise


class ModuleAliases(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Makes a missing module name import the module of another name, which runs only once."""

    def __init__(self) -> None:
        self._aliases: dict[str, str] = {}
        self._missing_parents: set[str] = set()
        self._served: set[str] = set()
        self._made_packages: list[ModuleType] = []

    def add(self, name: str, to: str) -> None:
        parent = name.rpartition(".")[0]
        while parent and not exists(resolve_alias(parent, self._aliases)):
            self._missing_parents.add(parent)
            parent = parent.rpartition(".")[0]
        self._aliases[name] = to
        import_hook.put_first(self)
        if parent:
            import_hook.subscribe(parent, self._make_package)
            if parent in sys.modules:
                self._make_package(parent)

    def remove_all(self) -> None:
        import_hook.unsubscribe(self._make_package)
        if self in sys.meta_path:
            sys.meta_path.remove(self)
        for name in sorted(self._served, reverse=True):
            module = sys.modules.pop(name, None)
            parent, _, child = name.rpartition(".")
            members = getattr(sys.modules.get(parent), "__dict__", {})
            is_real_child = getattr(module, "__name__", "") == f"{members.get('__name__')}.{child}"
            if members.get(child) is module and (
                name in self._missing_parents or not is_real_child
            ):
                members.pop(child, None)
        for module in self._made_packages:
            del module.__path__

    def _make_package(self, name: str) -> None:
        """Python looks for `a.b` only if `a` is a package, which it may be on other releases."""
        module = sys.modules[name]
        if "__path__" not in vars(module):
            module.__path__ = []
            self._made_packages.append(module)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        real = resolve_alias(name, self._aliases)
        if (real != name and exists(real)) or name in self._missing_parents:
            return ModuleSpec(name, self, is_package=True)
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        self._served.add(name)
        real = resolve_alias(name, self._aliases)
        if real != name and exists(real):
            # While the real module runs, a cycle back to this name must not find an empty one.
            module.__getattr__ = lambda member: getattr(sys.modules.get(real), member)  # type: ignore[method-assign]
            __import__(real)
            sys.modules[name] = sys.modules[real]
