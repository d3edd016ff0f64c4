"""Overrides, constructors and assigned replacements, against how vLLM really calls them."""

import ast
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from hpu_patches.index import Arguments, Mismatch, Signature, Symbol
from hpu_patches.verify.code.analysis import Analysis, is_upstream, listed, upstream_bases
from hpu_patches.verify.code.callers import is_worker, upstream_calls
from hpu_patches.verify.code.calls import explain
from hpu_patches.verify.code.imports import whereabouts
from hpu_patches.verify.code.stand_ins import StandIn
from hpu_patches.verify.code.upstream_uses import note_at
from hpu_patches.verify.findings import Finding, Note, Repair
from hpu_patches.verify.successors import renamed_parameters
from hpu_patches.verify.tracing.frames import Site
from hpu_patches.verify.tracing.tracer import Tracer
from hpu_patches.verify.tracing.values import Named


class _Failure(NamedTuple):
    """A call that the stand-in rejects. Without a site, it is the call that the signature implies."""

    site: Site | None
    arguments: Arguments
    mismatch: Mismatch


def unfit_overrides(analysis: Analysis) -> Iterator[Finding]:
    for stand_in in analysis.stand_ins:
        ours = stand_in.our_signature(analysis.now)
        if ours is None or stand_in.ours.is_property or _is_built_by_plugin(analysis, stand_in):
            continue
        earlier = analysis.earlier_stand_ins.get(stand_in.key) if analysis.before else None
        old = earlier.their_signature(analysis.before) if earlier and analysis.before else None
        theirs = stand_in.their_signature(analysis.now) if is_upstream(stand_in.theirs) else None
        failures = _failures(analysis.now, stand_in, ours, theirs, old)
        if theirs and old and not failures:
            failures = _implied_failures(analysis.now, stand_in, ours, theirs, old)
        if failures and analysis.only_new and earlier and analysis.before:
            known = {f.mismatch for f in _failures(analysis.before, earlier, ours, old, None)}
            failures = [failure for failure in failures if failure.mismatch not in known]
        if failures:
            yield analysis.at(stand_in.site, _describe(analysis, stand_in, ours, old, failures))
        elif theirs and old and (swap := _reordered(ours, theirs, old)):
            message = (
                f"In {analysis.release}, {stand_in.label} takes `{swap[1]}` at the position where "
                f"{stand_in.ours.qualname} expects `{swap[0]}`."
            )
            calls = upstream_calls(analysis.now, stand_in, [swap[1]])
            site = next((site for site, call in calls if call.positional > swap[2]), None)
            if site or not any(upstream_calls(analysis.now, stand_in, [swap[1]])):
                finding = _finding(analysis, stand_in, ours, message, site)
                yield analysis.at(
                    stand_in.site, replace(finding, severity="error" if site else "warning")
                )


def orphaned_overrides(analysis: Analysis) -> Iterator[Finding]:
    """Overrides of methods that vLLM has dropped, and so no longer calls."""
    for stand_in in analysis.stand_ins if analysis.before else ():
        earlier = analysis.earlier_stand_ins.get(stand_in.key)
        old, name = earlier.theirs if earlier else None, stand_in.name
        if not (old and is_upstream(old) and stand_in.is_override) or is_upstream(stand_in.theirs):
            continue
        bases = upstream_bases(analysis.now, stand_in.owner)
        if not bases or name.startswith("__") or _is_still_called(analysis, stand_in):
            continue
        successor = analysis.successor(old.target)
        heir = analysis.now.index.member(
            stand_in.owner, (successor.target or "").rpartition(".")[2]
        )
        if heir and heir.module and not is_upstream(heir):
            continue
        message = (
            f"{bases[0].name} has no `{name}` in {analysis.release}, so nothing calls "
            f"{stand_in.ours.qualname}. {successor}"
        )
        finding = Finding(
            "error" if successor.drop_in else "warning",
            "override-unused",
            message.strip(),
            symbol=old.target,
            successor=successor.target,
            notes=whereabouts(analysis, old.target, successor),
        )
        yield analysis.at(stand_in.site, finding)


def _is_still_called(analysis: Analysis, stand_in: StandIn) -> bool:
    name = stand_in.name
    if name == "forward":
        return stand_in.theirs is not None
    if any(
        getattr(site.node, "attr", None) == name and site.frame.qualname != stand_in.ours.qualname
        for site in analysis.sites(ast.Attribute)
    ):
        return True
    uses = re.compile(rf"""(?<!self)(?<!super\(\))\.{name}\b|["']{name}["']""")
    return any(uses.search(module.text) for module in analysis.now.vllm.mentioning(name))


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


def _failures(
    tracer: Tracer,
    stand_in: StandIn,
    ours: Signature,
    theirs: Signature | None,
    old: Signature | None,
) -> list[_Failure]:
    words: list[str] = []
    if theirs is not None:
        words = _unaccepted(ours, theirs)
        needs_more = any(
            p.required and not getattr(theirs.get(p.name), "required", 0) for p in ours.parameters
        )
        moved = [p.name for p in ours.positional] != [p.name for p in theirs.positional][
            : len(ours.positional)
        ]
        if not (words or needs_more or moved or theirs.has("**")):
            return []
        if stand_in.name == "__init__" and old == theirs and len(words) > 3:
            return []
        words.sort(key=lambda word: bool(old and old.get(word)))
    elif not (stand_in.is_override and is_worker(tracer, stand_in.owner)):
        return []
    calls = upstream_calls(tracer, stand_in, words[:4])
    return [f for site, call in calls if (f := _attempt(tracer, stand_in, ours, site, call))]


def _attempt(
    tracer: Tracer, stand_in: StandIn, ours: Signature, site: Site | None, call: Arguments
) -> _Failure | None:
    arrived = tracer.index.adapted(stand_in.ours, call)
    mismatch = ours.check(arrived) if arrived else None
    return _Failure(site, call, mismatch) if mismatch else None


def _implied_failures(
    tracer: Tracer, stand_in: StandIn, ours: Signature, theirs: Signature, old: Signature
) -> list[_Failure]:
    """vLLM also calls through variables that cannot be traced. Every call has to fit `theirs`."""
    gained = [
        p for p in theirs.parameters if p.name in _unaccepted(ours, theirs) and not old.get(p.name)
    ]
    lost = [
        p.name for p in ours.parameters if p.required and old.get(p.name) and not theirs.get(p.name)
    ]
    # A parameter that was renamed in place matters only to calls by keyword, which were not found.
    if len(old.names) == len(theirs.names) and len(gained) == len(lost):
        return []
    if lost and len(theirs.names) < len(old.names) and not (theirs.has("*") or theirs.has("**")):
        return [_Failure(None, Arguments(), Mismatch(missing=tuple(lost)))]
    if ours.has("*") and ours.has("**"):
        return []
    names = [p.name for p in gained if p.required] or [p.name for p in gained if not ours.has("**")]
    call = Arguments(keywords=tuple(names), more_positional=True, more_keywords=True)
    failure = _attempt(
        tracer,
        stand_in,
        replace(ours, parameters=tuple(p for p in ours.parameters if p.kind != "**")),
        None,
        call,
    )
    return [failure] if failure else []


def _reordered(ours: Signature, theirs: Signature, old: Signature) -> tuple[str, str, int] | None:
    triples = zip(ours.positional, old.positional, theirs.positional, strict=False)
    for position, (mine, was, now) in enumerate(triples):
        moved = was.name in theirs.names or now.name in old.names
        if was.name != now.name != mine.name and moved:
            return mine.name, now.name, position
    return None


def _describe(
    analysis: Analysis,
    stand_in: StandIn,
    ours: Signature,
    old: Signature | None,
    failures: list[_Failure],
) -> Finding:
    site, call, mismatch = max(
        failures, key=lambda f: len(f.mismatch.unexpected) + f.mismatch.surplus
    )
    theirs = stand_in.their_signature(analysis.now)
    passed = theirs.positional[: call.positional] if theirs and mismatch.surplus else []
    refused = [*(p.name for p in passed if not ours.get(p.name)), *mismatch.unexpected]
    name, is_certain = stand_in.ours.qualname, site is not None
    if site is None and theirs:
        is_certain = bool(mismatch.missing) or any(
            getattr(theirs.get(n), "required", 0) for n in refused
        )
    if refused and (site or is_certain):
        message = f"{analysis.release} calls {stand_in.label} with {listed(refused)}, which {name} does not take."
    elif refused:
        message = f"In {analysis.release}, {stand_in.label} also takes {listed(refused)}, which {name} does not."
    else:
        message = f"{analysis.release} calls {stand_in.label} in a way that fails: {name} {explain(mismatch, ours)}."
    lost = [n for n in ours.names if old and theirs and old.get(n) and not theirs.get(n)]
    message += f" Upstream has dropped {listed(lost)}." if lost else ""
    return replace(
        _finding(analysis, stand_in, ours, message, site),
        severity="error" if is_certain else "warning",
        repairs=_repairs(analysis, stand_in, ours, old, failures) if site else (),
    )


def _finding(
    analysis: Analysis, stand_in: StandIn, ours: Signature, message: str, site: Site | None
) -> Finding:
    theirs, signature = stand_in.theirs, stand_in.their_signature(analysis.now)
    notes = (
        [Note.at("upstream", theirs, f"{theirs.name}{signature}")] if theirs and signature else []
    )
    notes.append(Note.at("ours", stand_in.ours, f"{stand_in.ours.name}{ours}"))
    notes += [note_at("caller", site)] if site else []
    symbol: Symbol = theirs if theirs and is_upstream(theirs) else stand_in.ours
    advice = "Take the same parameters as upstream."
    return Finding(
        "error",
        "override-mismatch",
        message,
        symbol=symbol.target,
        notes=tuple(notes),
        advice=advice,
    )


def _repairs(
    analysis: Analysis,
    stand_in: StandIn,
    ours: Signature,
    old: Signature | None,
    failures: list[_Failure],
) -> tuple[Repair, ...]:
    theirs = stand_in.their_signature(analysis.now)
    if theirs is None or not re.fullmatch(r"[\w.]+:[\w.]+", stand_in.ours.target):
        return ()
    refused = list(dict.fromkeys(name for f in failures for name in f.mismatch.unexpected))
    renamed = renamed_parameters(old.parameters, theirs.parameters) if old else {}
    rename = {now: was for was, now in renamed.items() if now in refused and ours.get(was)}
    drop = [name for name in refused if name not in rename]
    # What upstream cannot do without, the plugin's version of it cannot either.
    if any(getattr(theirs.get(name), "required", True) for name in drop):
        return ()
    for _, call, _ in failures:
        kept = tuple(rename.get(name, name) for name in call.keywords if name not in drop)
        if ours.check(replace(call, keywords=kept)):
            return ()
    arguments = {key: value for key, value in (("rename", rename), ("drop", drop)) if value}
    reason = f"{analysis.release} passes {listed(refused)} to {stand_in.label}."
    return (Repair("adapt", stand_in.ours.target, arguments, reason),)
