"""A hash of what code does, blind to comments, docstrings and formatting.

Lock files hold these hashes, so any change to their spelling needs a new lock format. They must
also agree between Pythons, which `ast.dump` and `ast.unparse` do not.
"""

import ast
import hashlib
from collections.abc import Iterable, Iterator

# `kind` is the `u` of a string's prefix, and `simple` says whether a name had parentheses.
_LAYOUT = {"ctx", "kind", "simple", "type_comment"}


class _Token(str):
    """Text that is hashed as it is, unlike the strings in a tree."""


def fingerprint(statements: Iterable[ast.stmt]) -> str:
    text = " ".join(_tokens(list(statements)))
    return hashlib.sha256(text.encode("ascii")).hexdigest()[:16]


def _tokens(root: object) -> Iterator[str]:
    # No recursion: a long chain of `elif` or `+` is a deep tree.
    pending = [root]
    while pending:
        item = pending.pop()
        if isinstance(item, _Token):
            yield item
        elif isinstance(item, list):
            yield "["
            pending += [_Token("]"), *reversed(item)]
        elif isinstance(item, ast.AST):
            yield f"{type(item).__name__}("
            pending += [_Token(")"), *reversed(list(_fields(item)))]
        else:
            yield ascii(item)  # `repr` depends on the version of Python's Unicode tables.


def _fields(node: ast.AST) -> Iterator[object]:
    for name in sorted(set(node._fields) - _LAYOUT):
        value = getattr(node, name, None)
        if isinstance(node, ast.JoinedStr):
            value = _merged(node.values)
        elif isinstance(value, list):
            value = [item for item in value if not _does_nothing(item)]
        # A newer Python adds fields, which are empty for code that an older one can read.
        if value is not None and value != []:
            yield from (_Token(f"{name}="), value)


def _does_nothing(node: object) -> bool:
    is_literal = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_literal or isinstance(node, ast.Pass)


def _merged(parts: list[ast.expr]) -> list[object]:
    """An f-string's parts. Pythons differ in where they split its text, and in empty pieces."""
    merged: list[object] = []
    for part in parts:
        if not isinstance(part, ast.Constant):
            merged.append(part)
        elif merged and isinstance(merged[-1], str):
            merged[-1] += str(part.value)
        elif part.value:
            merged.append(part.value)
    return merged
