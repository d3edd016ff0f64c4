"""Which keywords to rename or drop, so that a call fits the definition that it reaches."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from hpu_patches.analysis import Arguments, Index, Mismatch, Signature, Symbol
from hpu_patches.repair.successors import Lineage, Successor
from hpu_patches.rules.evidence import UnfitCall, UnfitOverride


@dataclass
class Translation:
    """What must happen to the keywords of the calls that reach `target`."""

    target: Symbol
    #: What has become of upstream's parameters that are concerned, by their old names.
    lost: dict[str, Successor]
    #: Each keyword that callers pass, and the name that `target` has for it.
    rename: dict[str, str] = field(default_factory=dict)
    drop: list[str] = field(default_factory=list)
    #: What is still wrong once that is done.
    rest: Mismatch | None = None

    def applied(self, call: Arguments) -> Arguments:
        kept = (self.rename.get(name, name) for name in call.keywords if name not in self.drop)
        return replace(call, keywords=tuple(kept))

    def of_renamed(self, keyword: str) -> Successor:
        return self.lost.get(keyword) or self.lost[self.rename[keyword]]


def for_call(lineage: Lineage, call: UnfitCall) -> list[Translation]:
    """A translation for each definition that may really take the call, and refuses it."""
    found = []
    for callee in _implementations(lineage.new, call):
        signature = lineage.new.signature(callee)
        if signature and call.is_bound:
            signature = signature.bound()
        mismatch = signature.check(call.arguments) if signature else None
        if signature is None or mismatch is None:
            continue
        is_own = callee.target != call.callee and lineage.old.resolve(callee.target) == callee
        earlier = callee.target if is_own else call.earlier or call.callee
        successors = lineage.of_parameters(earlier, callee)
        lost = {name: successors[name] for name in mismatch.unexpected if name in successors}
        translation = Translation(callee, lost)
        for name, successor in lost.items():
            if successor.target and successor.target not in call.arguments.keywords:
                translation.rename[name] = successor.target
            elif not successor.candidates:
                # With a candidate, the value is probably still wanted, in some other form.
                translation.drop.append(name)
        translation.rest = signature.check(translation.applied(call.arguments))
        found.append(translation)
    return found


def for_override(lineage: Lineage, override: UnfitOverride) -> Translation | None:
    """How the calls that vLLM makes can be made to fit the plugin's function."""
    index = lineage.new
    target, theirs = index.resolve(override.ours), index.resolve(override.theirs or "")
    ours = index.signature(target) if target else None
    upstream = index.caller_signature(theirs) if override.theirs and theirs else None
    if not (target and theirs and ours and upstream):
        return None
    ours = ours.bound() if override.is_bound else ours
    successors = lineage.of_parameters(override.earlier, theirs) if override.earlier else {}
    translation = Translation(target, {n: s for n, s in successors.items() if ours.get(n)})
    _translate_unexpected(translation, filter(None, map(ours.check, override.calls)), upstream)
    remaining = (ours.check(translation.applied(call)) for call in override.calls)
    translation.rest = next(filter(None, remaining), None)
    return translation


def _translate_unexpected(
    translation: Translation, mismatches: Iterable[Mismatch], upstream: Signature
) -> None:
    former = {s.target: name for name, s in translation.lost.items() if s.target}
    suspects = {name for successor in translation.lost.values() for name in successor.candidates}
    for name in dict.fromkeys(name for mismatch in mismatches for name in mismatch.unexpected):
        parameter = upstream.get(name)
        if name in former:
            translation.rename[name] = former[name]
        # What upstream cannot do without, the plugin's version of it cannot either.
        elif parameter and not parameter.required and name not in suspects:
            translation.drop.append(name)


def _implementations(index: Index, call: UnfitCall) -> list[Symbol]:
    callee = index.resolve(call.callee)
    if callee is None or callee.module is None:
        return []
    if callee.owner is None or (call.is_exact and not callee.is_abstract):
        return [callee]
    overrides = (index.own_member(cls, callee.name) for cls in index.subclasses(callee.owner))
    return [s for s in (callee, *overrides) if s and s.kind == "function" and not s.is_abstract]
