"""An entry's `source`: Python that is run as if it stood in the target's module or class."""

import ast
from collections.abc import Iterable

from hpu_patches.definitions.functions import FunctionText
from hpu_patches.definitions.lookup import (
    FUNCTIONS,
    Definition,
    SourceFile,
    binding_statements,
    bound_by_import,
    flattened,
    names_bound_by,
    parse,
)
from hpu_patches.definitions.tokens import Tokens, indentation_at, shifted

INDENT = "    "


def indented(source: str, indentation: str) -> str:
    """The source, with its first statement at this indentation."""
    own = indentation_at(source, Tokens(source).span(0).start)
    return shifted(source.rstrip(), len(indentation) - len(own), indentation[:1] or " ")


def statements_of(source: str, depth: int = 0) -> list[ast.stmt]:
    """`depth` counts the classes around it. Raises SyntaxError."""
    if not depth:
        return parse(indented(source, "")).body
    block, *outside = parse(f"if 1:\n{indented(source, INDENT * depth)}").body
    assert isinstance(block, ast.If)
    return [*block.body, *outside]


def why_invalid(source: str, name: str, *, is_expression: bool) -> str | None:
    """Why a source cannot give the target `name` its value."""
    try:
        statements = statements_of(source) if Tokens(source).words else []
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        place = f" on its line {line}" if (line := getattr(error, "lineno", None)) else ""
        return f"it is not valid Python{place}: {getattr(error, 'msg', 'too deeply nested')}."
    if is_expression:
        is_one = len(statements) == 1 and isinstance(statements[0], ast.Expr)
        return None if is_one else "it must be one expression, which gives the new items."
    names = {bound for statement in flattened(statements) for bound in names_bound_by(statement)}
    if others := sorted(names - {name}):
        return f"it defines `{others[0]}`, but the target is `{name}`. Give each name an entry."
    has_value = any(
        names_bound_by(s) and not (isinstance(s, ast.AnnAssign) and s.value is None)
        for s in flattened(statements)
    )
    return None if has_value else f"it must define `{name}`, as in `{name} = 1`."


def body_of(file: SourceFile, classes: Iterable[str]) -> list[ast.stmt]:
    """The statements of a module, or of a class in it. None are left if the class is missing."""
    body = file.tree.body
    for name in classes:
        found = [s for s in binding_statements(body, name) if isinstance(s, ast.ClassDef)]
        body = found[-1].body if found else []
    return body


def first_line(statement: ast.stmt) -> int:
    return min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))


def function_text(definition: Definition) -> FunctionText | None:
    """The `def` that counts, or a property's accessors. None if the name has no such `def`.

    Of definitions in several branches, the source cannot tell which one runs.
    """
    functions = [
        statement
        for statement in definition.statements
        if isinstance(statement, FUNCTIONS) and "overload" not in _decorators(statement)
    ]
    is_one = all({"setter", "deleter"} & _decorators(function) for function in functions[1:])
    if not functions or not is_one:
        return None
    classes = definition.qualname.split(".")[:-1]
    return FunctionText.at(definition.file.text, list(map(first_line, functions)), classes)


def _decorators(function: ast.FunctionDef | ast.AsyncFunctionDef) -> set[str]:
    return {ast.unparse(node).rpartition(".")[2] for node in function.decorator_list}


def is_defined_as(file: SourceFile, qualname: str, source: str) -> bool:
    """Whether the file gives a name the definition that `source` has, or a dict with its items."""
    *classes, name = qualname.split(".")
    theirs = binding_statements(body_of(file, classes), name)
    statements = statements_of(source, len(classes))
    ours = binding_statements(statements, name)
    if not ours:
        items = _dict_items(statements)
        return bool(items) and items.items() <= _dict_items(theirs).items()
    return [meaning(file, s, name) for s in theirs] == [meaning(file, s, name) for s in ours]


def _dict_items(statements: list[ast.stmt]) -> dict[str, str]:
    value = getattr(statements[0], "value", None) if len(statements) == 1 else None
    if not isinstance(value, ast.Dict) or None in value.keys:
        return {}
    return {ast.dump(k): ast.dump(v) for k, v in zip(value.keys, value.values, strict=True) if k}


def meaning(file: SourceFile, statement: ast.stmt, name: str) -> str:
    """What a statement says about a name, whatever its layout and the names imported with it."""
    if not isinstance(statement, ast.Import | ast.ImportFrom):
        return ast.dump(statement)
    names = ", ".join(ast.unparse(a) for a in statement.names if bound_by_import(a) == name)
    origin = f"from {file.origin(statement)} " if isinstance(statement, ast.ImportFrom) else ""
    return f"{origin}import {names}"
