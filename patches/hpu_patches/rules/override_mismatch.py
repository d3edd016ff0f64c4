"""override-mismatch: vLLM makes a call that the plugin's override or replacement does not take.

    class Ours(DeviceCommunicatorBase):
        def __init__(self, cpu_group, device, device_group, unique_name):   # 0.27 adds use_all2all

It is an error if a caller is found that runs and gets to the plugin's code, or if the two
signatures cannot take one call. A caller does not count if the plugin replaces it or whatever
leads to it, if it belongs to a GPU worker that the plugin does not use, or if it builds another
class. Where that cannot be decided, it is a warning.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from hpu_patches.analysis import Arguments, Mismatch, Parameter, Signature, Symbol
from hpu_patches.analysis.frames import Site
from hpu_patches.analysis.relations import callers, links
from hpu_patches.analysis.relations.behaviour import only_raises
from hpu_patches.analysis.relations.callees import call_shape
from hpu_patches.analysis.relations.reach import has_callers, is_worker, reach
from hpu_patches.analysis.relations.stand_ins import (
    StandIn,
    may_be_reshaped,
    replacements_of,
    upstream_bases,
)
from hpu_patches.analysis.scanner import frame_of
from hpu_patches.analysis.syntax import dotted, last_name
from hpu_patches.analysis.tracing.definitions import function_around, references
from hpu_patches.analysis.tracing.guards import Chance
from hpu_patches.analysis.tracing.tracer import Tracer
from hpu_patches.rules.call_mismatch import explain
from hpu_patches.rules.evidence import UnfitOverride
from hpu_patches.rules.findings import Finding, Note
from hpu_patches.rules.kinds import Kind
from hpu_patches.rules.subject import Subject, listed, note_at


class _Failure(NamedTuple):
    """A call that is refused. Without a site, it is one that the signature implies."""

    site: Site | None
    arguments: Arguments
    mismatch: Mismatch
    chance: Chance


def check(subject: Subject) -> Iterator[Finding]:
    for stand_in in subject.stand_ins:
        ours = stand_in.our_signature(subject.now)
        if (
            ours is None
            or stand_in.is_property
            or only_raises(stand_in.ours, "NotImplementedError")
        ):
            continue
        comparison = _Comparison(subject, stand_in, ours)
        if finding := comparison.finding() or comparison.rebuilding():
            yield from subject.report(stand_in.site, finding)


class _Comparison:
    """One stand-in's signature, `ours`, against upstream's: `theirs` now, and `old` before."""

    def __init__(self, subject: Subject, stand_in: StandIn, ours: Signature) -> None:
        self.subject, self.stand_in, self.ours = subject, stand_in, ours
        self.theirs = stand_in.their_signature(subject.now)
        self.earlier = subject.earlier(stand_in)
        before = subject.before
        self.old = self.earlier.their_signature(before) if self.earlier and before else None
        #: The parameters that upstream has gained or lost, or that every call now has to pass.
        self.changed = _changed(self.old, self.theirs) if self.old and self.theirs else set()

    def finding(self) -> Finding | None:
        now, stand_in = self.subject.now, self.stand_in
        is_remote = stand_in.owner.kind == "class" and is_worker(now, stand_in.owner)
        if not (is_remote or self._may_refuse()) or _is_own_constructor(now, stand_in):
            return None
        failures = self._new_failures()
        if not failures and (implied := self._implied()):
            calls = callers.callers(now, stand_in, self._suspects(self.theirs))
            # A call that hands on `*args, **kwargs` shows nothing of what is passed.
            is_traced = any(not (c.more_positional and c.more_keywords) for _, c, _ in calls)
            failures = [] if is_traced else [implied]
        return self._refusal(failures) if failures else self._reordering()

    def rebuilding(self) -> Finding | None:
        """An inherited method builds the object's own class, with its base's arguments."""
        now, before, stand_in = self.subject.now, self.subject.before, self.stand_in
        if not (before and self.earlier and stand_in.is_override and stand_in.name == "__init__"):
            return None
        known = {(m.name, mismatch) for m, _, _, mismatch in _refused_builds(before, self.earlier)}
        for method, site, call, mismatch in _refused_builds(now, stand_in):
            if (method.name, mismatch) in known or not has_callers(now, method, stand_in.owner):
                continue
            if chance := reach(now, site, stand_in.owner):
                message = (
                    f"In {self.subject.release}, the inherited {method.qualname} builds the "
                    f"object's own class, and {stand_in.our_label} {explain(mismatch, self.ours)}."
                )
                return self._describe(message, site, chance == Chance.SURELY, (call,))
        return None

    def _may_refuse(self) -> bool:
        theirs = self.theirs
        if theirs is None:
            return False
        return bool(
            self._suspects(theirs) or theirs.has("**") or (self.ours.names and not theirs.names)
        )

    def _suspects(self, theirs: Signature | None) -> list[str]:
        """Upstream's parameters, one of which a refused call is likely to pass."""
        if theirs is None:
            return []
        pairs = zip(self.ours.positional, theirs.positional, strict=False)
        moved = [other.name for mine, other in pairs if mine.name != other.name]
        required = {p.name for p in theirs.parameters if p.required}
        needs_more = any(p.required and p.name not in required for p in self.ours.parameters)
        found = [*_unaccepted(self.ours, theirs), *moved] or (theirs.names if needs_more else [])
        return list(dict.fromkeys(found))

    def _new_failures(self) -> list[_Failure]:
        """The refused calls that may happen. For each reason, one sure call will do."""
        now, stand_in = self.subject.now, self.stand_in
        failures: list[_Failure] = []

        def is_wanted(call: Arguments) -> bool:
            mismatch = stand_in.refusal(now, call)
            if not mismatch or any(
                f.chance == Chance.SURELY and f.mismatch == mismatch for f in failures
            ):
                return False
            return (
                self._is_news(_Failure(None, call, mismatch, Chance.MAYBE))
                or mismatch not in self._known
            )

        suspects = self._suspects(self.theirs)
        if self.subject.only_new and self.changed:
            # A call through a variable that is newly refused passes something new, or lacks it.
            suspects = [name for name in suspects if name in self.changed] or suspects
        for site, call, link in callers.callers(now, stand_in, suspects, is_wanted):
            mismatch = stand_in.refusal(now, call)
            if mismatch and (failure := self._weighed(_Failure(site, call, mismatch, link))).chance:
                failures.append(failure)
        return failures

    @cached_property
    def _known(self) -> set[Mismatch | None]:
        """The ways in which the stand-in refused the earlier release's calls already."""
        before, earlier, old = self.subject.before, self.earlier, self.old
        if not (self.subject.only_new and before and earlier):
            return set()
        shapes = callers.call_shapes(before, earlier, self._suspects(old))
        return {earlier.refusal(before, call) for call in shapes if not (old and old.check(call))}

    def _is_news(self, failure: _Failure) -> bool:
        """Whether a call is refused over a parameter that upstream has gained or lost."""
        mismatch = failure.mismatch
        passed = self.theirs.positional[: failure.arguments.positional] if self.theirs else []
        by_position = [p.name for p in passed] if mismatch.surplus or mismatch.repeated else []
        return not self.changed.isdisjoint((*mismatch.missing, *mismatch.unexpected, *by_position))

    def _weighed(self, failure: _Failure) -> _Failure:
        """Settle how sure it is that a refused call happens."""
        now, stand_in, link = self.subject.now, self.stand_in, failure.chance
        assert failure.site is not None
        if stand_in.is_override and not self._concerns_override(failure):
            return failure._replace(chance=Chance.NEVER)
        if link == Chance.MAYBE and self._builds_another_class(failure):
            link = Chance.NEVER
        elif self._is_news(failure) and not self._is_private():
            link = Chance.SURELY
        elif link == Chance.MAYBE and stand_in.name in links.UNNAMED:
            link = Chance.NEVER  # Many classes have such a method, and this call did not change.
        elif stand_in.is_override and self._serves_plugin():
            link = Chance.MAYBE
        return failure._replace(chance=min(link, callers.caller_runs(now, stand_in, failure.site)))

    def _builds_another_class(self, failure: _Failure) -> bool:
        """A plugin that worked was not built by a call of its base that it has always refused."""
        theirs = self.stand_in.theirs
        if not (failure.site and theirs and self.old and self.stand_in.name == "__init__"):
            return False
        is_by_name = last_name(failure.site.node) == (theirs.owner or theirs).name
        always_passed = {p.name for p in self.old.parameters if p.required}
        return is_by_name and not always_passed.isdisjoint(failure.mismatch.unexpected)

    def _serves_plugin(self) -> bool:
        """Whether an override looks like part of another protocol, which the plugin speaks."""
        now, stand_in, names = self.subject.now, self.stand_in, self.ours.names
        shared = set(names).intersection(self.theirs.names if self.theirs else names)
        if len(names) > 1 and 2 * len(shared) <= len(names):
            return True
        lineage, own = now.index.mro(stand_in.owner), frame_of(stand_in.ours)
        sites = now.own_sites("reads", stand_in.name) if stand_in.name not in links.UNNAMED else ()
        calls = (
            s for s in sites if dotted(s.node) == f"self.{stand_in.name}" and own is not s.frame
        )
        methods = filter(None, (function_around(now, site) for site in calls))
        return any(method.owner in lineage for method in methods)

    def _concerns_override(self, failure: _Failure) -> bool:
        """A call that is traced to the base class may be meant for other subclasses alone."""
        if not self.changed:
            return callers.is_meant_for_all(self.subject.now, self.stand_in, failure.arguments)
        return self.stand_in.name != "__init__" or self.changed.issuperset(failure.mismatch.missing)

    def _is_private(self) -> bool:
        stand_in = self.stand_in
        return stand_in.is_override and links.is_built_by_plugin_alone(
            self.subject.now, stand_in.owner
        )

    def _implied(self) -> _Failure | None:
        """Even if no caller can be traced, every call has to fit upstream's own signature."""
        ours, theirs, old = self.ours, self.theirs, self.old
        if not (theirs and old and self.changed):
            return None
        refused = set(_unaccepted(ours, theirs)).difference(old.names)
        gained = [p for p in theirs.parameters if p.name in refused]
        # A parameter that was renamed in place matters only to calls by keyword.
        if len(old.names) == len(theirs.names) and len(gained) == len(self._lost()):
            return None
        is_unsure = self._is_private() or self.stand_in.is_of_look_alike
        sure = Chance.MAYBE if is_unsure else Chance.SURELY
        lost = tuple(p.name for p in ours.parameters if p.required and p.name in self._lost())
        if lost and not theirs.is_open:
            return _Failure(None, Arguments(), Mismatch(missing=lost), sure)
        return None if ours.is_open else self._implied_by(gained, sure)

    def _implied_by(self, gained: list[Parameter], sure: Chance) -> _Failure | None:
        required = [p.name for p in gained if p.required]
        names = [name for name in required or [p.name for p in gained] if not self.ours.get(name)]
        call = Arguments(keywords=tuple(names), more_positional=True, more_keywords=True)
        mismatch = self.stand_in.refusal(self.subject.now, call)
        return mismatch and _Failure(None, call, mismatch, sure if required else Chance.MAYBE)

    def _lost(self) -> list[str]:
        old, theirs = self.old, self.theirs
        return [n for n in self.ours.names if old and theirs and old.get(n) and not theirs.get(n)]

    def _reordering(self) -> Finding | None:
        if self.theirs is None or self.old is None:
            return None
        tracer, stand_in = self.subject.now, self.stand_in
        columns = self.ours.positional, self.old.positional, self.theirs.positional
        for position, (mine, was, now) in enumerate(zip(*columns, strict=False)):
            moved = was.name in self.theirs.names or now.name in self.old.names
            if not (was.name != now.name != mine.name and moved):
                continue
            calls = list(callers.callers(tracer, stand_in, self._suspects(self.theirs)))
            reaching = (call.site for call in calls if call.arguments.positional > position)
            site = next((s for s in reaching if callers.caller_runs(tracer, stand_in, s)), None)
            message = (
                f"In {self.subject.release}, {stand_in.label} takes `{now.name}` at the "
                f"position where {stand_in.our_label} expects `{mine.name}`."
            )
            return self._describe(message, site, bool(site), ()) if site or not calls else None
        return None

    def _refusal(self, failures: list[_Failure]) -> Finding:
        site, call, mismatch, chance = max(
            failures, key=lambda f: (f.chance, len(f.mismatch.unexpected) + f.mismatch.surplus)
        )
        message = self._worded(call, mismatch, is_made=bool(site) or chance == Chance.SURELY)
        calls = tuple(failure.arguments for failure in failures if failure.site)
        return self._describe(message, site, chance == Chance.SURELY, calls, repr(mismatch))

    def _worded(self, call: Arguments, mismatch: Mismatch, *, is_made: bool) -> str:
        theirs, old, release = self.theirs, self.old, self.subject.release
        label, name = self.stand_in.label, self.stand_in.our_label
        passed = [p.name for p in theirs.positional[: call.positional]] if theirs else []
        surplus = [each for each in passed if mismatch.surplus and not self.ours.get(each)]
        refused = [*surplus, *mismatch.unexpected]
        if refused and is_made:
            message = f"{release} calls {label} with {listed(refused)}, which {name} does not take."
        elif refused:
            message = f"In {release}, {label} also takes {listed(refused)}, which {name} does not."
        else:
            message = f"As {release} calls {label}, {name} {explain(mismatch, self.ours)}."
        if added := [each for each in passed if old and not old.get(each) and each not in refused]:
            message += f" Upstream has added {listed(added)}."
        if lost := self._lost():
            message += f" Upstream has dropped {listed(lost)}."
        return message

    def _describe(
        self,
        message: str,
        site: Site | None,
        is_certain: bool,
        calls: tuple[Arguments, ...],
        cause: str = "",
    ) -> Finding:
        stand_in = self.stand_in
        ours, theirs = stand_in.ours, stand_in.theirs if self.theirs else None
        notes = [Note.at("upstream", theirs, f"{theirs.name}{self.theirs}")] if theirs else []
        notes.append(Note.at("plugin", ours, f"{ours.name.partition('@')[0]}{self.ours}"))
        old = self.earlier.theirs if self.earlier else None
        unfit = UnfitOverride(
            ours.target,
            theirs.target if theirs else None,
            old.target if old else None,
            stand_in.is_bound,
            calls,
        )
        return Finding(
            "error" if is_certain and not may_be_reshaped(self.subject.now, ours) else "warning",
            Kind.OVERRIDE_MISMATCH,
            message,
            symbol=(theirs or ours).target,
            notes=(*notes, note_at("caller", site)) if site else tuple(notes),
            advice="Take the same parameters as upstream.",
            evidence=(unfit,),
            cause=f"{(theirs or ours).target} {cause}",
        )


def _refused_builds(
    tracer: Tracer, constructor: StandIn
) -> Iterator[tuple[Symbol, Site, Arguments, Mismatch]]:
    for method, site in callers.own_class_builders(tracer, constructor.owner):
        call = call_shape(tracer, site.node, site.frame)  # type: ignore[arg-type]
        if mismatch := constructor.refusal(tracer, call):
            yield method, site, call, mismatch


def _changed(old: Signature, new: Signature) -> set[str]:
    required = {p.name for p in new.parameters if p.required}
    optional = {p.name for p in old.parameters if not p.required}
    return (set(old.names) ^ set(new.names)) | (required & optional)


def _is_own_constructor(tracer: Tracer, stand_in: StandIn) -> bool:
    """A constructor that the plugin calls, and vLLM does not, is free to differ from its base's."""
    cls, index = stand_in.owner, tracer.index
    if stand_in.name != "__init__" or not stand_in.is_override or "register_oot" in cls.decorators:
        return False
    swaps = (s for base in upstream_bases(tracer, cls) for s in replacements_of(tracer, base.name))
    if any(swap.ours == cls for swap in swaps):
        return False
    heirs = index.subclasses(cls)
    if heirs and all(index.constructor(index.mro(heir)) != stand_in.ours for heir in heirs):
        return True
    return any(site.is_called for built in (cls, *heirs) for site in references(tracer, built))


def _unaccepted(ours: Signature, theirs: Signature) -> list[str]:
    """Upstream's parameters that the stand-in would refuse, by keyword or by position."""
    return list(dict.fromkeys(gap.name for gap in ours.gaps(theirs) if gap.is_refused))
