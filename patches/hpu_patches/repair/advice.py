"""Add to each finding where the missing thing went."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from hpu_patches.analysis import Index, store
from hpu_patches.repair import keywords
from hpu_patches.repair.route import Route, lineage_of
from hpu_patches.repair.successors import Lineage, Successor, module_move
from hpu_patches.rules.checks import room_for_syntax_trees
from hpu_patches.rules.context import Context, vllm_package
from hpu_patches.rules.evidence import Evidence, Gone, UnfitCall, UnfitOverride, Unset
from hpu_patches.rules.findings import Finding, Note
from hpu_patches.rules.kinds import Kind

_Item = Gone | UnfitCall | UnfitOverride


class _Advice(NamedTuple):
    text: str = ""
    #: The successor, if it is sure.
    sure: str | None = None
    #: The successor, if it is at least likely.
    target: str | None = None
    notes: Sequence[Sequence[str]] = ()


def advise(
    context: Context, findings: Sequence[Finding], route: Route | None = None
) -> list[Finding]:
    """The findings with their successors, which a `route` follows release by release."""
    if context.baseline is None or not any(evidence_of(context, f) for f in findings):
        return list(findings)
    releases = [context.baseline.release, context.release]
    if route:
        releases[1:] = map(route.release, range(len(route)))
    lineage = cache(
        lambda: route.lineage_to(len(route) - 1) if route else lineage_of(context, releases)
    )
    stamps = [vllm_package(release).stamp for release in releases]
    path = store.stored_path("successors", repr(stamps).encode())
    stored = store.load(path)
    known = dict(stored) if isinstance(stored, dict) else {}
    items = [_item(context, finding) for finding in findings]
    keys = [f"{item} {finding.message}" for item, finding in zip(items, findings, strict=True)]
    wanted = {k: item for k, item in zip(keys, items, strict=True) if item and not _read(known, k)}
    with room_for_syntax_trees():
        known |= {key: list(_work_out(lineage, item)) for key, item in wanted.items()}
    if wanted:
        store.save(path, known)
    advised = (
        _advised(context, finding, item, _read(known, key) or _Advice()) if item else finding
        for finding, item, key in zip(findings, items, keys, strict=True)
    )
    return list(filter(None, advised))


def still_standing(context: Context, findings: Sequence[Finding]) -> list[Finding]:
    """Whether an override that vLLM no longer calls is a fault depends on its successor."""
    return [f for f in findings if f.kind != Kind.OVERRIDE_UNUSED or advise(context, [f])]


def evidence_of(context: Context, finding: Finding) -> tuple[Evidence, ...]:
    """A finding's evidence. That of an entry whose target is gone is the target's name."""
    if finding.kind != Kind.TARGET_MISSING or not finding.symbol or finding.evidence:
        return finding.evidence
    module, _, qualname = finding.symbol.partition(":")
    if qualname and context.index.module(module) is None:
        return (Gone(module, used=(qualname.partition(".")[0],), use="entry"),)
    return (Gone(finding.symbol, use="entry"),)


def names_used(evidence: Sequence[Evidence], module: str) -> list[str]:
    """All that the plugin takes from a module that is gone."""
    gone = (item for item in evidence if isinstance(item, Gone) and item.target == module)
    return sorted({name for item in gone for name in item.used})


def heir_of(gone: Gone, successor: str) -> str:
    """For an override that nothing calls, the name that it should have on the plugin's class."""
    return f"{gone.target.rpartition('.')[0]}.{successor.rpartition('.')[2]}"


def _item(context: Context, finding: Finding) -> _Item | None:
    """What a finding's advice depends on, wherever in the plugin it is."""
    evidence = evidence_of(context, finding)
    if not evidence or isinstance(evidence[0], Unset):
        return None
    item = replace(evidence[0], spot=None)
    if isinstance(item, Gone):
        item = replace(item, used=tuple(names_used(evidence, item.target)))
    return item


def _read(known: dict[str, object], key: str) -> _Advice | None:
    with suppress(TypeError, KeyError):
        return _Advice(*known[key])  # type: ignore[misc]
    return None


def _work_out(lineage: Callable[[], Lineage], item: _Item) -> _Advice:
    return _of_gone(lineage(), item) if isinstance(item, Gone) else _of_call(lineage(), item)


def _advised(context: Context, finding: Finding, item: _Item, advice: _Advice) -> Finding | None:
    if isinstance(item, Gone) and item.is_called and not advice.target:
        return None
    if isinstance(item, Gone) and item.use == "override" and advice.target:
        if _has_heir(context, heir_of(item, advice.target)):
            return None
        finding = replace(finding, severity="error" if advice.sure else finding.severity)
    return replace(
        finding,
        message=f"{finding.message} {advice.text}".strip(),
        successor=advice.sure,
        notes=(*(Note(*note) for note in advice.notes), *finding.notes),
    )


def _has_heir(context: Context, target: str) -> bool:
    """Whether the plugin overrides the method under its new name too."""
    heir = context.index.resolve(target)
    is_written = heir and heir.module and not heir.is_upstream
    return bool(is_written) or any(entry.target == target for entry in context.entries)


def _of_gone(lineage: Lineage, gone: Gone) -> _Advice:
    earlier = gone.earlier or gone.target
    if ":" in earlier:
        found = lineage.of(earlier)
        text = str(found)
    else:
        move = module_move(lineage, earlier, gone.used)
        found, text = move.successor, str(move.successor)
        if len(move.names) > 1 and len(move.served) < len(move.names):
            text = " ".join(s.about(f"`{name}`") for name, s in move.names.items() if s.candidates)
    notes = [*_note("before", lineage.old, earlier), *_note("now", lineage.new, found.target)]
    # An operator is not looked up in a module, so the function behind it is no successor.
    return _Advice(text, None if gone.use == "op" else found.sure, found.target, notes)


def _of_call(lineage: Lineage, item: UnfitCall | UnfitOverride) -> _Advice:
    if isinstance(item, UnfitCall):
        translation = next(iter(keywords.for_call(lineage, item)), None)
        owner = translation.target.target if translation else None
    else:
        translation, owner = keywords.for_override(lineage, item), item.theirs
    lost: dict[str, Successor] = translation.lost if translation else {}
    text = " ".join(s.about(f"`{name}`", "`{}`") for name, s in lost.items() if s.candidates)
    return _Advice(text, next((f"{owner}.{s.sure}" for s in lost.values() if s.sure), None))


def _note(label: str, index: Index, target: str | None) -> Iterator[list[str]]:
    symbol = index.resolve(target) if target else None
    if symbol and symbol.module:
        line = symbol.module.lines[symbol.binding.line - 1].strip() if symbol.binding else ""
        yield list(Note.at(label, symbol, line))
