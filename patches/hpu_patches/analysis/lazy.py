"""Which names a module-level `__getattr__` serves, and from where."""

import ast
import re
from collections.abc import Iterator
from functools import lru_cache

from hpu_patches.analysis.modules import Module
from hpu_patches.analysis.noting import SERVES
from hpu_patches.analysis.outline import import_bindings
from hpu_patches.analysis.syntax import (
    FUNCTIONS,
    Function,
    dotted,
    first_parameter,
    last_name,
    statements,
    string,
)

_PATH = re.compile(r"\.*[A-Za-z_][\w.]*(:[\w.]+)?")


def lazy_sources(module: Module, name: str) -> list[str] | None:
    """Targets that the module's `__getattr__` may take `name` from, or None if it refuses it."""
    served, is_complete = served_names(module.asked(SERVES, name))
    return served.get(name, None if is_complete else [])


@lru_cache(maxsize=64)
def served_names(module: Module) -> tuple[dict[str, list[str]], bool]:
    """Every string that the hook can compare a name with, and whether it serves no others."""
    hook = module.statement(module.scope["__getattr__"][-1])
    if not isinstance(hook, FUNCTIONS):
        return {}, False
    served: dict[str, list[str]] = {}
    for root in (hook, *_globals_read_by(hook, module)):
        for node in ast.walk(root):
            if text := string(node):
                served.setdefault(text, [])
            elif isinstance(node, (ast.ImportFrom, ast.Dict)):
                for name, source in _sources(node):
                    served.setdefault(name, []).append(module.absolute(source))
    return served, _only_serves_listed_names(hook)


def _globals_read_by(hook: Function, module: Module) -> Iterator[ast.stmt]:
    for name in sorted({node.id for node in ast.walk(hook) if isinstance(node, ast.Name)}):
        for binding in module.scope.get(name, ()):
            if binding.kind in ("variable", "function"):
                yield module.statement(binding)


def _only_serves_listed_names(hook: Function) -> bool:
    name = first_parameter(hook)
    selects = False
    for node in ast.walk(hook):
        if isinstance(node, ast.Compare):
            selects |= dotted(node.left) == name
        elif isinstance(node, ast.Subscript):
            selects |= dotted(node.slice) == name
        elif isinstance(node, ast.Call) and last_name(node) == "get":
            selects |= name in map(dotted, node.args)
        elif isinstance(node, ast.Call) and last_name(node) in ("hasattr", "startswith"):
            return False
    return selects and any(isinstance(statement, ast.Raise) for statement in statements(hook.body))


def _sources(node: ast.ImportFrom | ast.Dict) -> Iterator[tuple[str, str]]:
    if isinstance(node, ast.ImportFrom):
        yield from import_bindings(node)
        return
    for key, value in zip(node.keys, node.values, strict=True):
        parts = [string(part) or "" for part in getattr(value, "elts", [value])]
        if (name := string(key)) and parts and all(map(_PATH.fullmatch, parts)):
            path = ":".join(parts[:2])
            spellings = [path] if ":" in path else [f"{path}:{name}", ":".join(path.rsplit(".", 1))]
            yield from ((name, spelling) for spelling in spellings)
