"""A definition reduced to what decides its effect, so that two releases' can be compared."""

import ast
import difflib
import re
from collections.abc import Iterator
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
)

_QUALIFIER = re.compile(r"('[^']*')|\b[A-Za-z_]\w*\.(?=[A-Za-z_])")
_ARITHMETIC = {"max", "min", "cdiv", "round_up", "len", "int"}
_CONTAINERS = (ast.Dict, ast.List, ast.Set, ast.Subscript, ast.Lambda, ast.ListComp, ast.DictComp)


class Change(NamedTuple):
    """The names that a definition has gained and lost."""

    added: list[str]
    removed: list[str]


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
    was, now = _behaviour(old), _behaviour(new)
    if was == now:
        return None
    before, after = (
        dict.fromkeys(name for name in re.findall(r"[A-Za-z_]\w{2,}", text) if not iskeyword(name))
        for text in (was, now)
    )
    return Change([n for n in after if n not in before], [n for n in before if n not in after])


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
    for site in frame.sites if frame else ():
        if site.frame is not frame or not isinstance(site.node, (ast.Assert, ast.Raise)):
            continue
        # The tests of earlier exits are guards too, but stand before the statement's own `if`.
        tests = [(guard.node, guard.taken) for guard in site.guards if guard.kind == "if"]
        if isinstance(site.node, ast.Assert):
            tests.append((site.node.test, False))
        elif not tests or not tests[-1][1] or any(g.kind == "except" for g in site.guards):
            continue
        test, fails_if = tests.pop()
        text = ast.unparse(ast.UnaryOp(ast.Not(), test) if fails_if else test)  # type: ignore[arg-type]
        conditions = tuple(ast.unparse(node) for node, taken in tests if taken)
        yield Requirement(site, text, conditions, frozenset(_inputs(test, site.frame)))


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


def _behaviour(symbol: Symbol) -> str:
    if not isinstance(symbol.node, (*FUNCTIONS, ast.ClassDef)):
        return ""
    return "\n".join(_statements(symbol.node.body))


def _statements(body: list[ast.stmt]) -> Iterator[str]:
    for statement in body:
        value = getattr(statement, "value", None)
        is_logging = (dotted(getattr(value, "func", None)) or "").startswith("logger.")
        if isinstance(statement, (ast.Pass, ast.Import, ast.ImportFrom)):
            continue
        if isinstance(statement, ast.Expr) and (isinstance(value, ast.Constant) or is_logging):
            continue
        if isinstance(statement, ast.AnnAssign):
            yield f"{ast.unparse(statement.target)} = {ast.unparse(value) if value else ''}"
        elif isinstance(statement, ast.Assert):
            yield f"assert {ast.unparse(statement.test)}"
        elif isinstance(statement, ast.Raise):
            yield f"raise {last_name(statement.exc)}"
        elif inner := list(blocks(statement)):
            fields = ("test", "target", "iter", "subject")
            heads = [
                *(getattr(statement, f, None) for f in fields),
                *getattr(statement, "items", []),
            ]
            yield " ".join([getattr(statement, "name", ""), *(ast.unparse(h) for h in heads if h)])
            for block in inner:
                yield from ("(", *_statements(block), ")")
        else:
            yield ast.unparse(statement)
