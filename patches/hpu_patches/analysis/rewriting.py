"""The source as it would read if the entries that hold code were written into its files."""

import ast
import difflib
from collections.abc import Sequence
from typing import NamedTuple

from hpu_patches.contracts.edits import header_changes
from hpu_patches.definitions.anchors import EditError
from hpu_patches.definitions.functions import FunctionText, revise
from hpu_patches.definitions.lookup import Definition, SourceFile, SourceTree, binding_statements
from hpu_patches.definitions.statements import (
    body_of,
    first_line,
    function_text,
    indented,
    is_defined_as,
)
from hpu_patches.definitions.tokens import indentation_at
from hpu_patches.manifest import Entry, Patch
from hpu_patches.manifest.references import resolve_alias


class Failure(NamedTuple):
    """Why an edit cannot be made, and the numbered lines of `file` that show it."""

    cause: str
    file: SourceFile
    lines: dict[int, str]


class Rewriting:
    """An entry whose target is missing, or cannot be read, changes nothing here."""

    def __init__(self, tree: SourceTree, entries: Sequence[Entry]) -> None:
        self.original, self.tree = tree, tree.copy()
        #: By id: the entries that cannot be made, and those whose change upstream has.
        self.failures: dict[str, Failure] = {}
        self.needless: set[str] = set()
        #: By id: the definition that an `add` would cover, and each edited function's two texts.
        self.covered: dict[str, Definition] = {}
        self.revised: dict[str, tuple[FunctionText, FunctionText]] = {}
        #: By module: the entry that wrote each line of the new text, if any did.
        self.authors: dict[str, list[Patch | None]] = {}
        patches = [entry for entry in entries if isinstance(entry, Patch)]
        self._aliases = {p.target: p.to for p in patches if p.to and ":" not in p.target}
        for entry in filter(lambda patch: patch.is_textual, patches):
            self._write(entry)

    @property
    def files(self) -> list[SourceFile]:
        return [file for file in map(self.tree.file, self.authors) if file]

    def _write(self, entry: Patch) -> None:
        module, qualname = entry.target_ref
        path, _, name = qualname.rpartition(".")
        owner = self.tree.find(f"{resolve_alias(module, self._aliases)}:{path}")
        if owner is None or (owner.qualname and owner.as_class is None):
            return
        if entry.action != "edit":
            self._define(entry, owner, name)
        elif (definition := self.tree.member(owner, name)) and definition.qualname:
            self._edit(entry, definition)

    def _edit(self, entry: Patch, definition: Definition) -> None:
        function, file = function_text(definition), definition.file
        if function is None:
            return
        try:
            revision = revise(function, entry.edits)
            if revision is not None:
                header_changes(function, revision.function)
        except EditError as error:
            lines = {function.line + number: line for number, line in error.lines.items()}
            self.failures[entry.id] = Failure(str(error), file, lines)
            return
        if revision is None:
            self.needless.add(entry.id)
        else:
            self.revised[entry.id] = function, revision.function
            self._replace(file, revision.function.file.split("\n"), entry)

    def _define(self, entry: Patch, owner: Definition, name: str) -> None:
        file, qualname = owner.file, f"{owner.qualname}.{name}".lstrip(".")
        body = body_of(file, qualname.split(".")[:-1])
        existing = binding_statements(body, name)
        if is_defined_as(file, qualname, entry.source) if entry.source else not existing:
            self.needless.add(entry.id)
        elif existing and entry.action == "add":
            self.covered[entry.id] = Definition(file, qualname, tuple(existing))
        elif existing or entry.action == "add":
            self._replace(file, _with_definition(file, body, existing, entry), entry)

    def _replace(self, file: SourceFile, lines: list[str], entry: Patch) -> None:
        before = file.text.split("\n")
        authors = self.authors.get(file.module) or [None] * len(before)
        self.authors[file.module] = _with_author(authors, before, lines, entry)
        self.tree.replace(SourceFile(file.module, file.path, "\n".join(lines)))


def _with_definition(
    file: SourceFile, body: list[ast.stmt], existing: list[ast.stmt], entry: Patch
) -> list[str]:
    """The file's lines, with the entry's `source` in place of the statements that it supersedes."""
    lines, name = file.text.split("\n"), entry.target_ref.path[-1]
    indentation = indentation_at(lines[body[0].lineno - 1]) if body else ""
    source = entry.source or "pass"
    if entry.action == "extend":
        source, existing = f"{name} = {name} | (\n{source}\n)", []
    place = (body[-1].end_lineno or 0) if body else len(lines)
    for statement in reversed(existing):
        holder = next(top for top in reversed(body) if top.lineno <= statement.lineno)
        place = first_line(holder) - 1
        # An import of several names stays, and the first import of a name is the one that counts.
        if holder is statement and len(getattr(statement, "names", ())) < 2:
            del lines[place : statement.end_lineno]
    lines[place:place] = indented(source, indentation).split("\n")
    return lines


def _with_author(
    authors: list[Patch | None], before: list[str], after: list[str], entry: Patch
) -> list[Patch | None]:
    # Comparing whole files would take long, so leave out the equal lines at both ends.
    start = _equal_lines(before, after)
    end = _equal_lines(before[start:][::-1], after[start:][::-1])
    old, new = before[start : len(before) - end], after[start : len(after) - end]
    middle: list[Patch | None] = [entry] * len(new)
    for a, b, size in difflib.SequenceMatcher(None, old, new, False).get_matching_blocks():
        middle[b : b + size] = authors[start + a : start + a + size]
    return [*authors[:start], *middle, *authors[len(authors) - end :]]


def _equal_lines(first: list[str], second: list[str]) -> int:
    differing = (n for n, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differing, min(len(first), len(second)))
