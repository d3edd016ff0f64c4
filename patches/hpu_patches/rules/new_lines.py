"""Check the lines that `edits` and `source` bring, in the module where they will run.

They get the rules that a plugin's code gets, as far as those need no earlier release.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

from hpu_patches.analysis import Module, Package, uses
from hpu_patches.analysis.frames import Site
from hpu_patches.analysis.rewritten_package import rewritten
from hpu_patches.analysis.scanner import frame_of, top_level_sites
from hpu_patches.analysis.tracing.guards import Failure
from hpu_patches.definitions.lookup import SourceFile
from hpu_patches.definitions.unbound import bound_names, unbound_names
from hpu_patches.errors import did_you_mean
from hpu_patches.manifest import Patch
from hpu_patches.rules import (
    attribute_missing,
    call_mismatch,
    edited_callers,
    module_missing,
    op_missing,
    symbol_missing,
)
from hpu_patches.rules.code_checks import run_rules
from hpu_patches.rules.context import Context
from hpu_patches.rules.findings import Finding, Note
from hpu_patches.rules.kinds import Kind
from hpu_patches.rules.subject import Releases, Subject
from hpu_patches.sources.layout import NEVER_A_PLUGIN

_RULES = (module_missing, symbol_missing, attribute_missing, op_missing, call_mismatch)
_EVERYTHING_RUNS: Any = None


def check(context: Context) -> Iterator[Finding]:
    rewriting = context.rewriting
    # What follows from an entry that failed would only bury that finding.
    if not rewriting.authors or rewriting.failures:
        return
    releases = Releases(_with_edited_packages(context), _EVERYTHING_RUNS)
    yield from edited_callers.check(context, releases.now)
    for file in rewriting.files:
        authors = rewriting.authors[file.module]
        yield from _undefined_names(file, context)
        symbol = releases.now.index.module(file.module)
        if symbol is None or symbol.module is None:
            continue
        subject = partial(_NewLines, releases, symbol.module, authors)
        yield from dict.fromkeys(run_rules([rule.check for rule in _RULES], symbol.module, subject))


class _NewLines(Subject):
    def __init__(self, releases: Releases, module: Module, authors: list[Patch | None]) -> None:
        self._authors = authors
        super().__init__(releases, module)
        if module.is_upstream:
            # A module of vLLM's is scanned only where somebody asks.
            lines = [number for number, author in enumerate(authors, 1) if author]
            frames = filter(None, map(frame_of, uses.functions_at(module, lines)))
            sites = chain(top_level_sites(module), *(frame.sites for frame in frames))
            for site in filter(self._wants, sites):
                self._sites[type(site.node)].append(site)

    def _wants(self, site: Site) -> bool:
        return self._author(site) is not None

    def report(
        self, site: Site, finding: Finding, failure: Failure | None = None
    ) -> Iterator[Finding]:
        entry = self._author(site) if site.frame.module is self.module else None
        if entry is None:
            return
        for placed in super().report(site, finding, failure):
            yield _of_entry(placed, entry, self.module.file, site.line, site.text)

    def _author(self, site: Site) -> Patch | None:
        """A call is new if any of its lines is. A definition's body has sites of its own."""
        is_block = isinstance(getattr(site.node, "body", None), list)
        first = getattr(site.node, "lineno", site.line)
        last = first if is_block else getattr(site.node, "end_lineno", first)
        return next(filter(None, self._authors[first - 1 : last]), None)


def _with_edited_packages(context: Context) -> Context:
    """The context without a baseline, and with each other plugin that an entry edits."""
    alone = context.on(context.release)
    packages = {package.name: package for package in context.setting.packages}
    for name in {file.module.partition(".")[0] for file in context.rewriting.files} - {"vllm"}:
        root = context.tree.file(name)
        if root and name not in NEVER_A_PLUGIN:
            home = root.path.parent if root.path.name == "__init__.py" else root.path
            packages[name] = rewritten(Package(name, home), context.rewriting.files)
    vars(alone)["setting"] = replace(context.setting, packages=list(packages.values()))
    return alone


def _undefined_names(file: SourceFile, context: Context) -> Iterator[Finding]:
    """The names that would raise NameError, and did not before."""
    original = context.rewriting.original.file(file.module)
    assert original is not None
    authors = context.rewriting.authors[file.module]
    before = {name for name, _ in unbound_names(original)}
    for name, line in unbound_names(file):
        # Deleting an assignment breaks an old line, which its function's edit answers for.
        entry = authors[line - 1] or (None if name in before else _editor_of(line, file, context))
        if entry is not None:
            hint = did_you_mean(name, bound_names(file))
            message = f"`{name}` is not defined in {file.module} on vLLM {context.release}.{hint}"
            finding = Finding("error", Kind.SYMBOL_MISSING, message, symbol=f"{file.module}:{name}")
            text = file.text.split("\n")[line - 1].strip()
            yield _of_entry(finding, entry, file.shown, line, text)


def _editor_of(line: int, file: SourceFile, context: Context) -> Patch | None:
    for entry in reversed(context.entries):
        found = context.rewriting.tree.find(entry.target) if entry.kind == "edit" else None
        spans = [(s.lineno, s.end_lineno or 0) for s in found.statements] if found else []
        if found and found.file is file and any(first <= line <= last for first, last in spans):
            assert isinstance(entry, Patch)
            return entry
    return None


def _of_entry(finding: Finding, entry: Patch, file: str, line: int, text: str) -> Finding:
    """Place a finding at the entry, since the line is in no file that the user can open."""
    return replace(
        finding,
        file=entry.file,
        line=entry.line_of("edits" if entry.edits else "source"),
        entry=entry.id,
        notes=(Note("edited", f"{file}:{line}", text), *finding.notes),
        evidence=(),
    )
