"""A finding has one cause and may have many places, of which a user can set some aside."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path

from hpu_patches.rules.evidence import Evidence, Unset
from hpu_patches.rules.findings import Finding

Place = tuple[Path, int | None]


def places_of(finding: Finding) -> list[Place]:
    return [(finding.file, finding.line), *finding.also] if finding.file else []


def without(finding: Finding, dropped: Collection[Place]) -> Finding | None:
    """The finding at its other places, or None if it has no other."""
    if not dropped:
        return finding
    kept = [place for place in places_of(finding) if place not in dropped]
    if not kept:
        return None
    (file, line), *others = kept
    return replace(
        finding,
        file=file,
        line=line,
        entry=finding.entry if (file, line) == (finding.file, finding.line) else None,
        also=tuple((file, line) for file, line in others if line),
        evidence=tuple(e for e in finding.evidence if _is_at(e, kept) or not _is_at(e, dropped)),
    )


def is_among(wanted: Finding, findings: Iterable[Finding]) -> bool:
    """Messages name their release, and symbols move, so a finding is known by its place too."""
    places = set(places_of(wanted))
    return any(
        finding.kind == wanted.kind
        and (finding.severity == "error" or wanted.severity == "warning")
        and _last_name(finding) == _last_name(wanted)
        and (not places or not places.isdisjoint(places_of(finding)))
        for finding in findings
    )


def _last_name(finding: Finding) -> str:
    return (finding.symbol or "").replace(":", ".").rpartition(".")[2]


def _is_at(evidence: Evidence, places: Collection[Place]) -> bool:
    spot = None if isinstance(evidence, Unset) else evidence.spot
    return spot is not None and any(
        file == spot.file and spot.line <= (line or 0) <= spot.end_line for file, line in places
    )
