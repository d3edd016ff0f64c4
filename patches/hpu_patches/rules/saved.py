"""Keep each module's findings with what each rule read for them.

After an edit of the plugin, or a step to another commit of vLLM, a rule runs again only on the
modules for which it read something that has changed.
"""

import hashlib
import sys
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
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
from hpu_patches.rules.findings import Finding
from hpu_patches.rules.kinds import Kind
from hpu_patches.sources import Release
from hpu_patches.sources.commit_package import CommitPackage, module_at
from hpu_patches.sources.release import commit_label

# With more files changed, hardly a result is left, and comparing them takes seconds.
_MOST_CHANGED_FILES = 100


@dataclass
class Basis:
    """The questions that the same rules asked for one module. Each is stored once that way."""

    rules: list[str]
    #: A line for each question about the plugin, and a digest of their answers.
    questions: str
    answers: int
    #: On a commit, the checksum of each question about vLLM. A collision only costs time.
    upstream: list[int]


@dataclass
class Result:
    """What the rules that have run on one module found, and the questions that it rests on."""

    #: By the rule's name. A rule that is not here has yet to run.
    findings: dict[str, list[Finding]] = field(default_factory=dict)
    unresolved: list[Unresolved] = field(default_factory=list)
    bases: list[Basis] = field(default_factory=list)

    def without(self, rules: set[str]) -> "Result":
        findings = {rule: found for rule, found in self.findings.items() if rule not in rules}
        bases = (replace(b, rules=[r for r in b.rules if r not in rules]) for b in self.bases)
        return Result(findings, self.unresolved, [basis for basis in bases if basis.rules])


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
        """Each module's result, less the rules whose questions now have another answer."""
        changed = self._changed_upstream()
        if changed is None:
            return {}
        checksums = set(map(_checksum, changed))
        is_edited = self.record.plugin != self.plugin

        def is_outdated(basis: Basis) -> bool:
            return not checksums.isdisjoint(basis.upstream) or (
                is_edited and basis.answers != self._answered(basis.questions)
            )

        results = {}
        for name, result in self.record.results.items():
            rules = {rule for basis in filter(is_outdated, result.bases) for rule in basis.rules}
            results[name] = self._renamed(result.without(rules) if rules else result)
        return results

    def bases(self, asked: Mapping[str, set[Question]]) -> list[Basis]:
        """`asked` has the questions of each rule that has run on one module."""
        askers: dict[Question, list[str]] = defaultdict(list)
        for rule, questions in asked.items():
            for question in questions:
                askers[question].append(rule)
        groups: dict[tuple[str, ...], list[Question]] = defaultdict(list)
        for question, rules in askers.items():
            if "\n" not in question:
                groups[tuple(rules)].append(question)
        return [self._basis(list(rules), questions) for rules, questions in groups.items()]

    def cited(self, module: Module, findings: list[Finding]) -> Iterator[Question]:
        """The files and lines whose numbers the findings hold. No answer depends on those."""
        places = [note.place.rpartition(":") for finding in findings for note in finding.notes]
        files = [module.path, *(f.file for f in findings), *(file for file, _, _ in places)]
        yield from (f"file {name}" for name in map(self._names.get, files) if name)
        for file, _, number in places:
            if upstream := module_at(file):
                yield f"{noting.LINE} {upstream}:{number}"

    def save(self, record: Record) -> None:
        """A module that could not be checked is tried again the next time."""
        kept = {
            name: result
            for name, result in record.results.items()
            if all(f.kind != Kind.NOT_CHECKED for found in result.findings.values() for f in found)
        }
        is_whole = len(kept) == len(record.results)
        plugin = record.plugin if is_whole else ""
        record = Record(plugin, record.live, record.placed, kept, self._commits)
        with suppress(ValueError):  # A file's name that is not Unicode.
            store.save_encoded(self._path, _adapter().dump_json(record))

    def _basis(self, rules: list[str], questions: list[Question]) -> Basis:
        own = "\n".join(q for q in questions if not q.startswith(noting.PREFIX))
        upstream = [_checksum(q) for q in questions if q.startswith(noting.PREFIX)]
        return Basis(rules, own, self._answered(own), upstream)

    def _changed_upstream(self) -> set[Question] | None:
        """The questions that the recorded commits answered otherwise. None if it may be any."""
        changed = set()
        sides = zip(self._releases, self.record.commits, ("", noting.OF_SINCE), strict=False)
        for release, recorded, side in sides:
            if not (release and release.commit and recorded) or recorded == release.commit.id:
                continue
            try:
                old = CommitPackage.at(release.commit.repository.commit(recorded), release.root)
            except InputError:  # A rewritten history has lost it.
                return None
            if len(changed_modules(old, release.package)) > _MOST_CHANGED_FILES:
                return None
            answers = changed_answers(old, release.package)
            # A finding does not say which commit's line it cites.
            changed |= {q if q.startswith(noting.LINE) else q + side for q in answers}
        return changed

    def _renamed(self, result: Result) -> Result:
        """Messages name the commit that was checked."""
        old, release = self.record.commits[0], self._releases[0]
        if old is None or not any(result.findings.values()):
            return result
        was, now = commit_label(old), str(release)
        findings = {
            rule: [replace(f, message=f.message.replace(was, now)) for f in found]
            for rule, found in result.findings.items()
        }
        return replace(result, findings=findings)

    def _answered(self, questions: str) -> int:
        lines = questions.split("\n") if questions else []
        for line in lines:
            if line not in self._answers:
                role, _, word = line.partition(" ")
                self._answers[line] = facts.answer(self._packages, role, word)
        return int(_digest(self._answers[line] for line in lines)[:15], 16)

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


def _checksum(question: Question) -> int:
    return zlib.crc32(question.encode(errors="replace"))


def _digest(parts: Iterable[object]) -> str:
    return hashlib.blake2b(repr(list(parts)).encode(), digest_size=16).hexdigest()
