"""assertion-added: a function that the plugin calls has a new condition on what it is given.

    TransferTopology(..., attn_backends=[Ours])   # vLLM 0.26 asserts the layout of their caches

That is a new `assert`, or a new `raise` behind an `if`, whose test depends on an argument that the
plugin passes. It is also an `assert x is not None` about an argument that the plugin leaves out,
if it is new or now applies more widely. It is a warning.

There is none for an argument that an override only hands on, since vLLM gave it. Nor is there for a
combination of settings that vLLM newly refuses, with a message of its own.
"""

from collections.abc import Iterator

from hpu_patches.analysis import Symbol
from hpu_patches.analysis.frames import Site
from hpu_patches.analysis.relations.behaviour import Requirement, requirements
from hpu_patches.analysis.relations.callees import Callee
from hpu_patches.analysis.tracing.definitions import function_around
from hpu_patches.analysis.tracing.tracer import Tracer
from hpu_patches.rules.findings import Finding
from hpu_patches.rules.kinds import Kind
from hpu_patches.rules.subject import Subject, note_at

_MAX_SHOWN = 3
_NOT_NONE = " is not None"


def check(subject: Subject) -> Iterator[Finding]:
    now, before = subject.now, subject.before
    for site, old, new in subject.compared_calls:
        assert before is not None
        was, code = _code_run(before, old.symbol), _code_run(now, new.symbol)
        if not (code and code.is_upstream) or (was and was.has_same_text(code)):
            continue
        added = _added(was, code, new, _chosen_arguments(now, site, new))
        if added and subject.ran_before(site):
            yield from subject.report(site, _describe(subject, new, code, added[:_MAX_SHOWN]))


def _added(was: Symbol | None, code: Symbol, callee: Callee, chosen: set[str]) -> list[Requirement]:
    if callee.mismatch or callee.arguments.more_keywords:
        return []
    known = list(requirements(was)) if was else []
    return [each for each in requirements(code) if _is_new_for(callee, chosen, each, known)]


def _chosen_arguments(tracer: Tracer, site: Site, callee: Callee) -> set[str]:
    """The parameters that a call fills, less those that an override only hands on."""
    caller = function_around(tracer, site)
    is_override = caller is not None and caller.name == callee.symbol.name
    own = tracer.index.signature(caller) if caller and is_override else None
    return callee.given.difference(own.names if own else ())


def _describe(subject: Subject, callee: Callee, code: Symbol, added: list[Requirement]) -> Finding:
    tests = ", and that ".join(f"`{each.test}`" for each in added)
    return Finding(
        "warning",
        Kind.ASSERTION_ADDED,
        f"In {subject.release}, {callee.symbol.qualname} newly requires that {tests}.",
        symbol=code.target,
        notes=tuple(note_at("upstream", each.site) for each in added),
        cause=code.target,
    )


def _code_run(tracer: Tracer, callee: Symbol) -> Symbol | None:
    """A generated constructor runs no code of its class but `__post_init__`."""
    return tracer.index.member(callee, "__post_init__") if callee.kind == "class" else callee


def _is_new_for(
    callee: Callee, chosen: set[str], requirement: Requirement, known: list[Requirement]
) -> bool:
    prefix = "self." if callee.symbol.kind == "class" else ""
    same = [other for other in known if other.test == requirement.test]
    if requirement.test.endswith(_NOT_NONE):
        name = requirement.test.removesuffix(_NOT_NONE).removeprefix(prefix)
        is_wider = all(other.conditions != requirement.conditions for other in same)
        return is_wider and _needs_what_is_left_out(callee, name, requirement)
    is_combination = requirement.test.startswith("not (") and " and " in requirement.test
    if same or is_combination or requirement.inputs.isdisjoint(prefix + name for name in chosen):
        return False
    return not any(other.inputs == requirement.inputs for other in known)


def _needs_what_is_left_out(callee: Callee, name: str, requirement: Requirement) -> bool:
    """Most such assertions only tell a type checker what is so anyway."""
    parameter = callee.signature.get(name)
    is_left_out = parameter is not None and parameter.default == "None" and name not in callee.given
    is_computed = len(requirement.site.frame.locals.get(name, ())) > 1
    is_moot = requirement.test in requirement.conditions
    return is_left_out and not (is_computed or is_moot)
