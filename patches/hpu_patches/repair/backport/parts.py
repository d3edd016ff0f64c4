"""Cut a module into the parts that can each become an entry."""

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from hpu_patches.definitions.lookup import (
    FUNCTIONS,
    Definition,
    SourceFile,
    flattened,
    is_for_type_checkers,
    names_bound_by,
)
from hpu_patches.definitions.statements import INDENT, first_line, indented, meaning
from hpu_patches.definitions.tokens import indentation_at, shifted

#: A `value` is an assignment, or an `if` or `try` that does nothing but bind one name.
Kind = Literal["function", "class", "import", "value", "statement"]
_BLOCKS = (ast.If, ast.Try)


@dataclass
class Part:
    """The statements that bind one name, or one statement that does something else."""

    file: SourceFile
    #: The class that holds it, or "". A statement's `name` is its syntax tree.
    scope: str
    name: str
    statements: list[ast.stmt] = field(default_factory=list)

    @property
    def qualname(self) -> str:
        return f"{self.scope}.{self.name}".lstrip(".")

    @property
    def kind(self) -> Kind:
        if not self.name.isidentifier():
            return "statement"
        if all(isinstance(statement, FUNCTIONS) for statement in self.statements):
            return "function"
        if all(isinstance(statement, ast.Import | ast.ImportFrom) for statement in self.statements):
            return "import"
        first, *others = self.statements
        return "class" if isinstance(first, ast.ClassDef) and not others else "value"

    @property
    def definition(self) -> Definition:
        return Definition(self.file, self.qualname, tuple(self.statements))

    @property
    def meaning(self) -> list[str]:
        """Equal for two parts that do the same. A class's members are parts of their own."""
        first = self.statements[0]
        if self.kind == "class" and isinstance(first, ast.ClassDef):
            return [ast.dump(n) for n in (*first.decorator_list, *first.bases, *first.keywords)]
        return [meaning(self.file, statement, self.name) for statement in self.statements]

    @property
    def text(self) -> str:
        """The statements as they are written."""
        lines = self.file.text.split("\n")
        return "\n".join(
            x for s in self.statements for x in lines[first_line(s) - 1 : s.end_lineno]
        )

    @property
    def source(self) -> str:
        """The statements for an entry's `source`."""
        return (
            "\n".join(self.meaning) if self.kind == "import" else as_source(self.text, self.scope)
        )

    @property
    def label(self) -> str:
        if self.kind != "statement":
            return f"{self.file.shown}: {self.qualname}"
        return f"{self.file.shown}: `{self.text.strip().splitlines()[0]}`"


def parts_of(file: SourceFile) -> dict[str, Part]:
    """By qualified name, in the order of the file."""
    parts: dict[str, Part] = {}
    for scope, name, statement in _walk(file.tree.body, ""):
        part = Part(file, scope, name)
        parts.setdefault(part.qualname, part).statements.append(statement)
    return parts


def as_source(text: str, scope: str) -> str:
    """Without its indentation, unless a long string in it would not get that back."""
    plain = shifted(text, -len(indentation_at(text)))
    depth = scope.count(".") + 1 if scope else 0
    return plain if indented(plain, INDENT * depth) == text.rstrip() else text


def _walk(body: Iterable[ast.stmt], scope: str) -> Iterator[tuple[str, str, ast.stmt]]:
    for statement in body:
        if isinstance(statement, ast.If) and is_for_type_checkers(statement):
            yield from _walk(statement.orelse, scope)
        elif not _does_nothing(statement):
            for name in dict.fromkeys(_names(statement)) or [f"<{ast.dump(statement)}>"]:
                yield scope, name, statement
        if isinstance(statement, ast.ClassDef):
            yield from _walk(statement.body, f"{scope}.{statement.name}".lstrip("."))


def _names(statement: ast.stmt) -> list[str]:
    """The names that a statement binds, if that is all that it does and an entry can repeat it."""
    if isinstance(statement, ast.Import | ast.ImportFrom):
        is_future = getattr(statement, "module", None) == "__future__"
        return [] if is_future or "*" in names_bound_by(statement) else names_bound_by(statement)
    inner = [s for s in flattened([statement]) if not (isinstance(s, _BLOCKS) or _does_nothing(s))]
    names = {tuple(names_bound_by(each)) for each in inner}
    return list(*names) if len(names) == 1 and len(*names) == 1 else []


def _does_nothing(statement: ast.stmt) -> bool:
    is_literal = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return is_literal or isinstance(statement, ast.Pass)
