"""Call back when a module has finished importing, before its importer sees it.

A callback's error fails the import, and every later attempt at it. Our own code holds no lock
while a callback runs, since callbacks import and would deadlock against Python's module locks.
"""

import importlib.abc
import importlib.util
import sys
import threading
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import FrameType, ModuleType
from typing import Any

Callback = Callable[[str], None]

_callbacks: dict[str, list[Callback]] = {}
_exit_handlers: dict[str, Callable[[SystemExit], None]] = {}
_failures: dict[str, Exception] = {}
# Modules whose body is running under our loader, and those whose callbacks are.
_executing: set[str] = set()
_finishing: set[str] = set()
_searching: set[tuple[int, str]] = set()


def subscribe(name: str, callback: Callback) -> None:
    """Call back each time that the module finishes, also if it is half way through right now."""
    callbacks = _callbacks.setdefault(name, [])
    if callback not in callbacks:
        callbacks.append(callback)
    put_first(_FINDER)
    if name not in _executing and is_importing(name):
        _intercept_end(name)


def on_exit(name: str, handler: Callable[[SystemExit], None]) -> None:
    """While the module has a callback, let `handler` raise in place of its `sys.exit`."""
    _exit_handlers[name] = handler


def unsubscribe(callback: Callback) -> None:
    for name, callbacks in list(_callbacks.items()):
        if callback in callbacks:
            callbacks.remove(callback)
            _failures.pop(name, None)
        if not callbacks:
            del _callbacks[name]
            _exit_handlers.pop(name, None)
    if not _callbacks and _FINDER in sys.meta_path:
        sys.meta_path.remove(_FINDER)


def put_first(finder: Any) -> None:
    if sys.meta_path[0] is not finder:
        # A new list, since another thread may be walking the old one.
        sys.meta_path = [finder, *(other for other in sys.meta_path if other is not finder)]


def is_importing(name: str) -> bool:
    if name in _finishing:
        return False
    return name in _executing or getattr(_spec_of(name), "_initializing", False)


def is_loaded(name: str) -> bool:
    return sys.modules.get(name) is not None and not is_importing(name)


def is_fresh(name: str) -> bool:
    """Whether the module has just run for the first time, and no importer has seen it yet."""
    spec = _spec_of(name)
    return name in _finishing and type(spec) is ModuleSpec and getattr(spec, "_initializing", False)


def imports_under_way() -> list[str]:
    """The modules that this thread is in the middle of, outermost first."""
    names = []
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        name = frame.f_globals.get("__name__", "")
        if frame.f_code.co_name == "<module>" and is_importing(name):
            names.append(name)
        frame = frame.f_back
    return names[::-1]


def _spec_of(name: str) -> ModuleSpec | None:
    return getattr(sys.modules.get(name), "__spec__", None)


def _notify(name: str) -> None:
    parent_name, _, child = name.rpartition(".")
    parent = getattr(sys.modules.get(parent_name), "__dict__", {})
    # Python binds `package.child` only afterwards, but an implementation may use it.
    bound_early = child not in parent and name in sys.modules
    if bound_early:
        parent[child] = sys.modules[name]
    _finishing.add(name)
    try:
        for callback in list(_callbacks.get(name, ())):
            callback(name)
    except Exception as error:
        _failures[name] = error
        if bound_early:
            parent.pop(child, None)
        raise
    finally:
        _finishing.discard(name)


def _intercept_end(name: str) -> None:
    """Catch the end of an import that began before we subscribed.

    Its loader is already running. The one thing that importlib still does through an object that
    we can reach is to clear `spec._initializing`.
    """
    spec: Any = _spec_of(name)
    plain: Any = type(spec)
    if getattr(plain, "_intercepts", False):
        return

    def set_attribute(self: Any, attribute: str, value: object) -> None:
        if attribute != "_initializing" or value:
            return plain.__setattr__(self, attribute, value)
        try:
            # A module that raised has been taken out of sys.modules by now.
            if name in sys.modules:
                _notify(name)
        except BaseException:
            sys.modules.pop(name, None)
            raise
        finally:
            self.__class__ = plain
            self._initializing = False

    namespace = {"__setattr__": set_attribute, "_intercepts": True}
    spec.__class__ = type(plain.__name__, (plain,), namespace)


class _Loader(importlib.abc.Loader):
    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return self._loader.create_module(spec)

    def exec_module(self, module: ModuleType) -> None:
        name = self._spec.name
        self._spec.loader = module.__loader__ = self._loader
        if name in _failures:
            # Running the body again could fail in a way that hides the cause.
            raise _failures[name]
        _executing.add(name)
        try:
            self._loader.exec_module(module)
        except SystemExit as exit:
            if name in _exit_handlers:
                _exit_handlers[name](exit)
            raise
        finally:
            _executing.discard(name)
        if name in sys.modules:
            _notify(name)


class _Finder(importlib.abc.MetaPathFinder):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        # Another library's hook may delegate back to us, as we do to it.
        if name not in _callbacks or (search := (threading.get_ident(), name)) in _searching:
            return None
        _searching.add(search)
        try:
            finders = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
            spec = next(filter(None, (f.find_spec(name, path, target) for f in finders)), None)
        finally:
            _searching.discard(search)
        if spec is not None:
            if spec.loader is None:
                # A namespace package: importlib makes its loader along with the module.
                spec.loader = vars(importlib.util.module_from_spec(spec))["__loader__"]
            spec.loader = _Loader(spec)
        return spec


_FINDER = _Finder()
