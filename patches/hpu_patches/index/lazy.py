"""Which names a module-level `__getattr__` serves, and from where."""

import ast
import re
from collections.abc import Iterator

from hpu_patches.index.modules import Module
from hpu_patches.index.outline import import_bindings
from hpu_patches.index.syntax import (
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
    hook = module.statement(module.scope["__getattr__"][-1])
    if not isinstance(hook, FUNCTIONS):
        return []
    consulted = [hook, *_globals_read_by(hook, module)]
    nodes = [node for root in consulted for node in ast.walk(root)]
    if not any(string(node) == name for node in nodes) and _only_serves_listed_names(hook):
        return None
    return [module.absolute(source) for node in nodes for source in _sources(node, name)]


def _globals_read_by(hook: Function, module: Module) -> Iterator[ast.stmt]:
    for name in sorted({node.id for node in ast.walk(hook) if isinstance(node, ast.Name)}):
        for binding in module.scope.get(name, ()):
            if binding.kind in ("variable", "function"):
                yield module.statement(binding)


def _only_serves_listed_names(hook: Function) -> bool:
    name = first_parameter(hook)
    selects = raises = False
    for node in ast.walk(hook):
        if isinstance(node, ast.Compare):
            selects |= dotted(node.left) == name
        elif isinstance(node, ast.Subscript):
            selects |= dotted(node.slice) == name
        elif isinstance(node, ast.Call) and last_name(node) == "get":
            selects |= name in map(dotted, node.args)
        elif isinstance(node, ast.Call) and last_name(node) in ("hasattr", "startswith"):
            return False
    for statement in statements(hook.body):
        raises |= isinstance(statement, ast.Raise)
    return selects and raises


def _sources(node: ast.AST, name: str) -> Iterator[str]:
    if isinstance(node, ast.ImportFrom):
        yield from (source for bound, source in import_bindings(node) if bound == name)
    elif isinstance(node, ast.Dict):
        for key, value in zip(node.keys, node.values, strict=True):
            parts = [string(part) or "" for part in getattr(value, "elts", [value])]
            if string(key) == name and parts and all(map(_PATH.fullmatch, parts)):
                path = ":".join(parts[:2])
                yield from [path] if ":" in path else [f"{path}:{name}", _as_member(path)]


def _as_member(path: str) -> str:
    return ":".join(path.rsplit(".", 1))
