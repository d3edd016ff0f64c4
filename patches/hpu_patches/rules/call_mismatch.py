"""call-mismatch: a call that the plugin makes does not fit what it reaches in vLLM.

    Request(name, tokens, params, pooling_params=None, eos_token_id=2)   # vLLM 0.17 dropped it

That covers functions, methods, constructors, `partial` and the operators in `torch.ops.vllm`, and
positional arguments that now land in another parameter. It is an error. A call through an abstract
method is judged by the implementations, and where only some of the classes that the receiver may
be refuse the call, it is a warning.
"""

import ast
from collections.abc import Iterator

from hpu_patches.analysis import Mismatch, Signature
from hpu_patches.analysis.frames import Site
from hpu_patches.analysis.relations import entered
from hpu_patches.analysis.relations.callees import Callee, callees, implementations, reaches_plugin
from hpu_patches.analysis.relations.stand_ins import has_unseen_heir
from hpu_patches.analysis.syntax import is_constant, last_name
from hpu_patches.analysis.tracing.tracer import Tracer
from hpu_patches.rules.evidence import UnfitCall
from hpu_patches.rules.findings import Finding, Note
from hpu_patches.rules.kinds import Kind
from hpu_patches.rules.subject import Subject, listed


def check(subject: Subject) -> Iterator[Finding]:
    for site in subject.sites(ast.Call):
        found = callees(subject.now, site)
        if any(c and _needs_a_look(subject, c) for c in found):
            yield from _judge(subject, site)


def explain(mismatch: Mismatch, signature: Signature) -> str:
    """What a function objects to, as in "it needs `a`, and does not take `b`"."""
    taken = len(signature.positional)
    surplus = (
        f"takes {taken} positional argument{'s' * (taken != 1)}, not {taken + mismatch.surplus}"
    )
    parts = [
        mismatch.missing and f"needs {listed(mismatch.missing)}",
        mismatch.unexpected and f"does not take {listed(mismatch.unexpected)}",
        mismatch.repeated and f"gets {listed(mismatch.repeated)} twice",
        mismatch.surplus and surplus,
    ]
    return ", and ".join(str(part) for part in parts if part)


def _needs_a_look(subject: Subject, callee: Callee) -> bool:
    is_adapted_base = callee.symbol.is_abstract and subject.now.index.patches(callee.symbol)
    return bool(callee.mismatch or is_adapted_base or (subject.before and callee.values))


def _judge(subject: Subject, site: Site) -> Iterator[Finding]:
    news = _concrete(subject.now, site)
    olds = _earlier_callees(subject, site, news)
    for new in filter(None, news):
        old = _counterpart(new, olds, len(news))
        fitted = old if old and not old.mismatch else None
        shifted = _shifted(fitted, new) if fitted and subject.ran_before(site) else None
        if not (new.mismatch or shifted) or reaches_plugin(subject.now, new, site):
            continue
        all_fail = _all_fail(news, new)
        if fitted or (all_fail and _is_proved_without_history(subject, site, new, old, olds)):
            finding = _describe(
                subject, old, new, shifted, all_fail and not _is_fallback(site, new)
            )
            yield from subject.report(site, finding, "TypeError")


def _earlier_callees(subject: Subject, site: Site, news: list[Callee | None]) -> list[Callee]:
    """There are none if the call is refused now, and did not run on the earlier release."""
    before, is_refused = subject.before, any(callee and callee.mismatch for callee in news)
    if before is None or (is_refused and not entered.exposure(before, site, "TypeError")):
        return []
    return list(filter(None, _concrete(before, site)))


def _all_fail(news: list[Callee | None], new: Callee) -> bool:
    return all(other and (other is new or other.mismatch) for other in news)


def _is_proved_without_history(
    subject: Subject, site: Site, new: Callee, old: Callee | None, olds: list[Callee]
) -> bool:
    """If the call did not fit the earlier release either, it may be meant for something else."""
    is_old_news = subject.only_new and old and old.mismatch == new.mismatch
    if is_old_news or any(not other.mismatch for other in olds):
        return False
    # A class that a variable holds need not be the one that its annotation promises.
    if new.is_guess or (not new.is_exact and _is_construction(site, new)):
        return False
    if new.receiver and has_unseen_heir(subject.now, new.receiver):
        return False
    return all(other and other.mismatch for other in implementations(subject.now, new, site))


def _is_fallback(site: Site, callee: Callee) -> bool:
    """Whether the call leaves an argument out only where the function was not given it either."""
    missing = callee.mismatch.missing if callee.mismatch else ()
    tests = (guard.node for guard in site.guards if guard.kind == "if")
    compared = (
        t.left for t in tests if isinstance(t, ast.Compare) and is_constant(t.comparators[0], None)
    )
    return any(isinstance(name, ast.Name) and name.id in missing for name in compared)


def _is_construction(site: Site, callee: Callee) -> bool:
    is_constructor = callee.symbol.kind == "class" or callee.symbol.name == "__init__"
    return is_constructor and last_name(site.node) not in ("__init__", "cls")


def _concrete(tracer: Tracer, site: Site) -> list[Callee | None]:
    """An abstract method never runs, so a call that it refuses goes to its implementations."""
    found: list[Callee | None] = []
    for callee in callees(tracer, site):
        is_abstract = callee and callee.symbol.is_abstract
        is_open = (
            callee and is_abstract and (callee.mismatch or tracer.index.patches(callee.symbol))
        )
        others = implementations(tracer, callee, site) if callee and is_open else []
        all_refuse = len(others) > 1 and all(other and other.mismatch for other in others)
        found += [callee] if not others or (all_refuse and callee and callee.mismatch) else others
    return found


def _counterpart(new: Callee, olds: list[Callee], count: int) -> Callee | None:
    def same(old: Callee) -> bool:
        return bool(old.receiver and new.receiver and old.receiver.name == new.receiver.name)

    is_alone = len(olds) == 1 and (count == 1 or olds[0].symbol.is_abstract)
    return olds[0] if is_alone else next(filter(same, olds), None)


def _shifted(old: Callee, new: Callee) -> tuple[str, str] | None:
    """The first positional argument that now lands in another parameter: its old and new one."""
    pairs = zip(new.values, old.signature.positional, new.signature.positional, strict=False)
    for value, was, now in pairs:
        moved = was.name in new.signature.names or now.name in old.signature.names
        if was.name != now.name and moved and last_name(value) != now.name:
            return was.name, now.name
    return None


def _describe(
    subject: Subject,
    old: Callee | None,
    new: Callee,
    shifted: tuple[str, str] | None,
    is_certain: bool,
) -> Finding:
    symbol, mismatch = new.symbol, new.mismatch
    problems = [explain(mismatch, new.signature)] if mismatch else []
    if shifted:
        problems.append(f"takes `{shifted[1]}` where the plugin passes `{shifted[0]}`")
    name = symbol.qualname.removesuffix(".__init__")
    message = f"In {subject.release}, {name} {', and '.join(problems)}."
    notes = [Note.at("upstream", symbol, f"{symbol.name}{new.signature}")]
    is_changed = old is not None and old.signature != new.signature
    if old and is_changed:
        notes.insert(0, Note.at("before", old.symbol, f"{old.symbol.name}{old.signature}"))
        passed = old.signature.positional[: new.arguments.positional]
        lost = [parameter.name for parameter in passed if not new.signature.get(parameter.name)]
        message += f" It has lost {listed(lost)}." if lost and mismatch and mismatch.surplus else ""
    earlier = old.symbol.target if old else None
    if (
        old
        and old.symbol.is_abstract
        and subject.before
        and subject.before.index.resolve(symbol.target)
    ):
        earlier = symbol.target
    call = UnfitCall(
        symbol.target, earlier, new.arguments, new.is_bound, bool(shifted), new.is_exact
    )
    return Finding(
        "error" if is_certain else "warning",
        Kind.CALL_MISMATCH,
        message,
        symbol=symbol.target,
        notes=tuple(notes),
        evidence=(call,),
    )
