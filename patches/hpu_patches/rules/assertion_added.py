"""assertion-added: a function that the plugin calls has a new condition on what it is given.

    TransferTopology(..., attn_backends=[Ours])   # vLLM 0.26 asserts the layout of their caches

That is a new `assert`, or a new `raise` behind an `if`, whose test depends on an argument that the
plugin passes. It is also an `assert x is not None` about an argument that the plugin leaves out,
if it is new or now applies more widely. It is a warning.
"""

import ast
from collections.abc import Iterator

from hpu_patches.analysis import Symbol
from hpu_patches.analysis.relations.behaviour import Requirement, requirements
from hpu_patches.analysis.relations.callees import Callee, only_callee
from hpu_patches.analysis.tracing.tracer import Tracer
from hpu_patches.rules.findings import Finding
from hpu_patches.rules.kinds import Kind
from hpu_patches.rules.subject import Subject, note_at

_MAX_SHOWN = 3
_NOT_NONE = " is not None"


def check(subject: Subject) -> Iterator[Finding]:
    now, before = subject.now, subject.before
    if before is None:
        return
    for site in subject.sites(ast.Call):
        new = only_callee(now, site)
        old = only_callee(before, site) if new else None
        if not (old and new) or new.mismatch or new.arguments.more_keywords:
            continue
        was, code = _code_run(before, old.symbol), _code_run(now, new.symbol)
        if not code or not code.is_upstream or (was and was.has_same_text(code)):
            continue
        known = list(requirements(was)) if was else []
        added = [each for each in requirements(code) if _is_new_for(new, each, known)]
        if added and subject.ran_before(site):
            tests = ", and that ".join(f"`{each.test}`" for each in added[:_MAX_SHOWN])
            finding = Finding(
                "warning",
                Kind.ASSERTION_ADDED,
                f"In {subject.release}, {new.symbol.qualname} newly requires that {tests}.",
                symbol=code.target,
                notes=tuple(note_at("upstream", each.site) for each in added[:_MAX_SHOWN]),
                cause=code.target,
            )
            yield from subject.report(site, finding)


def _code_run(tracer: Tracer, callee: Symbol) -> Symbol | None:
    """A generated constructor runs no code of its class but `__post_init__`."""
    return tracer.index.member(callee, "__post_init__") if callee.kind == "class" else callee


def _is_new_for(callee: Callee, requirement: Requirement, known: list[Requirement]) -> bool:
    prefix = "self." if callee.symbol.kind == "class" else ""
    same = [other for other in known if other.test == requirement.test]
    if requirement.test.endswith(_NOT_NONE):
        # Most of these only tell a type checker what is so anyway.
        name = requirement.test.removesuffix(_NOT_NONE).removeprefix(prefix)
        parameter = callee.signature.get(name)
        is_left_out = parameter and parameter.default == "None" and name not in callee.given
        is_moot = any(requirement.test == condition for condition in requirement.conditions)
        is_wider = all(other.conditions != requirement.conditions for other in same)
        return bool(is_left_out) and is_wider and not is_moot
    if same or requirement.inputs.isdisjoint(prefix + name for name in callee.given):
        return False
    return not any(other.inputs == requirement.inputs for other in known)
