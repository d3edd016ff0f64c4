"""Decide which of a plugin's lines become entries, and say why the others stay."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packaging.version import Version

from hpu_patches.analysis import Index, Module, Package, Symbol
from hpu_patches.analysis.mutations import Mutation, find_mutations
from hpu_patches.analysis.relations.handovers import own_platforms
from hpu_patches.analysis.relations.unresolved import Unresolved, unresolved_in
from hpu_patches.analysis.tracing.tracer import Tracer
from hpu_patches.analysis.view import Setting
from hpu_patches.manifest import Reference
from hpu_patches.manifest.conditions import Condition
from hpu_patches.repair.scan.circumstances import Conditions
from hpu_patches.repair.scan.entries import DraftEntry, Entries, StaysError
from hpu_patches.repair.scan.hazards import Hazards
from hpu_patches.repair.scan.platform import Members, Platform, find_platform
from hpu_patches.repair.scan.startup import Startup
from hpu_patches.repair.scan.vetting import objections
from hpu_patches.repair.scan.yaml_text import dump
from hpu_patches.rules.context import vllm_package
from hpu_patches.sources import Release
from hpu_patches.sources.entry_points import (
    GENERAL_GROUP,
    PLATFORM_GROUP,
    EntryPoint,
    entry_points_of,
)
from hpu_patches.sources.packages import SourcePackage

SECTIONS = ("platform", "patches", "kernels")
_WORD_BOUNDARY = r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])"


@dataclass
class Draft:
    """`staying` has the reason for each line that no entry stands for."""

    modules: list[Module]
    #: The functions that vLLM calls, by their group of entry points.
    entry_points: dict[str, list[Symbol]]
    #: False if `modules` are only a part of the plugin.
    is_whole: bool = True
    platform: Platform | None = None
    entries: list[DraftEntry] = field(default_factory=list)
    staying: dict[Mutation, str] = field(default_factory=dict)
    #: The modules to import before any entry is armed, for the sake of lines that stay in them.
    imported_first: list[str] = field(default_factory=list)
    #: What may be a patch or the platform, and could not be followed.
    unresolved: list[Unresolved] = field(default_factory=list)

    @property
    def manifest(self) -> dict[str, Any]:
        manifest: dict[str, Any] = {"version": 1}
        if self.platform:
            manifest["plugin"] = self.platform.section
        for section in SECTIONS:
            if entries := [entry.fields for entry in self.entries if entry.section == section]:
                manifest[section] = entries
        return manifest

    def keep_in_source(self, entry: DraftEntry, why: str) -> None:
        if entry in self.entries:
            self.entries.remove(entry)
            self.staying.update(dict.fromkeys(entry.sources, why))

    def add(self, mutation: Mutation, make_entry: Callable[[Mutation], DraftEntry]) -> None:
        try:
            self.entries.append(make_entry(mutation))
        except StaysError as error:
            self.staying[mutation] = str(error)


def draft_manifest(sources: Sequence[SourcePackage], part: Path, release: Release) -> Draft:
    """Draft the lines in `part`, a file or a folder. The rest of the plugin is only consulted."""
    packages = [vllm_package(release), *map(Package.of, sources)]
    tracer, *later = (Tracer(Setting(packages, v)) for v in _this_and_later(release.version))
    index = Index(packages)
    modules = [module for package in packages[1:] for module in package.modules]
    mutations = [mutation for module in modules for mutation in find_mutations(tracer, module)]
    points = [p for p in entry_points_of(sources) if _is_function(index.resolve(p.value))]
    draft = _empty_draft(modules, part, points, index)
    draft.unresolved = [each for module in draft.modules for each in unresolved_in(tracer, module)]
    platform = _find_platform(draft, tracer)
    home = platform.cls.module if platform else None
    startup = Startup(tracer, modules, mutations, points, home, Conditions(tracer, later))
    mutations.sort(key=lambda mutation: startup.order.get(mutation.site, len(startup.order)))
    early = [mutation for mutation in mutations if mutation.site in startup.order]
    hazards = Hazards(index, modules, early, startup)

    if platform and home in draft.modules:
        _add_platform(draft, platform, Members(platform, index, startup.frames["register"]))
    _add_mutations(draft, mutations, Entries(index), startup, hazards)
    _settle_rivals(draft, early, hazards.identity)
    _complete(draft.entries, release.version)
    _vet(draft, modules, release)
    _keep_order_of_rivals(draft, early, hazards.identity, startup)
    _keep_statements_whole(draft)
    return draft


def _empty_draft(
    modules: list[Module], part: Path, points: list[EntryPoint], index: Index
) -> Draft:
    functions = {
        group: _functions([point for point in points if point.group == group], index)
        for group in (PLATFORM_GROUP, GENERAL_GROUP)
    }
    drafted = [module for module in modules if module.path.is_relative_to(part)]
    return Draft(drafted, functions, is_whole=len(drafted) == len(modules))


def _find_platform(draft: Draft, tracer: Tracer) -> Platform | None:
    """If the plugin has a platform that cannot be found, the draft says so."""
    registers = draft.entry_points[PLATFORM_GROUP]
    if len(registers) == 1 and (platform := find_platform(registers[0], tracer)):
        return platform
    why = "The platform is not drafted: "
    for function in registers:
        cause = "is one of several entry points" if registers[1:] else "returns no one class's name"
        draft.unresolved += _unresolved_at(function, f"{why}`{function.name}` {cause}.")
    for cls in [] if registers else own_platforms(tracer):
        draft.unresolved += _unresolved_at(cls, f"{why}no entry point leads to {cls.name}.")
    return None


def _unresolved_at(symbol: Symbol, why: str) -> Iterator[Unresolved]:
    if symbol.module and symbol.binding:
        yield Unresolved(symbol.module.path, symbol.binding.line, why)


def _add_platform(draft: Draft, platform: Platform, members: Members) -> None:
    draft.platform = platform
    for override in members.overrides():
        draft.add(override, members.entry)


def _add_mutations(
    draft: Draft, mutations: list[Mutation], entries: Entries, startup: Startup, hazards: Hazards
) -> None:
    def entry_for(mutation: Mutation) -> DraftEntry:
        circumstances = startup.circumstances(mutation)
        if why := mutation.why or circumstances.obstacle:
            raise StaysError(why)
        entry = entries.entry(mutation)
        entry.circumstances = circumstances
        if hazard := hazards.why_stays(entry):
            raise StaysError(hazard)
        return entry

    for mutation in mutations:
        if mutation.module in draft.modules:
            draft.add(mutation, entry_for)


def _vet(draft: Draft, modules: list[Module], release: Release) -> None:
    for entry, finding in objections(dump(draft.manifest), list(draft.entries), modules, release):
        message = finding.message.rstrip(".")
        if finding.severity == "error":
            draft.keep_in_source(entry, f"the loader would refuse it: {message}")
        else:
            entry.review.append(message)


def _is_function(symbol: Symbol | None) -> bool:
    return symbol is not None and symbol.kind == "function" and not symbol.owner


def _functions(points: Iterable[EntryPoint], index: Index) -> list[Symbol]:
    return list(dict.fromkeys(filter(None, (index.resolve(point.value) for point in points))))


def _this_and_later(release: Version) -> list[Version]:
    """A test of the version that comes out the same on these does so on all that follow."""
    major, minor, micro = release.major, release.minor, release.micro
    return [release, Version(f"{major}.{minor}.{micro + 1}"), Version(f"{major + 1000}.0.0")]


def _settle_rivals(draft: Draft, early: list[Mutation], identity: Callable[[str], str]) -> None:
    """Lines that do the same share an entry. If they differ, their order decides, so they stay."""
    entry_of = {entry.sources[0]: entry for entry in draft.entries}
    claims: dict[tuple[object, ...], list[Mutation]] = defaultdict(list)
    for mutation in early:
        claims[_claim(mutation, identity)].append(mutation)
    for rivals in claims.values():
        for first, second in itertools.permutations(rivals, 2):
            entry, other = entry_of.get(first), entry_of.get(second)
            if entry and not (other and (_is_same(entry, other) or _excludes(entry, other))):
                draft.keep_in_source(entry, f"{second.place} changes it too, and order matters")
        kept = [entry_of[rival] for rival in rivals if entry_of.get(rival) in draft.entries]
        for entry, other in itertools.combinations(kept, 2):
            if entry in draft.entries and other in draft.entries and _is_same(entry, other):
                entry.sources += other.sources
                draft.entries.remove(other)


def _keep_order_of_rivals(
    draft: Draft, early: list[Mutation], identity: Callable[[str], str], startup: Startup
) -> None:
    """The first general entry point arms every entry, and so imports the others' modules early."""
    if len(draft.entry_points[GENERAL_GROUP]) < 2:
        return
    claims = {line: _claim(line, identity) for line in early if line in draft.staying}
    for first, second in itertools.combinations(claims, 2):
        way = startup.circumstances(first)
        if claims[first] != claims[second] or first.module is second.module:
            continue
        home = f"{second.module.name}:"
        importers = [e for e in draft.entries if e.fields.get("impl", "").startswith(home)]
        if not importers or second.site.frame.functions or way.phase == "register":
            continue
        if first.site.frame.functions or way.obstacle or way.when:
            for entry in importers:
                draft.keep_in_source(
                    entry, f"an entry might run {second.place} before {first.place}"
                )
        elif first.module.name not in draft.imported_first:
            draft.imported_first.append(first.module.name)


def _claim(mutation: Mutation, identity: Callable[[str], str]) -> tuple[object, ...]:
    """What a line decides. A list takes any number of items, in the order of the lines."""
    if mutation.kind == "other-registry":
        return (mutation,)
    if mutation.registry in ("linear_kernel", "platform_table"):
        return mutation.target.path[-1], mutation.name, mutation.value.path
    if mutation.registry:
        return mutation.registry, mutation.name
    return identity(str(mutation.target)), mutation.name


def _is_same(entry: DraftEntry, other: DraftEntry) -> bool:
    one, two = (
        ({**e.fields, "target": None}, e.circumstances.when, e.circumstances.only_this_release)
        for e in (entry, other)
    )
    return one == two


def _excludes(entry: DraftEntry, other: DraftEntry) -> bool:
    """Whether two entries can stand side by side."""
    if all(e.fields.get("action") == "extend" and not e.sources[0].name for e in (entry, other)):
        return not any(isinstance(e.fields.get("value"), dict) for e in (entry, other))
    one, two = entry.circumstances.when, other.circumstances.when
    return bool(one and two and Condition.parse(one).excludes(Condition.parse(two)))


def _keep_statements_whole(draft: Draft) -> None:
    """A statement, such as the body of a loop, goes only if all that it does became entries."""
    while True:
        held = {_unit(mutation): mutation for mutation in draft.staying}
        split = [(e, held[u]) for e in draft.entries for u in map(_unit, e.sources) if u in held]
        for entry, other in split:
            draft.keep_in_source(entry, f"its statement also changes {other.target}, which stays")
        if not split:
            return


def _unit(mutation: Mutation) -> object:
    statement = mutation.site.statement
    return mutation.node if hasattr(statement, "decorator_list") else statement


def _complete(entries: Iterable[DraftEntry], release: Version) -> None:
    taken: set[str] = set()
    for entry in entries:
        fields, circumstances = entry.fields, entry.circumstances
        stem = _id_stem(entry)
        numbered = (f"{stem}-{number}" for number in itertools.count(2))
        name = next(name for name in itertools.chain([stem], numbered) if name not in taken)
        taken.add(name)
        sign = "==" if circumstances.only_this_release else ">="
        entry.fields = {
            "id": name,
            **fields,
            "vllm": f"{sign}{release}",
            "phase": circumstances.phase,
        }
        entry.review += dict.fromkeys(circumstances.review)
        if circumstances.only_this_release:
            entry.review.append(
                "a test of vLLM's version leads to the line. Widen the range to fit"
            )
        if circumstances.when:
            entry.fields["when"] = circumstances.when
        if circumstances.is_probed and fields.get("action") != "add":
            entry.fields["optional"] = True
        places = ", ".join(dict.fromkeys(source.place for source in entry.sources))
        comments = [] if entry.section == "platform" else map(_comment_above, entry.sources)
        entry.fields["reason"] = " ".join(
            [*filter(None, dict.fromkeys(comments)), f"Drafted from {places}"]
        )


def _id_stem(entry: DraftEntry) -> str:
    reference = Reference.parse(entry.fields["impl" if entry.section == "kernels" else "target"])
    words = re.sub(_WORD_BOUNDARY, "-", reference.qualname or reference.module)
    return re.sub(r"[^a-z0-9]+", "-", words.lower()).strip("-") or "entry"


def _comment_above(mutation: Mutation) -> str:
    """It tells why the line is there, so it leaves the source with it."""
    statement = mutation.site.statement
    if hasattr(statement, "decorator_list"):
        return ""
    above = (line.strip() for line in reversed(mutation.module.lines[: statement.lineno - 1]))
    comments = list(itertools.takewhile(lambda line: line.startswith("#"), above))
    return " ".join(line.lstrip("# ") for line in reversed(comments)).strip()
