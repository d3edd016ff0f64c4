"""What a lookup returns."""

import ast
import keyword
import re
import textwrap
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal, NamedTuple

from hpu_patches.analysis.modules import Module
from hpu_patches.analysis.outline import Binding, Scope
from hpu_patches.analysis.syntax import FUNCTIONS, Function

Kind = Literal["module", "class", "function", "variable", "attribute", "unknown"]
_PROPERTIES = {"property", "cached_property", "abstractproperty", "setter", "classproperty"}
_PROSE = re.compile(r'"""[\s\S]*?"""|#.*')


class Location(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(frozen=True)
class Symbol:
    """A definition, reached through any re-exports and base classes.

    `target` is where it is defined, as `module` or `module:qualified.name`, so two spellings of
    one thing give equal symbols. A `variable` is bound in a module or a class body (dataclass
    fields too), and an `attribute` only on `self`. An `unknown` symbol has no source: it belongs
    to a package outside the index, or is computed at run time.
    """

    kind: Kind
    target: str
    module: Module | None = field(default=None, compare=False, repr=False)
    #: The statement that counts, and then every statement that binds the name in its scope.
    binding: Binding | None = field(default=None, compare=False, repr=False)
    bindings: tuple[Binding, ...] = field(default=(), compare=False, repr=False)
    #: The class in whose body a member is defined.
    owner: "Symbol | None" = field(default=None, compare=False, repr=False)

    @property
    def qualname(self) -> str:
        """The part after the colon, or a module's name."""
        return self.target.rpartition(":")[2]

    @property
    def name(self) -> str:
        return self.qualname.rpartition(".")[2]

    @property
    def package(self) -> str:
        return self.target.partition(":")[0].partition(".")[0]

    @property
    def location(self) -> Location | None:
        if self.module is None:
            return None
        return Location(self.module.file, self.binding.line if self.binding else 1)

    @property
    def node(self) -> ast.stmt | None:
        """The defining statement. None for a module (see `module.tree`) or an unknown symbol."""
        return self.module.statement(self.binding) if self.module and self.binding else None

    @property
    def function(self) -> Function | None:
        node = self.node if self.kind == "function" else None
        return node if isinstance(node, FUNCTIONS) else None

    @property
    def header(self) -> Function | None:
        """A function, for its parameters and annotations alone: its body may not be parsed."""
        if self.kind != "function" or self.module is None or self.binding is None:
            return None
        node = self.module.header(self.binding)
        return node if isinstance(node, FUNCTIONS) else None

    @property
    def source(self) -> str:
        """The definition's text, with its decorators, dedented."""
        if self.module is None or self.binding is None:
            return self.module.text if self.module else ""
        return textwrap.dedent(self._text) + "\n"

    @property
    def decorators(self) -> tuple[str, ...]:
        """The last name of each decorator: `compile` for `@torch.compile(dynamic=True)`."""
        return tuple(self.binding.decorators) if self.binding else ()

    @property
    def is_property(self) -> bool:
        return not _PROPERTIES.isdisjoint(self.decorators)

    @property
    def scope(self) -> Scope:
        """The names that a module or a class binds itself, without those it inherits."""
        if self.module is None:
            return {}
        return self.module.members(self.binding) if self.binding else self.module.scope

    @property
    def words(self) -> frozenset[str]:
        """The identifiers and numbers in the definition, apart from docstrings and comments."""
        return _words(self._text if self.binding else self.source)

    @property
    def is_upstream(self) -> bool:
        """Whether this is a definition that can be read in vLLM's source."""
        return self.module is not None and self.module.is_upstream

    @property
    def is_async(self) -> bool:
        if self.kind != "function" or self.module is None or self.binding is None:
            return False
        header = self._text.split("\n")[self.binding.line - self.binding.start]
        return header.lstrip().startswith("async ")

    @property
    def is_abstract(self) -> bool:
        return "abstractmethod" in self.decorators

    def __hash__(self) -> int:
        return hash(self.target)

    def spells(self, text: str) -> bool:
        """Whether the definition holds this text anywhere, which is quick to rule out."""
        return text in self._text

    def has_same_text(self, other: "Symbol") -> bool:
        """Whether a definition of another release is letter for letter this one."""
        return self._text == other._text

    @property
    def _text(self) -> str:
        return self.module.text_of(self.binding) if self.module and self.binding else ""

    def child_target(self, name: str) -> str:
        return f"{self.target}{'.' if ':' in self.target else ':'}{name}"


def unknown(target: str) -> Symbol:
    return Symbol("unknown", target)


def without_prose(source: str) -> str:
    """Source without its docstrings and comments. Lines keep their numbers."""
    return _PROSE.sub(lambda prose: "\n" * prose[0].count("\n"), source)


@lru_cache(maxsize=2048)
def _words(source: str) -> frozenset[str]:
    found = frozenset(re.findall(r"\w+", without_prose(source)))
    return found.difference(keyword.kwlist, ["self", "cls"])
