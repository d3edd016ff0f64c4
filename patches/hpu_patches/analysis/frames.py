"""What the scanner records about code. None of it depends on the release."""

import ast
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from hpu_patches.analysis.modules import Module
from hpu_patches.analysis.syntax import FUNCTIONS, Function

Position = tuple[int, int]
Origin = Literal["value", "annotation", "parameter", "import", "element", "context", "def", "other"]
#: The name of the function that stands for a lambda.
LAMBDA = "<lambda>"


class Guard(NamedTuple):
    """What has to happen for code to run.

    - `if`: the test `node` came out as `taken`. That includes an early exit further up.
    - `try`: the code is in the body of `node`, a `try` or a `with suppress(...)`. In a function
      that is only defined there, `taken` is false.
    - `except`: the body of the `try` failed, if `taken`, or else it succeeded.
    - `block`: the code is inside `node`, a loop, a `with` or a `match`.
    """

    kind: Literal["if", "try", "except", "block"]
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

    @property
    def value(self) -> ast.expr | None:
        """The right side of a plain or an annotated assignment."""
        if self.origin not in ("value", "annotation"):
            return None
        value = self.node.value if isinstance(self.node, ast.AnnAssign) else self.node
        return value if isinstance(value, ast.expr) else None


class Narrowing(NamedTuple):
    """An `isinstance` or `issubclass` test, and the stretch in which it is known to have passed."""

    classes: ast.expr
    start: Position
    end: Position
    of_class: bool = False


@dataclass(eq=False)
class Frame:
    """A module, class, function, lambda or comprehension. `locals` has `self.x` as a name too.

    A lambda's `node` is a function that returns its expression.
    """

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
    #: Everything of interest in a definition: its header, its body and the frames nested in it.
    sites: list["Site"] = field(default_factory=list)
    #: The statement or the lambda that makes this frame.
    site: "Site | None" = None

    @cached_property
    def function(self) -> Function | None:
        return self.node if isinstance(self.node, FUNCTIONS) else None

    @cached_property
    def is_class(self) -> bool:
        """A class of vLLM's is not parsed for one of its methods, so its frame has no node."""
        return self.parent is not None and isinstance(self.node, (ast.ClassDef, type(None)))

    @cached_property
    def chain(self) -> list["Frame"]:
        """This frame and those around it, innermost first."""
        return [self, *self.parent.chain] if self.parent else [self]

    @cached_property
    def functions(self) -> list["Frame"]:
        """The functions in `chain`. Code in none of them runs when its module is imported."""
        return [frame for frame in self.chain if frame.function]


@dataclass(eq=False, slots=True)
class Site:
    """One use of something, where it stands and what guards it.

    `node` is an import, a definition, a lambda, a call, an attribute, a name that is no plain
    local, a string without spaces, a tuple that is unpacked, a subscript that is assigned or
    deleted, or a `return`, `assert` or `raise`.
    """

    node: ast.AST
    frame: Frame
    guards: tuple[Guard, ...]
    parent: ast.AST | None
    #: The innermost statement that holds the node.
    statement: ast.stmt

    @property
    def line(self) -> int:
        # A chain of calls may span lines, and the attribute's name is on the last of them.
        is_attribute = isinstance(self.node, ast.Attribute)
        return getattr(self.node, "end_lineno" if is_attribute else "lineno")

    @property
    def is_called(self) -> bool:
        return isinstance(self.parent, ast.Call) and self.parent.func is self.node

    @property
    def is_store(self) -> bool:
        """Whether the node is given a value without being read first."""
        stored = isinstance(getattr(self.node, "ctx", None), ast.Store)
        return stored and not isinstance(self.parent, ast.AugAssign)

    @property
    def text(self) -> str:
        return self.frame.module.unnoted.between(self.line, self.line).strip()


def start_of(node: ast.AST) -> Position:
    return node.lineno, node.col_offset  # type: ignore[attr-defined]


def end_of(node: ast.AST) -> Position:
    return node.end_lineno, node.end_col_offset  # type: ignore[attr-defined]
