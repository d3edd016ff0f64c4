"""What the scanner records about code. None of it depends on the release."""

import ast
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from hpu_patches.analysis import Module
from hpu_patches.analysis.syntax import FUNCTIONS, Function

Position = tuple[int, int]
Origin = Literal["value", "annotation", "parameter", "import", "element", "context", "def", "other"]


class Guard(NamedTuple):
    """Code runs only if the test `node` came out as `taken`, or in a `try` or its `except`."""

    kind: Literal["if", "try", "except"]
    node: ast.AST
    taken: bool
    frame: "Frame"


class Local(NamedTuple):
    """One assignment. It holds after `start`, and hides earlier ones as far as the line `until`.

    `path` is the way into a tuple that is unpacked, and `source` an import's `module:name`.
    """

    origin: Origin
    node: ast.AST
    start: Position = (0, 0)
    until: int = 0
    guards: tuple[Guard, ...] = ()
    path: tuple[int, ...] = ()
    source: str = ""


class Narrowing(NamedTuple):
    """An `isinstance` test, and the stretch of code in which it is known to have passed."""

    classes: ast.expr
    start: Position
    end: Position


@dataclass(eq=False)
class Frame:
    """A module, class, function, lambda or comprehension. `locals` has `self.x` as a name too."""

    module: Module
    node: ast.AST | None = None
    parent: "Frame | None" = None
    qualname: str = ""
    guards: tuple[Guard, ...] = ()
    locals: dict[str, list[Local]] = field(default_factory=dict)
    narrowings: dict[str, list[Narrowing]] = field(default_factory=dict)
    #: Names that are tested with `hasattr`, or read with a default.
    probed: set[str] = field(default_factory=set)
    returns: list["Site"] = field(default_factory=list)
    yields: bool = False
    #: Everything of interest in here, nested frames included.
    sites: list["Site"] = field(default_factory=list)

    @cached_property
    def function(self) -> Function | None:
        return self.node if isinstance(self.node, FUNCTIONS) else None

    @cached_property
    def chain(self) -> list["Frame"]:
        """This frame and those around it, innermost first."""
        return [self, *self.parent.chain] if self.parent else [self]


class Site(NamedTuple):
    """An import, attribute, call, dotted string, unpacking, `return` or definition."""

    node: ast.AST
    frame: Frame
    guards: tuple[Guard, ...]
    parent: ast.AST | None = None

    @property
    def line(self) -> int:
        # A chain of calls may span lines, and the attribute's name is on the last of them.
        is_attribute = isinstance(self.node, ast.Attribute)
        return getattr(self.node, "end_lineno" if is_attribute else "lineno")


def start_of(node: ast.AST) -> Position:
    return node.lineno, node.col_offset  # type: ignore[attr-defined]


def end_of(node: ast.AST) -> Position:
    return node.end_lineno, node.end_col_offset  # type: ignore[attr-defined]
