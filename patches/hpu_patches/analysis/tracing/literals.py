"""Follow names to the literals that they stand for, and unroll loops over literals."""

import ast
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

from hpu_patches.analysis.frames import Frame, Local
from hpu_patches.analysis.syntax import last_name, string
from hpu_patches.analysis.tracing.base import Tracing

_MAX_HOPS = 8


class Expression(NamedTuple):
    node: ast.AST
    frame: Frame


def literal(tracer: Tracing, node: ast.AST, frame: Frame) -> Expression:
    """The expression behind a name that is assigned once, in the plugin. Else the node itself."""
    for _ in range(_MAX_HOPS):
        found = _assigned_once(tracer, node, frame)
        if found is None:
            break
        node, frame = found
    return Expression(node, frame)


def text(tracer: Tracing, node: ast.AST, frame: Frame) -> str | None:
    """The string that an expression comes to, through constants, f-strings and `+`."""
    node, frame = literal(tracer, node, frame)
    if isinstance(node, ast.FormattedValue) and node.format_spec is None:
        return text(tracer, node.value, frame)
    if isinstance(node, ast.JoinedStr):
        parts: Sequence[ast.AST] = node.values
    elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
        parts = node.left, node.right
    else:
        return string(node)
    # `name = name + "x"` would lead back here for ever.
    texts = [tracer.memo.once((text, part), None, text, tracer, part, frame) for part in parts]
    return None if None in texts else "".join(texts)


def rounds(tracer: Tracing, nodes: Sequence[ast.AST], frame: Frame) -> list[list[Expression]]:
    """What the nodes are in each round of the loops over literals whose variables they are.

    For `for name, value in {"a": f, "b": g}.items()`, the nodes `name` and `value` give the two
    rows `"a", f` and `"b", g`. Nodes in no such loop give one row, of themselves.
    """
    loops: dict[ast.AST, list[Expression]] = {}
    variables: dict[ast.AST, Local] = {}
    for node in nodes:
        home, found = tracer.reaching(node, frame) if isinstance(node, ast.Name) else (None, [])
        if home and len(found) == 1 and found[0].origin == "element":  # noqa: SIM102
            if items := _items(tracer, found[0].node, home):
                loops[found[0].node], variables[node] = items, found[0]
    rows = []
    for choice in product(*loops.values()):
        current = dict(zip(loops, choice, strict=True))
        parts = (
            _part(tracer, current[local.node], local.path) if (local := variables.get(n)) else None
            for n in nodes
        )
        rows.append([part or Expression(n, frame) for part, n in zip(parts, nodes, strict=True)])
    return rows


def _assigned_once(tracer: Tracing, node: ast.AST, frame: Frame) -> Expression | None:
    found: list[Local] = []
    home = frame
    if isinstance(node, ast.Name):
        home, found = tracer.bound_to(node, frame)
    if isinstance(node, ast.Attribute) or (found and found[0].origin == "import"):
        symbol = tracer.symbol(node, frame)
        if not (symbol and symbol.module and symbol.kind == "variable") or symbol.owner:
            return None
        home, found = tracer.global_assignments(symbol.module, symbol.name)
    if len(found) != 1 or found[0].path or found[0].origin not in ("value", "annotation"):
        return None
    value = found[0].node if found[0].origin == "value" else getattr(found[0].node, "value", None)
    return Expression(value, home) if value else None


def _items(tracer: Tracing, node: ast.AST, frame: Frame) -> list[Expression]:
    node, frame = literal(tracer, node, frame)
    view = last_name(node) if isinstance(node, ast.Call) else "keys"
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        node, frame = literal(tracer, node.func.value, frame)
    items: Sequence[ast.AST | None] = getattr(node, "elts", []) if view == "keys" else []
    if isinstance(node, ast.Dict):
        pairs = [ast.Tuple([k, v]) for k, v in zip(node.keys, node.values, strict=True) if k]
        views: dict[str, Sequence[ast.AST | None]] = {"keys": node.keys, "values": node.values}
        items = pairs if view == "items" else views.get(view, [])
    return [Expression(item, frame) for item in items if item]


def _part(tracer: Tracing, item: Expression, path: tuple[int, ...]) -> Expression | None:
    for position in path:
        node, frame = literal(tracer, *item)
        parts = getattr(node, "elts", [])
        if position >= len(parts):
            return None
        item = Expression(parts[position], frame)
    return item
