"""Choose among the definitions that may be the one that is gone."""

import ast
from collections.abc import Collection, Iterable
from typing import NamedTuple

from hpu_patches.analysis import Symbol
from hpu_patches.repair.successors.fit import has_become_abstract
from hpu_patches.repair.successors.model import Confidence, Successor
from hpu_patches.repair.successors.names import KINDRED, changes_meaning, kinship
from hpu_patches.repair.successors.step import Step, content, likeness

# Likeness from which a definition is the old one. Two unrelated classes of one kind, such as two
# attention backends, reach about 0.6, so under another name it takes more than that.
_UNDER_ITS_NAME = 0.35
_UNDER_A_KINDRED_NAME = 0.7
_UNDER_ANY_NAME = 0.9
_WORTH_NAMING = 0.5
# What a definition that was there before must have gained of the old one's own identifiers.
_ABSORBED = 0.5
# Below this many identifiers, any two getters or constants look alike.
_FEW_IDENTIFIERS = 8
# How far the best must lead the next. A name is worth that much, so it settles a tie.
_MARGIN = 0.1
_MAX_CANDIDATES = 3
# That vLLM's own users have turned to a rival counts for more than its name does.
_IMPORT_WEIGHT = 1.5
_ANY_KINSHIP = 0.1


class _Rating(NamedTuple):
    score: float
    confidence: Confidence
    target: str
    doubt: str = ""


def best_of(
    step: Step, old: Symbol, rivals: Iterable[Symbol], imported: Collection[Symbol] = ()
) -> Successor:
    """`imported` are the rivals that vLLM's own users of `old` have turned to."""
    rivals = list(dict.fromkeys(rivals))
    ratings = (_rate(step, old, rival, rival in imported) for rival in rivals)
    rated = sorted(filter(None, ratings), reverse=True)
    serious = [rating for rating in rated if rating.confidence]
    if serious and all(serious[0].score - other.score >= _MARGIN for other in serious[1:]):
        best = serious[0]
        winner = next(rival for rival in rivals if rival.target == best.target)
        if parts := _split_off(step, old, winner, rivals):
            return Successor((best.target, *parts)[:_MAX_CANDIDATES])
        return Successor((best.target,), best.confidence, best.doubt)
    return Successor(tuple(rating.target for rating in (serious or rated)[:_MAX_CANDIDATES]))


def assigned_value(symbol: Symbol) -> str | None:
    value = getattr(symbol.node, "value", None)
    return ast.unparse(value) if value else None


def _split_off(step: Step, old: Symbol, best: Symbol, rivals: list[Symbol]) -> list[str]:
    """New functions beside `best` that may do a part of what `old` did, as their names suggest."""
    is_copy = likeness(old, best) >= _UNDER_ANY_NAME and len(content(old)) >= _FEW_IDENTIFIERS
    if old.kind != "function" or is_copy or old.name.lstrip("_") == best.name.lstrip("_"):
        return []
    kin = max(kinship(old.name, best.name), KINDRED)
    return [
        rival.target
        for rival in rivals
        if rival.kind == "function" and rival.name != best.name and rival.module is best.module
        if kinship(old.name, rival.name) >= kin and not step.earlier(rival)
    ]


def _rate(step: Step, old: Symbol, new: Symbol, is_imported: bool) -> _Rating | None:
    is_namesake = old.name.lstrip("_") == new.name.lstrip("_")
    if old.kind != new.kind:
        return _Rating(0, Confidence.POSSIBLE, new.target) if is_namesake else None
    kin, earlier = kinship(old.name, new.name), step.earlier(new)
    if earlier and not is_namesake and kin < KINDRED:
        return None
    confidence, doubt = _confidence(step, old, new, is_namesake, is_imported)
    alike = likeness(old, new)
    least_kin = KINDRED if old.kind == "variable" else _ANY_KINSHIP
    is_near = (not earlier or old.name in new.name) and alike >= _WORTH_NAMING and kin >= least_kin
    if not (confidence or is_namesake or is_near):
        return None
    score = alike + _MARGIN * (kin + is_namesake + _IMPORT_WEIGHT * is_imported)
    return _Rating(score, confidence, new.target, doubt)


def _confidence(
    step: Step, old: Symbol, new: Symbol, is_namesake: bool, is_imported: bool
) -> tuple[Confidence, str]:
    if old.kind == "variable":
        return _of_variable(step, old, new, is_namesake, is_imported)
    if earlier := step.earlier(new):
        return _of_older(old, earlier, new, is_namesake, is_imported), ""
    if is_namesake:
        is_same = likeness(old, new) >= _UNDER_ITS_NAME or is_imported
        return Confidence.SURE if is_same else Confidence.POSSIBLE, ""
    confidence = _of_renamed(step, old, new, is_imported)
    # A base that was split off holds most of the old text, and cannot take its place.
    if confidence and has_become_abstract(step.old, step.new, old, new):
        return Confidence.POSSIBLE, "it is abstract"
    return confidence, ""


def _of_variable(
    step: Step, old: Symbol, new: Symbol, is_namesake: bool, is_imported: bool
) -> tuple[Confidence, str]:
    is_equal, is_new = assigned_value(old) == assigned_value(new), not step.earlier(new)
    if is_namesake and is_equal:
        return Confidence.SURE if is_new or is_imported else Confidence.POSSIBLE, ""
    if is_namesake and is_imported:
        return Confidence.LIKELY, "its value differs"
    is_renamed = is_equal and is_new and kinship(old.name, new.name) >= KINDRED
    if is_renamed and step.is_single and not changes_meaning(old.name, new.name):
        return Confidence.LIKELY, ""
    return Confidence.POSSIBLE, ""


def _of_older(
    old: Symbol, earlier: Symbol, new: Symbol, is_namesake: bool, is_imported: bool
) -> Confidence:
    """What was there before is another thing, unless it is a copy, or `old` was merged into it."""
    if is_namesake and likeness(old, new) >= _UNDER_ANY_NAME:
        return Confidence.SURE if is_imported else Confidence.LIKELY
    own = content(old) - content(earlier)
    has_absorbed = len(own) >= _FEW_IDENTIFIERS and len(own & content(new)) >= _ABSORBED * len(own)
    is_kindred = kinship(old.name, new.name) == 1
    return Confidence.LIKELY if has_absorbed and is_kindred else Confidence.POSSIBLE


def _of_renamed(step: Step, old: Symbol, new: Symbol, is_imported: bool) -> Confidence:
    alike, kin = likeness(old, new), kinship(old.name, new.name)
    if changes_meaning(old.name, new.name) and alike < 1:
        return Confidence.POSSIBLE
    is_adopted = is_imported or (kin > 0 and step.took_over(old.name, new.name))
    if len(content(old)) < _FEW_IDENTIFIERS:
        return _of_small(alike, kin, is_adopted)
    if alike >= (_UNDER_A_KINDRED_NAME if kin >= KINDRED else _UNDER_ANY_NAME):
        return Confidence.SURE if step.is_single or kin == 1 else Confidence.LIKELY
    if is_adopted and step.is_single and kin >= KINDRED and alike >= _WORTH_NAMING:
        return Confidence.LIKELY
    return Confidence.POSSIBLE


def _of_small(alike: float, kin: float, is_adopted: bool) -> Confidence:
    if alike == 1 and kin >= KINDRED:
        return Confidence.SURE if is_adopted else Confidence.LIKELY
    return (
        Confidence.LIKELY
        if is_adopted and alike >= _UNDER_A_KINDRED_NAME and kin
        else Confidence.POSSIBLE
    )
