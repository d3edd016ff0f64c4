"""Read the source of loaded modules, for what they have taken from a target."""

import ast
import copy
import sys
import warnings
from collections.abc import Iterator
from types import ModuleType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from hpu_patches.contracts.captures import Capture, Relay, Role, captures, dotted, relays
from hpu_patches.loader.rebind import globals_of
from hpu_patches.loader.sites import ABSENT

_readings: "WeakKeyDictionary[ModuleType, tuple[Any, Reading]]" = WeakKeyDictionary()


def package_modules(package: str) -> list[ModuleType]:
    """The loaded modules of a top-level package."""
    loaded = (m for name, m in tuple(sys.modules.items()) if name.partition(".")[0] == package)
    return list(dict.fromkeys(m for m in loaded if issubclass(type(m), ModuleType)))


def holders_of(package: str, objects: list[Any]) -> Iterator[ModuleType]:
    """The modules of a package that have a name for one of the objects."""
    wanted = set(map(id, objects))
    for module in package_modules(package):
        if not wanted.isdisjoint(map(id, tuple(globals_of(module).values()))):
            yield module


class Reading(NamedTuple):
    captures: list[Capture]
    relays: list[Relay]


def read(module: ModuleType, word: str) -> Reading:
    """What a module's source shows, which is parsed once and only if its text holds the word."""
    # A reload gives the module another spec.
    spec = globals_of(module).get("__spec__")
    if module in _readings and _readings[module][0] is spec:
        return _readings[module][1]
    text = _source(spec)
    if word not in text:
        return Reading([], [])
    tree = _parse(text)
    _readings[module] = spec, Reading(captures(tree), list(relays(tree)))
    return _readings[module][1]


def look_up(module: ModuleType, name: str) -> Any:
    """What a dotted name stands for, or ABSENT. No `__getattr__` or descriptor runs."""
    first, *rest = name.split(".")
    value = globals_of(module).get(first, ABSENT)
    for step in rest:
        if issubclass(type(value), ModuleType):
            value = globals_of(value).get(step, ABSENT)
        elif issubclass(type(value), type):
            value = next((vars(c)[step] for c in value.__mro__ if step in vars(c)), ABSENT)
        else:
            return ABSENT
    return value


def evaluate(module: ModuleType, capture: Capture, values: dict[str, Any]) -> Any:
    """A capture's expression, as if these dotted names had stood for these values."""
    placeholders = {f"_captured_{number}_": name for number, name in enumerate(values)}
    by_spelling = {
        spelling: placeholder
        for placeholder, name in placeholders.items()
        for spelling in (name, name.removeprefix(f"{capture.scope}."))
    }

    class Substitute(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> Any:
            placeholder = by_spelling.get(dotted(node) or "")
            return ast.Name(placeholder, ast.Load()) if placeholder else self.generic_visit(node)

    tree = ast.Expression(Substitute().visit(copy.deepcopy(capture.expression)))
    members = vars(look_up(module, capture.scope)) if capture.scope else {}
    # A field often has the name of its own type, and has no value yet when that is evaluated.
    is_type = capture.role is Role.FIELD_TYPE
    names = {**members, **globals_of(module)} if is_type else {**globals_of(module), **members}
    names.update((placeholder, values[name]) for placeholder, name in placeholders.items())
    return eval(compile(ast.fix_missing_locations(tree), "<capture>", "eval"), names)


def is_same(first: Any, second: Any) -> bool:
    """Equality that no tensor or array can confuse."""
    return first is second or (type(first) is type(second) and (first == second) is True)


def _source(spec: Any) -> str:
    try:
        return spec.loader.get_source(spec.name) or ""
    except (AttributeError, ImportError, SyntaxError, ValueError):
        return ""


def _parse(text: str) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Somebody else's invalid escape sequences.
        try:
            return ast.parse(text)
        except SyntaxError:  # The file has changed since it was imported.
            return ast.Module([], [])
