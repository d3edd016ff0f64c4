"""What a finding knows of its cause, in a form that `repair` can act on. Targets are strings."""

import ast
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from hpu_patches.analysis import Arguments

Use = Literal["import", "read", "write", "string", "op", "override", "entry"]


@dataclass(frozen=True)
class Spot:
    """A node of the plugin's syntax tree, known by its end: `a.b` and `a.b.c` start alike."""

    file: Path
    line: int
    end_line: int
    #: In bytes of UTF-8, as `ast` counts.
    end_column: int

    @classmethod
    def of(cls, file: Path, node: ast.AST) -> "Spot":
        return cls(file, node.lineno, node.end_lineno, node.end_col_offset)  # type: ignore[attr-defined]


@dataclass(frozen=True)
class Gone:
    """The plugin uses a module, a name or a member that the release lacks."""

    #: The missing name, spelled where an `alias` entry would have to create it. For an
    #: override that nothing calls any more, the plugin's own method.
    target: str
    #: How the earlier release spelled it, if that differs (its class has moved, say).
    earlier: str | None = None
    #: For a module, the names that the plugin takes from it.
    used: tuple[str, ...] = ()
    use: Use = "import"
    #: For an override, whether the plugin calls it too. Then only a new name makes it a fault.
    is_called: bool = False
    #: The import statement, attribute, string or overriding `def`.
    spot: Spot | None = None


@dataclass(frozen=True)
class UnfitCall:
    """A call that the plugin makes does not fit the function or class in vLLM that it reaches."""

    #: The code that really runs: a function, or the class if its constructor is generated.
    callee: str
    earlier: str | None
    #: Without `self` if `is_bound`, and with the manifest's `adapt` entries applied.
    arguments: Arguments
    is_bound: bool
    #: Whether a positional argument now lands in another parameter.
    is_shifted: bool = False
    #: False if the receiver may be of a subclass, whose own definition would then take the call.
    is_exact: bool = True
    spot: Spot | None = None


@dataclass(frozen=True)
class UnfitOverride:
    """vLLM calls the plugin's override or replacement in a way that it does not take."""

    ours: str
    theirs: str | None
    earlier: str | None
    #: Whether the first parameter of `ours` is `self` or `cls`.
    is_bound: bool
    #: The calls that fail, without `self`. Empty if no caller was traced.
    calls: tuple[Arguments, ...] = ()
    #: The overriding `def`, or the place where a replacement is assigned.
    spot: Spot | None = None


@dataclass(frozen=True)
class Unset:
    """vLLM reads an attribute that only a constructor which the plugin skips would set."""

    #: The class whose instances lack it: the plugin's, or vLLM's if its `__init__` is assigned.
    cls: str
    #: The attribute where vLLM sets or declares it, as `module:Class.name`.
    attribute: str


Evidence = Gone | UnfitCall | UnfitOverride | Unset
