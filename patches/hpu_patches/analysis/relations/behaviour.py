"""A definition reduced to what decides its effect, so that two releases' can be compared."""

import ast
import difflib
import re
from collections.abc import Iterable, Iterator
from keyword import iskeyword
from typing import NamedTuple

from hpu_patches.analysis import Symbol
from hpu_patches.analysis.frames import Frame, Site
from hpu_patches.analysis.scanner import frame_of
from hpu_patches.analysis.syntax import (
    FUNCTIONS,
    blocks,
    dotted,
    effective_body,
    keyword,
    last_name,
    receiver_of,
)

_QUALIFIER = re.compile(r"('[^']*')|\b[A-Za-z_]\w*\.(?=[A-Za-z_])")
_ARITHMETIC = {"max", "min", "cdiv", "round_up", "len", "int"}
_CONTAINERS = (ast.Dict, ast.List, ast.Set, ast.Subscript, ast.Lambda, ast.ListComp, ast.DictComp)


class Change(NamedTuple):
    """The names that a definition has gained and lost, and the statements."""

    added: list[str]
    removed: list[str]
    new_lines: list[str]
    old_lines: list[str]


class Requirement(NamedTuple):
    """An `assert`, or a `raise` behind an `if`. The tests are source text."""

    site: Site
    test: str
    conditions: tuple[str, ...]
    #: The parameters and the fields of `self` that the test depends on, through locals too.
    inputs: frozenset[str]


def change(old: Symbol, new: Symbol) -> Change | None:
    """None if only prose, annotations, imports or logging differ."""
    if old.has_same_text(new):
        return None
    old_lines, new_lines = lines_of(old), lines_of(new)
    if old_lines == new_lines:
        return None
    was, now = "\n".join(old_lines), "\n".join(new_lines)
    before, after = (
        dict.fromkeys(name for name in re.findall(r"[A-Za-z_]\w{2,}", text) if not iskeyword(name))
        for text in (was, now)
    )
    return Change(
        _only_in(after, before),
        _only_in(before, after),
        _only_in(new_lines, old_lines),
        _only_in(old_lines, new_lines),
    )


def _only_in(these: Iterable[str], those: Iterable[str]) -> list[str]:
    known = set(those)
    return [each for each in these if each not in known]


def changed_methods(old: ast.ClassDef, new: ast.ClassDef) -> list[str]:
    """The methods that a class has gained or lost, or whose statements differ."""
    was, now = (
        {
            node.name: list(_statements(node.body))
            for node in cls.body
            if isinstance(node, FUNCTIONS)
        }
        for cls in (old, new)
    )
    return [name for name in now | was if was.get(name) != now.get(name)]


def diff(old: Symbol, new: Symbol) -> str:
    lines = difflib.unified_diff(old.source.splitlines(), new.source.splitlines(), lineterm="", n=2)
    return "\n".join("@@" if line.startswith("@@") else line for line in list(lines)[3:])


def only_raises(function: Symbol, exception: str | None = None) -> bool:
    if (exception and not function.spells(exception)) or function.function is None:
        return False
    body = effective_body(function.function)
    return len(body) == 1 and isinstance(body[0], ast.Raise)


def constant_result(function: Symbol) -> str | None:
    """The literal that a function returns, if it does nothing else."""
    body = effective_body(function.function) if function.function else None
    if not body or len(body) > 1 or not isinstance(body[0], ast.Return):
        return None
    result = body[0].value or ast.Constant(None)
    return ast.unparse(result) if isinstance(result, ast.Constant) else None


def first_values(variable: Symbol) -> frozenset[str]:
    """The arithmetic and literals that a variable starts out as. Empty if it is anything else."""
    found = []
    for binding in variable.bindings:
        if variable.module is None or binding.detail not in ("", "__init__"):
            continue
        statement = variable.module.statement(binding)
        value = getattr(statement, "value", None)
        if last_name(value) in ("field", "Field"):
            value = keyword(value, "default")
        if value and not isinstance(getattr(statement, "targets", [None])[0], ast.Tuple):
            found.append(value)
    if any(
        isinstance(value, _CONTAINERS)
        or (isinstance(value, ast.Call) and last_name(value) not in _ARITHMETIC)
        for value in found
    ):
        return frozenset()
    # `self.config.size` and `config.size` are one value, reached in two ways.
    return frozenset(_QUALIFIER.sub(lambda match: match[1] or "", ast.unparse(v)) for v in found)


def requirements(function: Symbol) -> Iterator[Requirement]:
    frame = frame_of(function) if function.kind == "function" else None
    own = (site for site in frame.sites if site.frame is frame) if frame else ()
    checks = (site for site in own if isinstance(site.node, (ast.Assert, ast.Raise)))
    return filter(None, map(_requirement, checks))


def _requirement(site: Site) -> Requirement | None:
    # The tests of earlier exits are guards too, but stand before the statement's own `if`.
    tests = [(guard.node, guard.taken) for guard in site.guards if guard.kind == "if"]
    if isinstance(site.node, ast.Assert):
        tests.append((site.node.test, False))
    elif not tests or not tests[-1][1] or any(g.kind == "except" for g in site.guards):
        return None
    test, fails_if = tests.pop()
    text = ast.unparse(ast.UnaryOp(ast.Not(), test) if fails_if else test)  # type: ignore[arg-type]
    conditions = tuple(ast.unparse(node) for node, taken in tests if taken)
    return Requirement(site, text, conditions, frozenset(_inputs(test, site.frame)))


def _inputs(test: ast.AST, frame: Frame) -> set[str]:
    pending, seen, found = [test], set(), set()
    for node in (part for tree in pending for part in ast.walk(tree)):
        name = dotted(node) or ""
        if name in seen or name.count(".") > name.startswith("self."):
            continue
        seen.add(name)
        assignments = frame.locals.get(name, [])
        if name.startswith("self.") or any(local.origin == "parameter" for local in assignments):
            found.add(name)
        pending += [local.node for local in assignments if local.origin in ("value", "element")]
    return found - {"self"}


def lines_of(symbol: Symbol) -> list[str]:
    """A definition's statements, one to a line, without what does not decide its effect."""
    is_block = isinstance(symbol.node, (*FUNCTIONS, ast.ClassDef))
    return list(_statements(symbol.node.body)) if is_block else []  # type: ignore[union-attr]


def _statements(body: list[ast.stmt]) -> Iterator[str]:
    for statement in filter(_has_effect, body):
        if isinstance(statement, ast.AnnAssign):
            value = statement.value
            yield f"{ast.unparse(statement.target)} = {ast.unparse(value) if value else ''}"
        elif isinstance(statement, ast.Assert):
            yield f"assert {ast.unparse(statement.test)}"
        elif isinstance(statement, ast.Raise):
            yield f"raise {last_name(statement.exc)}"
        elif inner := list(blocks(statement)):
            yield _heading(statement)
            for block in inner:
                yield from ("(", *_statements(block), ")")
        else:
            yield ast.unparse(statement)


def _has_effect(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Expr):
        is_logging = dotted(receiver_of(statement.value)) == "logger"
        return not (is_logging or isinstance(statement.value, ast.Constant))
    return not isinstance(statement, (ast.Pass, ast.Import, ast.ImportFrom))


def _heading(statement: ast.stmt) -> str:
    heads = [getattr(statement, field, None) for field in ("test", "target", "iter", "subject")]
    heads += getattr(statement, "items", [])
    return " ".join([getattr(statement, "name", ""), *map(ast.unparse, filter(None, heads))])
