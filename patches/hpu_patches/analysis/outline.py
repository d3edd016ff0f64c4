"""A module's outline: which names it binds and on which lines. Small enough to cache."""

import ast
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from hpu_patches.analysis.syntax import (
    FUNCTIONS,
    Function,
    assigned,
    blocks,
    dotted,
    first_parameter,
    last_name,
    receiver_of,
    statements,
    string,
)

#: Bound in a scope whose names are computed, so that any name may exist there.
ANY_NAME = "?"
_REGISTERING_METHODS = {"register_buffer", "register_parameter", "register_module", "add_module"}

Conditions = tuple[tuple[str, bool], ...]


class Binding(NamedTuple):
    """One statement that binds a name.

    `kind` is `class`, `function`, `variable`, `import`, `annotation` (a name with a type and no
    value) or `attribute` (assigned on `self`). `detail` is an import's `module` or `module:name`,
    with its leading dots, or the name of the method that assigns an attribute. `conditions` are
    the enclosing `if` tests, each with the branch that was taken. A class's `members` may be left
    for `Module.members` to find.
    """

    kind: str
    start: int
    line: int
    end: int
    column: int
    detail: str = ""
    conditions: Conditions = ()
    decorators: tuple[str, ...] = ()
    bases: tuple[str, ...] = ()
    members: "Scope | None" = None

    @property
    def typing_only(self) -> bool:
        return any(taken and test.endswith("TYPE_CHECKING") for test, taken in self.conditions)


Scope = dict[str, list[Binding]]


def outline(tree: ast.Module, with_members: bool = True) -> Scope:
    scope = _scope(tree.body, with_members)
    for function in tree.body:
        if isinstance(function, FUNCTIONS):
            for statement in statements(function.body):
                for name in statement.names if isinstance(statement, ast.Global) else ():
                    scope.setdefault(name, [_at("variable", statement)])
    return scope


def moved(scope: Scope, lines: int) -> Scope:
    """The outline of the same text, this many lines further down."""

    def shift(b: Binding) -> Binding:
        inner = b.members and moved(b.members, lines)
        return Binding(b.kind, b.start + lines, b.line + lines, b.end + lines, *b[4:9], inner)

    return {name: list(map(shift, bindings)) for name, bindings in scope.items()}


def from_json(scope: dict[str, Any]) -> Scope:
    return {name: [_from_row(row) for row in rows] for name, rows in scope.items()}


def _from_row(row: list[Any]) -> Binding:
    if row[9] is not None:
        row[9] = from_json(row[9])
    return Binding._make(row)


def import_bindings(statement: ast.Import | ast.ImportFrom) -> Iterator[tuple[str, str]]:
    """Each name that an import binds, with the `module` or `module:name` that it stands for."""
    for alias in statement.names:
        if isinstance(statement, ast.ImportFrom):
            module = "." * statement.level + (statement.module or "")
            yield alias.asname or alias.name, f"{module}:{alias.name}"
        elif alias.asname:
            yield alias.asname, alias.name
        else:
            package = alias.name.partition(".")[0]
            yield package, package


def definition(node: Function | ast.ClassDef, with_members: bool = True) -> Binding:
    if not isinstance(node, ast.ClassDef):
        return _at("function", node)
    bases = tuple(
        dotted(base.value if isinstance(base, ast.Subscript) else base) or ANY_NAME
        for base in node.bases
    )
    return _at("class", node)._replace(bases=bases, members=members(node) if with_members else None)


def members(cls: ast.ClassDef) -> Scope:
    scope = _scope(cls.body, True)
    for method in statements(cls.body):
        if isinstance(method, FUNCTIONS):
            for name, statement in assigned_attributes(method):
                scope.setdefault(name, []).append(_at("attribute", statement, method.name))
    return scope


def _at(kind: str, statement: ast.stmt, detail: str = "") -> Binding:
    decorators = getattr(statement, "decorator_list", ())
    start = decorators[0].lineno if decorators else statement.lineno
    end = statement.end_lineno or statement.lineno
    names = tuple(map(last_name, decorators))
    return Binding(kind, start, statement.lineno, end, statement.col_offset, detail, (), names)


def _scope(body: list[ast.stmt], with_members: bool) -> Scope:
    scope: Scope = {}
    for name, binding in _bindings(body, (), with_members):
        scope.setdefault(name, []).append(binding)
    return scope


def _bindings(
    body: Iterable[ast.stmt], conditions: Conditions, with_members: bool
) -> Iterator[tuple[str, Binding]]:
    for statement in body:
        for name, binding in _own_bindings(statement, with_members):
            yield name, binding._replace(conditions=conditions) if conditions else binding
        if isinstance(statement, ast.If):
            test = ast.unparse(statement.test)
            yield from _bindings(statement.body, (*conditions, (test, True)), with_members)
            yield from _bindings(statement.orelse, (*conditions, (test, False)), with_members)
        elif not isinstance(statement, (*FUNCTIONS, ast.ClassDef)):
            for block in blocks(statement):
                yield from _bindings(block, conditions, with_members)


def _own_bindings(statement: ast.stmt, with_members: bool) -> Iterator[tuple[str, Binding]]:
    if isinstance(statement, (*FUNCTIONS, ast.ClassDef)):
        yield statement.name, definition(statement, with_members)
    elif isinstance(statement, (ast.Import, ast.ImportFrom)):
        line, end = statement.lineno, statement.end_lineno or statement.lineno
        for name, source in import_bindings(statement):
            yield name, Binding("import", line, line, end, statement.col_offset, source)
    elif isinstance(statement, ast.Expr):
        call = statement.value
        if isinstance(call, ast.Call) and last_name(receiver_of(call)) == "globals":
            yield ANY_NAME, _at("variable", statement)
    elif type(statement).__name__ == "TypeAlias":
        yield statement.name.id, _at("variable", statement)  # type: ignore[attr-defined]
    else:
        bare = isinstance(statement, ast.AnnAssign) and statement.value is None
        for target in assigned(statement):
            if isinstance(target, ast.Name):
                yield target.id, _at("annotation" if bare else "variable", statement)
            elif isinstance(target, ast.Subscript) and last_name(target) == "globals":
                yield string(target.slice) or ANY_NAME, _at("variable", statement)


def assigned_attributes(method: Function) -> Iterator[tuple[str, ast.stmt]]:
    """The attributes that a method sets on its first parameter. ANY_NAME if they are computed."""
    owner = first_parameter(method)
    if owner is None or "staticmethod" in map(last_name, method.decorator_list):
        return
    pending = [method.body]
    while pending:
        for statement in statements(pending.pop()):
            if isinstance(statement, FUNCTIONS) and first_parameter(statement) != owner:
                pending.append(statement.body)
            elif isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
                name = _attribute_set_by(statement.value, owner)
                if name and not _reads(statement.value, owner, name):
                    yield name, statement
            else:
                for target in assigned(statement):
                    if not isinstance(target, ast.Attribute) or dotted(target.value) != owner:
                        continue
                    if not _reads(getattr(statement, "value", None), owner, target.attr):
                        yield ANY_NAME if target.attr == "__dict__" else target.attr, statement


def _reads(value: ast.AST | None, owner: str, name: str) -> bool:
    """An assignment that needs the attribute's old value cannot be what creates it."""
    while isinstance(value, (ast.Attribute, ast.Call, ast.Subscript, ast.BinOp)):
        if isinstance(value, ast.Attribute) and (value.attr, dotted(value.value)) == (name, owner):
            return True
        if isinstance(value, ast.Call) and any(_reads(part, owner, name) for part in value.args):
            return True
        value = getattr(value, "func", None) or getattr(value, "left", None) or value.value  # type: ignore[union-attr]
    return False


def _attribute_set_by(call: ast.Call, owner: str) -> str | None:
    callee, arguments = dotted(call.func), call.args
    if callee in ("setattr", "object.__setattr__") and len(arguments) == 3:
        return string(arguments[1]) or ANY_NAME if dotted(arguments[0]) == owner else None
    if callee == "replace_parameter" and len(arguments) > 1 and dotted(arguments[0]) == owner:
        return string(arguments[1])
    if callee == f"{owner}.{last_name(call)}" and last_name(call) in _REGISTERING_METHODS:
        return string(arguments[0]) or ANY_NAME if arguments else ANY_NAME
    return ANY_NAME if callee == f"{owner}.__dict__.update" else None
