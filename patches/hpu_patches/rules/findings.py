"""What a check reports. Printing is the business of `cli.report`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from hpu_patches.analysis import Symbol
from hpu_patches.analysis.relations.unresolved import Unresolved
from hpu_patches.rules.evidence import Evidence

Severity = Literal["error", "warning"]


class Note(NamedTuple):
    """A line of evidence, such as `upstream  vllm/v1/request.py:60  __init__(self, ...)`."""

    label: str
    place: str
    text: str = ""

    @classmethod
    def at(cls, label: str, symbol: Symbol, text: object = "") -> "Note":
        return cls(label, str(symbol.location or symbol.target), str(text))


class Blame(NamedTuple):
    """The commit of vLLM's that brought a finding."""

    commit: str
    title: str
    pull_request: int | None
    url: str
    #: How many commits after `since` it is.
    position: int


@dataclass(frozen=True)
class Finding:
    """One cause of trouble.

    An `error` will fail at run time; a `warning` needs review. `message` is a sentence or two that
    stand alone. `symbol` and `successor` are written like an entry's `target`. `entry` is an
    entry's id. `notes`, `diff` (a unified diff) and `advice` are printed below the message.
    """

    severity: Severity
    kind: str
    message: str
    file: Path | None = None
    line: int | None = None
    entry: str | None = None
    symbol: str | None = None
    successor: str | None = None
    notes: tuple[Note, ...] = ()
    diff: str = ""
    advice: str = ""
    #: The other places in the plugin that have the same cause.
    also: tuple[tuple[Path, int], ...] = ()
    #: Whether importing the plugin's module already fails.
    at_import: bool = False
    #: Whether a warning is likely to be a fault, and so comes before the others.
    is_urgent: bool = False
    #: The release that brought the finding, once a bisection has found it.
    introduced: str | None = None
    introduced_by: Blame | None = None
    #: For a finding about code, the plugin's module and the rule whose check made it.
    origin: tuple[str, str] | None = field(default=None, compare=False)
    #: What `repair` works from, for this place and for those in `also`.
    evidence: tuple[Evidence, ...] = field(default=(), compare=False)
    #: Findings of one kind with the same cause become one. By default it is symbol and message.
    cause: str = field(default="", compare=False)


class Checked(NamedTuple):
    """What a run has found, and what it could not follow."""

    findings: list[Finding]
    unresolved: list[Unresolved]
