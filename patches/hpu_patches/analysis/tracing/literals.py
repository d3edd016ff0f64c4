"""Follow names to the literals that they stand for, and unroll loops over literals."""

import ast
from collections.abc import Iterator, Sequence

from hpu_patches.analysis.frames import Frame, Local, Site
from hpu_patches.analysis.syntax import last_name, string
from hpu_patches.analysis.tracing.base import Tracing
from hpu_patches.analysis.tracing.evaluation import Evaluator
from hpu_patches.analysis.tracing.scopes import Expression, Names, Scope

_MAX_HOPS = 8
# Nested loops multiply, and nobody patches that many names on purpose.
_MAX_ROUNDS = 2000


def literal(tracer: Tracing, node: ast.AST, frame: Frame) -> Expression:
    """The expression behind a name that is assigned once, in the plugin. Else the node itself."""
    for _ in range(_MAX_HOPS):
        found = _assigned_once(tracer, node, frame)
        if found is None:
            break
        node, frame = found
    return Expression(node, frame)


def text(tracer: Tracing, node: ast.AST, frame: Frame) -> str | None:
    """The string that an expression comes to."""
    return string(node) or Evaluator(tracer).text(node, Scope(frame, {}))


def rounds(tracer: Tracing, site: Site) -> list[Scope]:
    """A scope for each time that a site runs, with the loops over literals around it unrolled.

    In `for name, value in {"a": f, "b": g}.items()`, there are two. A site in no such loop has one,
    without variables. Behind `if name in TABLE`, a site runs as if in `for name in TABLE`.
    """
    rows: list[Names] = [{}]
    for target, source in _loops_around(site):
        listed = [dict(_parts(tracer, target, item)) for item in items(tracer, *source)]
        if 0 < len(rows) * len(listed) <= _MAX_ROUNDS:
            rows = [row | more for row in rows for more in listed]
    return [Scope(site.frame, row) for row in rows]


def texts(tracer: Tracing, node: ast.AST, site: Site) -> list[str]:
    """The strings that an expression at a site comes to, in all of its rounds."""
    if found := string(node):
        return [found]
    each = (Evaluator(tracer).text(node, scope) for scope in rounds(tracer, site))
    return list(dict.fromkeys(filter(None, each)))


def written(node: ast.AST, scope: Scope) -> Expression:
    """An expression, or the item of the literal that it stands for in this round."""
    found = scope.names.get(node.id) if isinstance(node, ast.Name) else None
    return found if isinstance(found, Expression) else Expression(node, scope.frame)


def _loops_around(site: Site) -> Iterator[tuple[ast.expr, Expression]]:
    for guard in site.guards:
        node = guard.node
        if isinstance(node, ast.For):
            yield node.target, Expression(node.iter, guard.frame)
        elif isinstance(node, ast.Compare) and isinstance(node.left, ast.Name):
            is_among = isinstance(node.ops[0], ast.In if guard.taken else ast.NotIn)
            if is_among and guard.frame.function and _is_parameter(node.left.id, guard.frame):
                yield node.left, Expression(node.comparators[0], guard.frame)
    for frame in reversed(site.frame.chain):
        for clause in getattr(frame.node, "generators", ()):
            yield clause.target, Expression(clause.iter, frame)


def _is_parameter(name: str, frame: Frame) -> bool:
    return [local.origin for local in frame.locals.get(name, ())] == ["parameter"]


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
    value = found[0].value if len(found) == 1 and not found[0].path else None
    return Expression(value, home) if value else None


def items(tracer: Tracing, node: ast.AST, frame: Frame) -> list[Expression]:
    """What a loop over a literal, or over a view of a literal dict, goes through."""
    node, frame = literal(tracer, node, frame)
    view = last_name(node) if isinstance(node, ast.Call) else "keys"
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        node, frame = literal(tracer, node.func.value, frame)
    listed: Sequence[ast.AST | None] = getattr(node, "elts", []) if view == "keys" else []
    if isinstance(node, ast.Dict):
        pairs = [ast.Tuple([k, v]) for k, v in zip(node.keys, node.values, strict=True) if k]
        views: dict[str, Sequence[ast.AST | None]] = {"keys": node.keys, "values": node.values}
        listed = pairs if view == "items" else views.get(view, [])
    return [Expression(item, frame) for item in listed if item]


def _parts(tracer: Tracing, target: ast.expr, item: Expression) -> Iterator[tuple[str, Expression]]:
    if isinstance(target, ast.Name):
        yield target.id, item
    elif isinstance(target, (ast.Tuple, ast.List)):
        node, frame = literal(tracer, *item)
        for inner, part in zip(target.elts, getattr(node, "elts", ()), strict=False):
            yield from _parts(tracer, inner, Expression(part, frame))
