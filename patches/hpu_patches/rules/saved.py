"""Keep each module's findings with what was read for them.

An edit of the plugin, or a step to another commit of vLLM, redoes only the modules that read it.
"""

import hashlib
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

from pydantic import TypeAdapter, ValidationError

from hpu_patches.analysis import Module, facts, noting, store
from hpu_patches.analysis.differences import changed_answers, changed_modules
from hpu_patches.analysis.memo import Question
from hpu_patches.analysis.relations.unresolved import Unresolved
from hpu_patches.errors import InputError
from hpu_patches.rules.context import Context
from hpu_patches.rules.findings import Checked, Finding
from hpu_patches.rules.kinds import Kind
from hpu_patches.sources import Release
from hpu_patches.sources.commit_package import CommitPackage, module_at
from hpu_patches.sources.release import commit_label

# With more files changed, hardly a result is left, and comparing them takes seconds.
_MOST_CHANGED_FILES = 100


@dataclass
class Result:
    """The findings for one module, and the questions about the plugin that they rest on."""

    findings: list[Finding]
    #: A line for each question, with its role and its word.
    questions: str
    #: A digest of the questions' answers.
    answers: int
    #: On a commit, a line for each question about vLLM.
    upstream: str
    unresolved: list[Unresolved]


@dataclass
class Record:
    """The last run on one plugin with one pair of releases, or with any commits in their place."""

    #: A digest of all the plugin's files.
    plugin: str = ""
    #: The live modules with their dead definitions, and what the entries' names resolved to.
    live: dict[str, list[str]] = field(default_factory=dict)
    placed: list[str] = field(default_factory=list)
    results: dict[str, Result] = field(default_factory=dict)
    #: The id of the commit that was checked, and that of `since`. A release has none.
    commits: list[str | None] = field(default_factory=list)


class Saved:
    def __init__(self, context: Context) -> None:
        self._packages = context.packages
        self._modules = [module for package in context.packages for module in package.modules]
        self._path = store.stored_path("findings", _inputs(context, self._modules))
        self._releases = context.release, context.since
        self._commits = [r.commit.id if r and r.commit else None for r in self._releases]
        self._answers: dict[str, int] = {}
        self.plugin = _digest((module.digest, module.fault) for module in self._modules)
        self.record = Record()
        with suppress(OSError, ValidationError):
            self.record = _adapter().validate_json(self._path.read_bytes())

    @property
    def is_current(self) -> bool:
        return (self.record.plugin, self.record.commits) == (self.plugin, self._commits)

    def valid_results(self) -> dict[str, Result]:
        """Those whose questions the plugin and vLLM still answer as they did."""
        changed = self._changed_upstream()
        if changed is None:
            return {}
        is_unedited = self.record.plugin == self.plugin
        return {
            name: self._renamed(result)
            for name, result in self.record.results.items()
            if changed.isdisjoint(result.upstream.split("\n"))
            if is_unedited or result.answers == self._answered(result.questions)
        }

    def result(self, module: Module, checked: Checked, asked: set[Question]) -> Result:
        findings = checked.findings
        cited = {name for finding in findings for name in self._cited(finding)}
        asked |= {("file", name) for name in (module.name, *cited)}
        asked |= {(noting.LINE, line) for finding in findings for line in _cited_upstream(finding)}
        upstream = {question for question in asked if question[0].startswith(noting.PREFIX)}
        questions = _as_lines(asked - upstream)
        return Result(
            findings, questions, self._answered(questions), _as_lines(upstream), checked.unresolved
        )

    def save(self, record: Record) -> None:
        """A module that could not be checked is tried again the next time."""
        kept = {
            name: result
            for name, result in record.results.items()
            if not any(finding.kind == Kind.NOT_CHECKED for finding in result.findings)
        }
        is_whole = len(kept) == len(record.results)
        plugin = record.plugin if is_whole else ""
        record = Record(plugin, record.live, record.placed, kept, self._commits)
        with suppress(ValueError):  # A file's name that is not Unicode.
            store.save(self._path, _adapter().dump_python(record, mode="json"))

    def _changed_upstream(self) -> set[str] | None:
        """The questions that the recorded commits answered otherwise. None if it may be any."""
        changed = set()
        for release, recorded in zip(self._releases, self.record.commits, strict=False):
            if not (release and release.commit and recorded) or recorded == release.commit.id:
                continue
            try:
                old = CommitPackage.at(release.commit.repository.commit(recorded), release.root)
            except InputError:  # A rewritten history has lost it.
                return None
            if len(changed_modules(old, release.package)) > _MOST_CHANGED_FILES:
                return None
            changed |= changed_answers(old, release.package)
        return set(filter(None, _as_lines(changed).split("\n")))

    def _renamed(self, result: Result) -> Result:
        """Messages name the commit that was checked."""
        old, release = self.record.commits[0], self._releases[0]
        if old is None or not result.findings:
            return result
        was, now = commit_label(old), str(release)
        findings = [replace(f, message=f.message.replace(was, now)) for f in result.findings]
        return replace(result, findings=findings)

    def _answered(self, questions: str) -> int:
        lines = questions.split("\n")
        for line in lines:
            if line not in self._answers:
                role, _, word = line.partition(" ")
                self._answers[line] = facts.answer(self._packages, role, word)
        return int(_digest(self._answers[line] for line in lines)[:15], 16)

    def _cited(self, finding: Finding) -> Iterator[str]:
        """The modules whose line numbers a finding holds. No other answer depends on those."""
        files = [finding.file, *(note.place.rpartition(":")[0] for note in finding.notes)]
        return filter(None, map(self._names.get, files))

    @cached_property
    def _names(self) -> dict[object, str]:
        """Each module's name, by its path and by the shorter form of it that notes have."""
        return {key: module.name for module in self._modules for key in (module.path, module.file)}


@cache
def _adapter() -> TypeAdapter[Record]:
    return TypeAdapter(Record)


def _inputs(context: Context, modules: list[Module]) -> bytes:
    """All that findings depend on, apart from what is in the plugin's files."""
    # What entries resolve to on `since` is not recorded, so with entries it must stay the same.
    is_since_free = context.baseline is not None and not context.manifest.entries
    # What is read of a file that an entry has rewritten is not noted.
    is_release_free = not context.rewriting.files
    parts = [
        sys.version_info[:2],
        context.manifest.digest,
        [entry.as_written() for entry in context.entries],
        sorted(context.disabled),
        (bool(context.source), context.plugin.named, context.baseline is None),
        _identity(context.release, is_release_free),
        context.since and _identity(context.since, is_since_free),
        [(module.name, str(module.path)) for module in modules],
    ]
    return repr(parts).encode()


def _identity(release: Release, is_free: bool) -> object:
    """If `is_free`, a commit is known only by its repository and its version."""
    if release.commit and is_free:
        return release.package.home, release.known_version
    return release, release.package.stamp


def _cited_upstream(finding: Finding) -> Iterator[str]:
    """The lines of vLLM's whose numbers a finding holds, as `module:number`."""
    for file, _, number in (note.place.rpartition(":") for note in finding.notes):
        if module := module_at(file):
            yield f"{module}:{number}"


def _as_lines(questions: Iterable[Question]) -> str:
    return "\n".join(sorted(f"{role} {word}" for role, word in questions if "\n" not in word))


def _digest(parts: Iterable[object]) -> str:
    return hashlib.blake2b(repr(list(parts)).encode(), digest_size=16).hexdigest()
