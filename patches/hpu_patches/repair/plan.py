"""Repair the plugin on each release of a route, and give each entry the range that needs it."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, count, groupby
from pathlib import Path
from typing import Any

from hpu_patches.manifest import Entry, Patch
from hpu_patches.repair.advice import evidence_of
from hpu_patches.repair.conditions import conditions_for
from hpu_patches.repair.entries import GAP, Repair, repairs_for
from hpu_patches.repair.route import Route
from hpu_patches.repair.successors.names import split
from hpu_patches.rules.checks import run_checks
from hpu_patches.rules.context import Context
from hpu_patches.rules.findings import Finding
from hpu_patches.sources.release import commit_label
from hpu_patches.versions import ANY_RELEASE

#: An entry as it is written in YAML.
Fields = dict[str, Any]
#: Leaves out the findings that the user has set aside.
Filter = Callable[[Sequence[Finding]], Sequence[Finding]]
_TRIAL = Path("<repairs>")


@dataclass
class Mended:
    """The repairs for one release."""

    repairs: list[Repair] = field(default_factory=list)
    #: All that was found on the way, including what only showed once an import was mended.
    found: list[Finding] = field(default_factory=list)
    #: What is still found with the repairs in place.
    remaining: list[Finding] = field(default_factory=list)


def mend(route: Route, stop: int, wanted: Filter, existing: Sequence[Entry] = ()) -> Mended:
    """Repair and check again, until nothing more can be repaired. `existing` entries apply too."""
    context, lineage = route.context_at(stop), route.lineage_to(stop)
    mended, tried = Mended(), set()
    tests = {package.name for package in context.plugin.tests}
    findings = run_checks(_with(context, existing)) if existing else route.findings_at(stop)
    while True:
        mended.remaining = list(wanted([f for f in findings if f.file != _TRIAL]))
        mended.found += [finding for finding in mended.remaining if finding not in mended.found]
        evidence = [item for f in mended.remaining for item in evidence_of(context, f)]
        # The checks on entries know what the loader would refuse.
        refused = {f.entry for f in findings if f.file == _TRIAL and f.severity == "error"}
        applied = _applicable(mended.repairs)
        mended.repairs = [r for r in mended.repairs if _trial_id(r) not in refused]
        for repair in repairs_for(lineage, evidence):
            # An overlay goes into service, where the tests are not installed.
            if repair.subject not in tried and re.split("[.:]", repair.target)[0] not in tests:
                tried.add(repair.subject)
                mended.repairs.append(repair)
        if _applicable(mended.repairs) == applied:
            return mended
        findings = run_checks(
            _with(context, [*existing, *map(_trial, _applicable(mended.repairs))])
        )


def as_entries(route: Route, stops: Sequence[Mended], taken: Collection[str]) -> list[Fields]:
    """An entry for each repair and each run of releases that need it. Keywords are joined."""
    if route.is_by_commit:
        return _as_conditional_entries(route, stops[-1].repairs, set(taken))
    needed: dict[Repair, list[int]] = defaultdict(list)
    for stop, mended in enumerate(stops):
        for repair in mended.repairs:
            needed[repair].append(stop)
    grouped: dict[tuple[int, int, str, str, bool], list[Repair]] = defaultdict(list)
    for repair, positions in needed.items():
        for first, last in _runs(positions):
            # The words are those of the release at which the run starts.
            worded = next(other for other in stops[first].repairs if other == repair)
            grouped[first, last, repair.action, repair.target, repair.value is GAP].append(worded)
    ids = set(taken)
    return [
        {
            "id": _free_id(repairs[0], ids),
            **_arguments(repairs),
            "vllm": _range(route, first, last),
            "phase": repairs[0].phase,
            "reason": _reason(str(route.release(first).version), repairs),
        }
        for (first, last, *_), repairs in sorted(grouped.items(), key=lambda item: item[0][0])
    ]


def _as_conditional_entries(route: Route, repairs: Sequence[Repair], ids: set[str]) -> list[Fields]:
    """Two commits may have one version, so a name that came or went says where an entry applies."""
    oldest = min(
        filter(None, (route.since.known_version, route.release(0).known_version)), default=None
    )
    entries = []
    for repair in repairs:
        conditions, blame = conditions_for(route, repair)
        if blame is None:
            doubt = "No name tells the two commits apart, so check that it suits the earlier too."
            repair = replace(repair, review=f"{repair.review} {doubt}".strip())
        change = str(route.release(0))
        if blame:
            change = f"{'before ' * bool(route.outward)}{commit_label(blame.commit)}"
        entries.append(
            {
                "id": _free_id(repair, ids),
                **_arguments([repair]),
                "vllm": f">={oldest}" if oldest else ANY_RELEASE,
                **conditions,
                "phase": repair.phase,
                **({"upstream": blame.url} if blame else {}),
                "reason": _reason(change, [repair]),
            }
        )
    return entries


def _applicable(repairs: Iterable[Repair]) -> list[Repair]:
    return [repair for repair in repairs if repair.value is not GAP]


def _with(context: Context, entries: Sequence[Entry]) -> Context:
    """The same run with more entries, as if overlays held them."""
    manifest = context.manifest
    by_id = {entry.id: entry for entry in (*manifest.entries, *entries)}
    overlays = tuple(dict.fromkeys([*manifest.overlays, *(entry.file for entry in entries)]))
    return replace(
        context, manifest=replace(manifest, overlays=overlays, entries=tuple(by_id.values()))
    )


def _trial_id(repair: Repair) -> str:
    return re.sub(r"[^\w.]", "-", f"trial-{repair.target}-{repair.keyword}", flags=re.ASCII)


def _trial(repair: Repair) -> Patch:
    fields = {"id": _trial_id(repair), "vllm": "*", "phase": repair.phase, "reason": repair.cause}
    return Patch(fields | _arguments([repair]), _TRIAL)


def _arguments(repairs: Sequence[Repair]) -> Fields:
    fields: Fields = {"target": repairs[0].target, "action": repairs[0].action}
    for repair in repairs:
        if repair.key == "drop":
            fields.setdefault("drop", []).append(repair.keyword)
        elif repair.keyword:
            fields.setdefault(repair.key, {})[repair.keyword] = repair.value
        else:
            fields[repair.key] = repair.value
    return fields


def _runs(positions: list[int]) -> Iterator[tuple[int, int]]:
    """The first and last of each run of consecutive numbers."""
    for _, run in groupby(enumerate(positions), lambda pair: pair[1] - pair[0]):
        numbers = [position for _, position in run]
        yield numbers[0], numbers[-1]


def _range(route: Route, first: int, last: int) -> str:
    opens, closes = ("<=", ">") if route.is_downgrade else (">=", "<")
    start = f"{opens}{route.release(first).version}"
    return start if last + 1 == len(route) else f"{start},{closes}{route.release(last + 1).version}"


def _reason(release: str, repairs: Sequence[Repair]) -> str:
    causes = _filled((repair.cause, repair.keyword) for repair in repairs)
    reviews = _filled((repair.review, repair.keyword) for repair in repairs if repair.review)
    reason = f"vLLM {release} {', and '.join(causes)}."
    return " ".join([reason, "REVIEW:", *reviews]) if reviews else reason


def _filled(phrases: Iterable[tuple[str, str | None]]) -> list[str]:
    keywords = defaultdict(list)
    for phrase, keyword in phrases:
        keywords[phrase].append(f"`{keyword}`")
    return [phrase.replace("{}", " and ".join(names)) for phrase, names in keywords.items()]


def _free_id(repair: Repair, taken: set[str]) -> str:
    last_names = ".".join(re.split("[.:]", repair.target)[-2:]).replace("MoE", "Moe")
    stem = "-".join([repair.action, *dict.fromkeys(split(last_names))])
    numbered = (f"{stem}-{number}" for number in count(2))
    name = next(name for name in chain([stem], numbered) if name not in taken)
    taken.add(name)
    return name
