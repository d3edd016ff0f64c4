"""Pair the parameters or fields that are gone with the new ones in their place."""

import difflib
from collections.abc import Callable, Container, Sequence
from typing import NamedTuple

from hpu_patches.analysis import Parameter
from hpu_patches.repair.successors.fit import is_telling, types_agree
from hpu_patches.repair.successors.model import Confidence, Successor
from hpu_patches.repair.successors.names import KINDRED, changes_meaning, ends_alike, kinship

#: Whether the code that used the first name now uses the second.
TookOver = Callable[[str, str], bool]
_PLAIN_DEFAULTS = {
    *("None", "True", "False", "0", "1", "-1", "0.0", "1.0", "''", "'auto'", "()", "[]", "{}"),
    *(f"{name}()" for name in ("dict", "list", "set")),
    *(f"field(default_factory={name})" for name in ("dict", "list", "set")),
    *(f"{make}(default={value})" for make in ("field", "Field") for value in (None, False, 0)),
}


class _Pair(NamedTuple):
    confidence: Confidence
    kinship: float
    old: str
    new: str
    doubt: str


def pair_up(
    old: Sequence[Parameter],
    new: Sequence[Parameter],
    new_names: Container[str],
    took_over: TookOver,
) -> dict[str, Successor]:
    """The successor of each name that is gone, if anything could be. Candidates are bare names."""
    old_names, now_names = [p.name for p in old], [p.name for p in new]
    gone = [p for p in old if p.name not in now_names and p.kind not in ("*", "**")]
    came = [p for p in new if p.name not in old_names and p.kind not in ("*", "**")]
    places = _places(old_names, now_names)
    pairs = [
        pair
        for was in gone
        for now in came
        if (pair := _pair(was, now, places.get((was.name, now.name), 0), new_names, took_over))
    ]
    chosen = {was.name: _choose(was.name, pairs) for was in gone}
    return {name: found for name, found in chosen.items() if found.candidates}


def _choose(name: str, pairs: list[_Pair]) -> Successor:
    own = sorted((pair for pair in pairs if pair.old == name), reverse=True)
    if not own:
        return Successor()
    best = own[0]
    rivals = (p for p in pairs if (p.old == best.old) != (p.new == best.new))
    if best.confidence and all(rival[:2] < best[:2] for rival in rivals):
        return Successor((best.new,), best.confidence, best.doubt)
    free = [pair for pair in own if not _is_taken(pair, pairs)]
    return Successor(
        tuple(pair.new for pair in free), doubt=free[0].doubt if len(free) == 1 else ""
    )


def _is_taken(pair: _Pair, pairs: list[_Pair]) -> bool:
    return any(p.new == pair.new and p.confidence and p[:2] > pair[:2] for p in pairs)


def _places(old: list[str], new: list[str]) -> dict[tuple[str, str], int]:
    """The pairs that stand between the same neighbours, with the number of pairs in that gap."""
    places = {}
    for change, i, i_end, j, j_end in difflib.SequenceMatcher(None, old, new, False).get_opcodes():
        if change == "replace":
            gone = [name for name in old[i:i_end] if name not in new]
            came = [name for name in new[j:j_end] if name not in old]
            places.update({(a, b): len(gone) * len(came) for a in gone for b in came})
    return places


def _without_kinship(old: Parameter) -> Confidence:
    """A switch that is off by default, say, may well have given its place to another."""
    if old.required:
        return Confidence.LIKELY
    return Confidence.POSSIBLE if old.default in _PLAIN_DEFAULTS else Confidence.SURE


def _pair(
    old: Parameter,
    new: Parameter,
    pairs_in_gap: int,
    new_names: Container[str],
    took_over: TookOver,
) -> _Pair | None:
    kin = kinship(old.name, new.name)
    agrees = types_agree(old.annotation, new.annotation, new_names)
    is_alone = pairs_in_gap == 1
    has_own_type = bool(
        pairs_in_gap and agrees and all(is_telling(p.annotation) for p in (old, new))
    )
    if not (kin >= KINDRED or (kin and pairs_in_gap) or has_own_type or is_alone):
        return None
    doubt = _doubt(old, new) if agrees else "its type differs"
    if doubt:
        confidence = Confidence.POSSIBLE
    elif has_own_type and old.default == new.default:
        confidence = Confidence.SURE
    else:
        confidence = _by_name(old, new, pairs_in_gap, took_over)
    return _Pair(confidence, kin, old.name, new.name, doubt)


def _doubt(old: Parameter, new: Parameter) -> str:
    if changes_meaning(old.name, new.name):
        return "its name suggests another meaning"
    are_optional = not (old.required or new.required)
    return "its default differs" if are_optional and old.default != new.default else ""


def _by_name(old: Parameter, new: Parameter, pairs_in_gap: int, took_over: TookOver) -> Confidence:
    kin = kinship(old.name, new.name)
    if old.default != new.default:
        return Confidence.LIKELY if kin == 1 and pairs_in_gap else Confidence.POSSIBLE
    is_in_place = pairs_in_gap and ends_alike(old.name, new.name)
    if is_in_place and kin == 1:
        return Confidence.SURE
    if pairs_in_gap == 1 and took_over(old.name, new.name):
        return Confidence.SURE if kin else _without_kinship(old)
    return (
        Confidence.LIKELY if kin == 1 or (is_in_place and kin >= KINDRED) else Confidence.POSSIBLE
    )
