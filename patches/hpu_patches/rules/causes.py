"""Make one finding of each cause, and drop the warnings that repeat what another finding says."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from hpu_patches.rules.findings import Finding, Note
from hpu_patches.rules.kinds import Kind
from hpu_patches.rules.module_missing import with_all_that_is_used


def one_for_each_cause(findings: Iterable[Finding]) -> list[Finding]:
    causes: dict[tuple[str, str], list[Finding]] = {}
    for finding in sorted(findings, key=_rank):
        cause = finding.cause or f"{finding.symbol} {finding.message}"
        causes.setdefault((finding.kind, cause), []).append(finding)
    return list(_without_repeats([_merged(group) for group in causes.values()]))


def _rank(finding: Finding) -> tuple[object, ...]:
    place = str(finding.file), finding.line or 0
    return finding.severity, not finding.at_import, not finding.is_urgent, place, finding.message


def _merged(group: list[Finding]) -> Finding:
    first = group[0]
    places = dict.fromkeys((f.file, f.line) for f in group if f.file and f.line)
    spellings = dict.fromkeys(f.symbol for f in group if f.symbol and f.symbol != first.symbol)
    merged = replace(
        first,
        also=tuple(places)[1:],
        notes=(*first.notes, *(Note("also as", symbol) for symbol in spellings)),
        evidence=tuple(dict.fromkeys(item for finding in group for item in finding.evidence)),
    )
    return with_all_that_is_used(merged) if first.kind == Kind.MODULE_MISSING else merged


def _without_repeats(findings: list[Finding]) -> Iterator[Finding]:
    errors = [finding for finding in findings if finding.severity == "error"]
    broken = {name for error in errors for name in (error.symbol, error.cause)} - {None, ""}
    explained = {f.symbol for f in findings if f.kind == Kind.TYPE_CHANGED}
    valued = explained | {f.symbol for f in findings if f.kind == Kind.FIELD_CHANGED}
    for finding in findings:
        is_repeat = finding.symbol in broken or finding.cause in broken
        is_repeat |= finding.kind == Kind.VALUE_CHANGED and finding.symbol in valued
        is_repeat |= finding.kind == Kind.FIELD_CHANGED and finding.symbol in explained
        if finding.severity == "error":
            yield _with_overrides(finding, findings)
        elif not is_repeat:
            yield finding


def _with_overrides(error: Finding, findings: list[Finding]) -> Finding:
    """To mend the use of a method that has gone is to mend its overrides too."""
    overrides = (f for f in findings if f.kind == Kind.OVERRIDE_UNUSED and f.cause == error.cause)
    evidence = [item for finding in overrides for item in finding.evidence]
    return replace(error, evidence=(*error.evidence, *evidence)) if evidence else error
