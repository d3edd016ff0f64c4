"""The value that a type annotation promises."""

import ast
from collections.abc import Callable

from hpu_patches.analysis import Index, Module, Symbol
from hpu_patches.analysis.syntax import (
    dotted,
    is_constant,
    keyword,
    last_name,
    parse_expression,
    string,
)
from hpu_patches.analysis.tracing.values import (
    NOTHING,
    Fixed,
    Instance,
    Items,
    Returning,
    Value,
    class_of,
    guessed,
    some_of,
)

_TRANSPARENT = {"Annotated", "ClassVar", "Final", "InitVar", "Optional", "SkipValidation"}
_SEQUENCES = {
    *("AsyncGenerator", "AsyncIterator", "Collection", "Generator", "Iterable", "Iterator"),
    *("List", "Sequence", "Set", "deque", "frozenset", "list", "set"),
}
_MAPPINGS = {"Dict", "Mapping", "MutableMapping", "OrderedDict", "defaultdict", "dict"}
_MAX_ALIAS_DEPTH = 8


def annotated(
    index: Index, node: ast.expr | None, module: Module, this: Value = None, depth: int = 0
) -> Value:
    """`this` is what `Self` stands for."""

    def inner(part: ast.expr | None) -> Value:
        return annotated(index, part, module, this, depth + 1)

    if node is None or depth > _MAX_ALIAS_DEPTH:
        return None
    if is_constant(node, None):
        return NOTHING
    if text := string(node):
        return inner(parse_expression(text))
    if isinstance(node, ast.BinOp):
        return some_of(map(inner, (node.left, node.right)))
    name = last_name(node)
    if not isinstance(node, ast.Subscript):
        if name == "Self":
            return this
        path = dotted(node)
        return _named(index, index.name_in(module, path), depth) if path else None
    return _subscripted(node, inner)


def _subscripted(node: ast.Subscript, inner: Callable[[ast.expr], Value]) -> Value:
    name = last_name(node)
    parts = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
    if not parts:
        return None
    if name in _TRANSPARENT:
        return inner(parts[0])
    if name == "Union":
        return some_of(map(inner, parts))
    if name in ("type", "Type"):
        return class_of(inner(parts[0]))
    if name == "Callable":
        return Returning(result) if (result := inner(parts[-1])) else None
    if name in ("tuple", "Tuple"):
        return _tuple(parts, inner)
    if name in _SEQUENCES:
        return Items(inner(parts[0]), inner(parts[0]))
    if name in _MAPPINGS:
        return Items(inner(parts[0]), inner(parts[-1]))
    return inner(node.value)


def _tuple(parts: list[ast.expr], inner: Callable[[ast.expr], Value]) -> Value:
    # People write `tuple[X]` for a tuple of any length.
    if len(parts) == 1 or is_constant(parts[-1], ...):
        return Items(inner(parts[0]), inner(parts[0]))
    is_open = any(isinstance(p, ast.Starred) or last_name(p) == "Unpack" for p in parts)
    return None if is_open else Fixed(tuple(map(inner, parts)))


def _named(index: Index, symbol: Symbol | None, depth: int) -> Value:
    if symbol is None or symbol.module is None:
        return None
    if symbol.kind == "class":
        return Instance(symbol)
    alias = getattr(symbol.node, "value", None) if symbol.kind == "variable" else None
    if isinstance(alias, ast.Call):  # A type variable is as good as its bound.
        alias = keyword(alias, "bound") if last_name(alias) == "TypeVar" else None
        return guessed(annotated(index, alias, symbol.module, None, depth + 1))
    return annotated(index, alias, symbol.module, None, depth + 1)
