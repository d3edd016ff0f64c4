"""Entries across many releases, for `matrix` and `explain`."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from packaging.version import Version

from hpu_patches.analysis.reviewed import Code, code_of
from hpu_patches.lock import Lock
from hpu_patches.manifest import Entry
from hpu_patches.rules.context import Context, vllm_package
from hpu_patches.rules.entry_checks import check_release
from hpu_patches.rules.entry_resolution import Resolved, Resolver
from hpu_patches.rules.findings import Finding
from hpu_patches.rules.kinds import Kind
from hpu_patches.sources import Release

#: The oldest release that `matrix` and `explain` look at by themselves.
FIRST_RELEASE = Version("0.13.0")
State = Literal["applies", "drifted", "broken", "not needed", "out of range"]
# The loader applies an entry that has only these findings.
_DRIFT = (
    Kind.ARMED_TOO_LATE,
    Kind.TARGET_CONSUMED,
    Kind.TARGET_RUNNING,
    Kind.TARGET_CHANGED,
    Kind.NOT_REVIEWED,
    Kind.UNCOVERED_SUBCLASS,
)


class Standing(NamedTuple):
    """How an entry stands on a release. It is not `checked` if its target has no source here."""

    state: State
    findings: list[Finding]
    checked: bool = True


@dataclass
class Span:
    """Consecutive releases in which a target is the same. `code` is the first's, if it exists."""

    releases: list[Version]
    code: Code | None
    signature: str | None


def standings(resolver: Resolver, lock: Lock | None) -> dict[str, Standing]:
    """The standing of each entry that is in range, by id."""
    found: dict[str | None, list[Finding]] = {}
    for finding in check_release(resolver, lock, diffs=False):
        found.setdefault(finding.entry, []).append(finding)
    return {r.entry.id: _standing(r, found.get(r.entry.id, [])) for r in resolver.entries}


def resolvers(context: Context, releases: Iterable[Release]) -> Iterator[Resolver]:
    """The plugin on each release in turn, with one release's source in memory at a time."""
    for release in releases:
        yield Resolver(context.on(release))
        vllm_package.cache_clear()


def spans(entry: Entry, context: Context, releases: Iterable[Release]) -> list[Span]:
    """How upstream's side of an entry has changed, whatever the entry's range."""
    history: list[Span] = []
    for resolver in resolvers(context, releases):
        resolved = resolver.resolve_entry(entry)
        symbol = resolved.target or (resolved.other if entry.kind == "alias" else None)
        code, version = code_of(symbol), resolver.context.release.version
        if history and _identity(history[-1].code) == _identity(code):
            history[-1].releases.append(version)
        else:
            signature = resolver.index.signature(symbol) if symbol else None
            history.append(Span([version], code, str(signature) if signature else None))
    return history


def _identity(code: Code | None) -> tuple[str, str] | None:
    return (code.fingerprint, code.file) if code else None


def _standing(resolved: Resolved, findings: list[Finding]) -> Standing:
    if [finding.kind for finding in findings] == [Kind.ALREADY_UPSTREAM]:
        return Standing("not needed", findings)
    if any(finding.kind not in _DRIFT for finding in findings):
        return Standing("broken", findings)
    subject = resolved.owner if resolved.creates else resolved.target
    is_checked = subject is None or subject.kind != "unknown"
    return Standing("drifted" if findings else "applies", findings, is_checked)
