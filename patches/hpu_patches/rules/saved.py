"""Keep each module's findings with what was read for them: an edit redoes only its dependants."""

import hashlib
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

import hpu_patches
from hpu_patches.analysis import Module, facts, store
from hpu_patches.analysis.memo import Question
from hpu_patches.rules.context import Context, vllm_package
from hpu_patches.rules.findings import Finding
from hpu_patches.rules.kinds import Kind


@dataclass
class Result:
    """The findings for one module, and the questions about the plugin that they rest on."""

    findings: list[Finding]
    #: A line for each question, with its role and its word.
    questions: str
    #: A digest of the questions' answers.
    answers: int


@dataclass
class Record:
    """The last run on one plugin with one pair of releases."""

    #: A digest of all the plugin's files.
    plugin: str = ""
    #: The live modules with their dead definitions, and what the entries' names resolved to.
    live: dict[str, list[str]] = field(default_factory=dict)
    placed: list[str] = field(default_factory=list)
    results: dict[str, Result] = field(default_factory=dict)


class Saved:
    def __init__(self, context: Context) -> None:
        self._packages = context.packages
        self._modules = [module for package in context.packages for module in package.modules]
        self._path = store.stored_path("findings", _inputs(context, self._modules))
        self._answers: dict[str, int] = {}
        self.plugin = _digest((module.digest, module.fault) for module in self._modules)
        self.record = Record()
        with suppress(OSError, ValidationError):
            self.record = _adapter().validate_json(self._path.read_bytes())

    def is_valid(self, result: Result) -> bool:
        """Whether the plugin still answers a module's questions as it did."""
        return result.answers == self._answered(result.questions)

    def result(self, module: Module, findings: list[Finding], asked: set[Question]) -> Result:
        cited = {name for finding in findings for name in self._cited(finding)}
        asked |= {("file", name) for name in (module.name, *cited)}
        questions = "\n".join(sorted(f"{role} {word}" for role, word in asked if "\n" not in word))
        return Result(findings, questions, self._answered(questions))

    def save(self, record: Record) -> None:
        """A module that could not be checked is tried again the next time."""
        kept = {
            name: result
            for name, result in record.results.items()
            if not any(finding.kind == Kind.NOT_CHECKED for finding in result.findings)
        }
        is_whole = len(kept) == len(record.results)
        record = Record(record.plugin if is_whole else "", record.live, record.placed, kept)
        with suppress(ValueError):  # A file's name that is not Unicode.
            store.save(self._path, _adapter().dump_python(record, mode="json"))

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
    releases = (context.release, context.since)
    parts = [
        sys.version_info[:2],
        _checker(),
        context.manifest.digest,
        [entry.as_written() for entry in context.entries],
        sorted(context.disabled),
        context.source and context.source.resolve(),
        [release and (release, vllm_package(release).stamp) for release in releases],
        [(module.name, str(module.path)) for module in modules],
    ]
    return repr(parts).encode()


@cache
def _checker() -> str:
    files = sorted(Path(hpu_patches.__file__).parent.rglob("*.py"))
    return hashlib.blake2b(b"".join(map(Path.read_bytes, files))).hexdigest()


def _digest(parts: Iterable[object]) -> str:
    return hashlib.blake2b(repr(list(parts)).encode(), digest_size=16).hexdigest()
