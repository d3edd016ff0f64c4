"""Overrides, constructors and assigned replacements, against how vLLM really calls them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from hpu_patches.analysis import Arguments, Mismatch, Signature
from hpu_patches.analysis.syntax import dotted
from hpu_patches.analysis.tracing.frames import Site
from hpu_patches.analysis.tracing.tracer import Tracer
from hpu_patches.analysis.tracing.values import Named
from hpu_patches.rules.code.analysis import Analysis, is_upstream, listed
from hpu_patches.rules.code.callers import Call, is_meant_for_all, is_worker, upstream_calls
from hpu_patches.rules.code.calls import explain
from hpu_patches.rules.code.stand_ins import StandIn
from hpu_patches.rules.code.upstream_uses import note_at
from hpu_patches.rules.evidence import UnfitOverride
from hpu_patches.rules.findings import Finding, Note

# A parameter's name finds the calls through variables only if few files hold it.
_RARE = 40
_MAX_SEARCHES = 4


class _Failure(NamedTuple):
    """A call that is refused. Without a site, it is one that the signature implies."""

    site: Site | None
    arguments: Arguments
    mismatch: Mismatch


def unfit_overrides(analysis: Analysis) -> Iterator[Finding]:
    for stand_in in analysis.stand_ins:
        ours = stand_in.our_signature(analysis.now)
        if ours is None or stand_in.ours.is_property or _is_built_by_plugin(analysis, stand_in):
            continue
        if finding := _Comparison(analysis, stand_in, ours).finding():
            yield analysis.at(stand_in.site, finding)


class _Comparison:
    """One stand-in's signature, `ours`, against upstream's: `theirs` now, and `old` before."""

    def __init__(self, analysis: Analysis, stand_in: StandIn, ours: Signature) -> None:
        self.analysis, self.stand_in, self.ours = analysis, stand_in, ours
        before = analysis.before
        self.earlier = analysis.earlier_stand_ins.get(stand_in.key)
        self.old = self.earlier.their_signature(before) if self.earlier and before else None
        is_known = is_upstream(stand_in.theirs)
        self.theirs = stand_in.their_signature(analysis.now) if is_known else None

    def finding(self) -> Finding | None:
        now, before = self.analysis.now, self.analysis.before
        calls = self._calls(now, self.stand_in, self.theirs)
        failures = self._failures(now, calls) if calls else self._implied_failures()
        if failures and self.analysis.only_new and self.earlier and before:
            known = self._failures(before, self._calls(before, self.earlier, self.old))
            callers = {failure.site.frame.qualname for failure in known if failure.site}
            failures = [
                failure
                for failure in failures
                if failure.mismatch not in [other.mismatch for other in known]
                and not (known and (not failure.site or failure.site.frame.qualname in callers))
            ]
        return self._refusal(failures) if failures else self._reordering(calls)

    def _calls(self, tracer: Tracer, stand_in: StandIn, theirs: Signature | None) -> list[Call]:
        ours, old = self.ours, self.old
        if theirs is None:
            by_name = stand_in.is_override and is_worker(tracer, stand_in.owner)
            return list(upstream_calls(tracer, stand_in, [])) if by_name else []
        words = _unaccepted(ours, theirs)
        optional = {p.name for p in theirs.parameters if not p.required}
        needs_more = any(
            p.required and (p.name in optional or not theirs.get(p.name)) for p in ours.parameters
        )
        pairs = zip(ours.positional, theirs.positional, strict=False)
        moved = [other.name for mine, other in pairs if mine.name != other.name]
        if not (words or needs_more or moved or theirs.has("**")):
            return []
        if stand_in.name == "__init__" and old == theirs and len(words) > _MAX_SEARCHES:
            return []  # A constructor of its own, which nothing has changed about.
        words = list(dict.fromkeys(words + moved))
        gained = [word for word in words if old and not old.get(word)]
        others = (word for word in words[:_MAX_SEARCHES] if word not in gained)
        rare = [word for word in others if len(tracer.vllm.mentioning(word)) < _RARE]
        calls = upstream_calls(tracer, stand_in, [*gained, *rare][:_MAX_SEARCHES])
        return [call._replace(runs=call.runs and not self._is_bypassed(call)) for call in calls]

    def _is_bypassed(self, call: Call) -> bool:
        """Whether the plugin has its own version of the caller, which never goes to upstream's."""
        if dotted(getattr(call.site.node, "func", None)) == f"self.{self.stand_in.name}":
            return False  # Only the stand-in's own class can bypass this, and `runs` says so.
        frame = next((f for f in reversed(call.site.frame.chain) if f.function), call.site.frame)
        return any(
            other.is_override
            and other.theirs
            and other.theirs.target == f"{frame.module.name}:{frame.qualname}"
            and f".{other.name}(" not in other.ours.source
            for other in self.analysis.stand_ins
        )

    def _failures(self, tracer: Tracer, calls: list[Call]) -> list[_Failure]:
        attempts = (self._attempt(tracer, self.ours, c.site, c.arguments) for c in calls if c.runs)
        failures = list(filter(None, attempts))
        if tracer is not self.analysis.now or not self.stand_in.is_override:
            return failures
        return [failure for failure in failures if self._concerns_override(failure)]

    def _concerns_override(self, failure: _Failure) -> bool:
        """A call that is traced to the base class may be meant for other subclasses alone."""
        old, theirs = self.old, self.theirs
        changed = set(old.names) ^ set(theirs.names) if old and theirs else set()
        if not changed:
            return is_meant_for_all(self.analysis.now, self.stand_in, failure.arguments)
        return self.stand_in.name != "__init__" or changed.issuperset(failure.mismatch.missing)

    def _attempt(
        self, tracer: Tracer, ours: Signature, site: Site | None, call: Arguments
    ) -> _Failure | None:
        arrived = tracer.index.adapted(self.stand_in.ours, call)
        mismatch = ours.check(arrived) if arrived else None
        return _Failure(site, call, mismatch) if mismatch else None

    def _implied_failures(self) -> list[_Failure]:
        """No caller could be traced, but every call has to fit upstream's own signature."""
        ours, theirs, old = self.ours, self.theirs, self.old
        if theirs is None or old is None:
            return []
        refused = _unaccepted(ours, theirs)
        gained = [p for p in theirs.parameters if p.name in refused and not old.get(p.name)]
        lost = tuple(name for name in self._lost() if getattr(ours.get(name), "required", False))
        # A parameter that was renamed in place matters only to calls by keyword.
        if len(old.names) == len(theirs.names) and len(gained) == len(self._lost()):
            return []
        if lost and not (theirs.has("*") or theirs.has("**")):
            return [_Failure(None, Arguments(), Mismatch(missing=lost))]
        if ours.has("**"):
            return []
        names = [p.name for p in gained if p.required] or [p.name for p in gained]
        names = [name for name in names if not ours.get(name)]
        call = Arguments(keywords=tuple(names), more_positional=True, more_keywords=True)
        failure = self._attempt(self.analysis.now, ours, None, call)
        return [failure] if failure and not ours.has("*") else []

    def _lost(self) -> list[str]:
        old, theirs = self.old, self.theirs
        return [n for n in self.ours.names if old and theirs and old.get(n) and not theirs.get(n)]

    def _reordering(self, calls: list[Call]) -> Finding | None:
        if self.theirs is None or self.old is None:
            return None
        columns = self.ours.positional, self.old.positional, self.theirs.positional
        for position, (mine, was, now) in enumerate(zip(*columns, strict=False)):
            moved = was.name in self.theirs.names or now.name in self.old.names
            if not (was.name != now.name != mine.name and moved):
                continue
            site = next(
                (c.site for c in calls if c.runs and c.arguments.positional > position), None
            )
            message = (
                f"In {self.analysis.release}, {self.stand_in.label} takes `{now.name}` at the "
                f"position where {self.stand_in.ours.qualname} expects `{mine.name}`."
            )
            return self._describe(message, site, bool(site)) if site or not calls else None
        return None

    def _refusal(self, failures: list[_Failure]) -> Finding:
        site, call, mismatch = max(
            failures, key=lambda f: len(f.mismatch.unexpected) + f.mismatch.surplus
        )
        theirs, release = self.theirs, self.analysis.release
        label, name = self.stand_in.label, self.stand_in.ours.qualname
        passed = theirs.positional[: call.positional] if theirs else []
        surplus = [p.name for p in passed if mismatch.surplus and not self.ours.get(p.name)]
        refused = [*surplus, *mismatch.unexpected]
        required = [p.name for p in theirs.parameters if p.required] if theirs else []
        is_certain = bool(site or mismatch.missing or set(refused).intersection(required))
        if refused and is_certain:
            message = f"{release} calls {label} with {listed(refused)}, which {name} does not take."
        elif refused:
            message = f"In {release}, {label} also takes {listed(refused)}, which {name} does not."
        else:
            message = f"As {release} calls {label}, {name} {explain(mismatch, self.ours)}."
        old = self.old
        added = [p.name for p in passed if old and not old.get(p.name)]
        if added := [name for name in added if name not in refused]:
            message += f" Upstream has added {listed(added)}."
        if lost := self._lost():
            message += f" Upstream has dropped {listed(lost)}."
        finding = self._describe(message, site, is_certain)
        return replace(finding, evidence=(self._evidence(failures),))

    def _describe(self, message: str, site: Site | None, is_certain: bool) -> Finding:
        ours, theirs = self.stand_in.ours, self.stand_in.theirs if self.theirs else None
        notes = [Note.at("upstream", theirs, f"{theirs.name}{self.theirs}")] if theirs else []
        notes.append(Note.at("ours", ours, f"{ours.name}{self.ours}"))
        return Finding(
            "error" if is_certain else "warning",
            "override-mismatch",
            message,
            symbol=(theirs or ours).target,
            notes=(*notes, note_at("caller", site)) if site else tuple(notes),
            advice="Take the same parameters as upstream.",
        )

    def _evidence(self, failures: list[_Failure]) -> UnfitOverride:
        stand_in, earlier = self.stand_in, self.earlier and self.earlier.theirs
        return UnfitOverride(
            stand_in.ours.target,
            stand_in.theirs.target if stand_in.theirs and self.theirs else None,
            earlier.target if earlier else None,
            stand_in.is_bound,
            tuple(failure.arguments for failure in failures if failure.site),
        )


def _is_built_by_plugin(analysis: Analysis, stand_in: StandIn) -> bool:
    """A constructor that only the plugin calls is free to differ from its base's."""
    if stand_in.name != "__init__" or not stand_in.is_override:
        return False
    cls = stand_in.owner
    if "register_oot" in cls.decorators or any(s.ours == cls for s in analysis.stand_ins):
        return False
    index = analysis.now.index
    heirs = [c for _, _, c in analysis.subclasses if cls in index.mro(c)[1:]]
    if heirs and all(index.constructor(index.mro(heir)) != stand_in.ours for heir in heirs):
        return True
    return any(
        analysis.now.value(site.node.func, site.frame) == Named(cls)  # type: ignore[attr-defined]
        for site in analysis.calls_by_name.get(cls.name, ())
    )


def _unaccepted(ours: Signature, theirs: Signature) -> list[str]:
    """Upstream's parameters that the stand-in would refuse, by keyword or by position."""
    surplus = [] if ours.has("*") else theirs.positional[len(ours.positional) :]
    refused = [] if ours.has("**") else [n for n in theirs.names if n not in ours.names]
    return list(dict.fromkeys([*refused, *(parameter.name for parameter in surplus)]))
