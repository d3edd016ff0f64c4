"""Small questions about syntax trees."""

import ast
import sys
import warnings
from collections.abc import Iterable, Iterator

from hpu_patches.analysis.generics import without_type_parameters

Function = ast.FunctionDef | ast.AsyncFunctionDef
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
PARSE_ERRORS = (SyntaxError, ValueError, RecursionError)
# If this much can still be had, a MemoryError was the parser's own stack overflowing.
_SPARE_BYTES = 64 << 20


def parse(source: str) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Somebody else's invalid escape sequences.
        try:
            return _parse(source)
        except MemoryError as error:
            bytearray(_SPARE_BYTES + 100 * len(source))
            raise RecursionError("too deeply nested") from error


def _parse(source: str) -> ast.Module:
    try:
        return ast.parse(source)
    except SyntaxError:
        if sys.version_info >= (3, 12) or (older := without_type_parameters(source)) == source:
            raise
    return ast.parse(older)


def parse_expression(source: str) -> ast.expr | None:
    try:
        statement = parse(f"({source}\n)").body[0]
    except PARSE_ERRORS:
        return None
    return statement.value if isinstance(statement, ast.Expr) else None


def dotted(node: ast.AST | None) -> str | None:
    """`a.b.c` for a chain of attributes on a name, else None."""
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.Attribute) and (owner := dotted(node.value)):
        return f"{owner}.{node.attr}"
    return None


def last_name(node: ast.AST | None) -> str:
    """`c` for `a.b.c`, `a.b.c(...)` and `a.b.c[...]`."""
    while isinstance(node, (ast.Call, ast.Subscript)):
        node = node.func if isinstance(node, ast.Call) else node.value
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else ""


def receiver_of(node: ast.AST | None) -> ast.expr | None:
    """`a.b` for the call `a.b.c(...)`, else None."""
    function = node.func if isinstance(node, ast.Call) else None
    return function.value if isinstance(function, ast.Attribute) else None


def arguments_of(call: ast.Call) -> list[ast.expr]:
    """All that a call passes, by position or by keyword."""
    return [*call.args, *(item.value for item in call.keywords)]


def string(node: ast.AST | None) -> str | None:
    """The value of a string literal, else None."""
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def keyword(call: ast.AST | None, name: str) -> ast.expr | None:
    keywords = call.keywords if isinstance(call, (ast.Call, ast.ClassDef)) else []
    return next((item.value for item in keywords if item.arg == name), None)


def is_constant(node: ast.AST | None, value: object) -> bool:
    return isinstance(node, ast.Constant) and node.value is value


def blocks(statement: ast.stmt) -> Iterator[list[ast.stmt]]:
    """The lists of statements directly inside a compound statement."""
    if body := getattr(statement, "body", None):
        yield body
    for clause in getattr(statement, "handlers", None) or getattr(statement, "cases", ()):
        yield clause.body
    for name in ("orelse", "finalbody"):
        if body := getattr(statement, name, None):
            yield body


def statements(body: Iterable[ast.stmt]) -> Iterator[ast.stmt]:
    """Every statement of one scope: nested functions and classes are yielded, but not entered."""
    for statement in body:
        yield statement
        if hasattr(statement, "body") or hasattr(statement, "cases"):
            if isinstance(statement, (*FUNCTIONS, ast.ClassDef)):
                continue
            for block in blocks(statement):
                yield from statements(block)


def statement_at(body: list[ast.stmt], line: int, column: int) -> ast.stmt:
    """The statement that starts here, at any depth. It is `pass` if the file did not parse."""
    pending = [body]
    while pending:
        for statement in pending.pop():
            if (statement.lineno, statement.col_offset) == (line, column):
                return statement
            if statement.lineno <= line <= (statement.end_lineno or 0):
                pending += blocks(statement)
    return ast.Pass(lineno=line, col_offset=column, end_lineno=line, end_col_offset=column)


def assigned(statement: ast.stmt) -> Iterator[ast.expr]:
    """The names, attributes and subscripts that a statement assigns, with tuples flattened."""
    pending: list[ast.expr] = []
    if isinstance(statement, ast.Assign):
        pending = statement.targets[::-1]
    elif isinstance(statement, (ast.AnnAssign, ast.For, ast.AsyncFor)):
        pending = [statement.target]
    elif isinstance(statement, (ast.With, ast.AsyncWith)):
        pending = [item.optional_vars for item in statement.items if item.optional_vars]
    while pending:
        target = pending.pop()
        if isinstance(target, (ast.Tuple, ast.List)):
            pending += target.elts[::-1]
        elif isinstance(target, ast.Starred):
            pending.append(target.value)
        else:
            yield target


def effective_body(function: Function) -> list[ast.stmt]:
    """A function's statements, less its docstring, `pass` and `...`."""
    return [
        statement
        for statement in function.body
        if not isinstance(statement, ast.Pass)
        and not (isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant))
    ]


def first_parameter(function: Function) -> str | None:
    positional = function.args.posonlyargs or function.args.args
    return positional[0].arg if positional else None
