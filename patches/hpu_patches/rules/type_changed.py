"""type-changed: a value that passes between vLLM and the plugin is now another kind of thing.

    cache = layer.kv_cache[0]   # a list of tensors until vLLM 0.18, and then the tensor itself

That covers a variable, field or property that the plugin reads, an argument that it passes, and a
parameter of a method that it overrides. It is a warning. A change from one class of vLLM's to
another is left to the rules that follow their members.
"""

import ast
from collections.abc import Iterator

from hpu_patches.analysis import Signature, Symbol
from hpu_patches.analysis.frames import Site
from hpu_patches.analysis.relations.callees import only_callee
from hpu_patches.analysis.relations.shapes import (
    NONE,
    SEQUENCE,
    SET,
    TUPLE,
    Shapes,
    described,
    held_shapes,
    parameter_shapes,
    unlike,
)
from hpu_patches.rules.findings import Finding, Note
from hpu_patches.rules.kinds import Kind
from hpu_patches.rules.subject import Subject
from hpu_patches.rules.variables import changed_variables


def check(subject: Subject) -> Iterator[Finding]:
    now, before = subject.now, subject.before
    if before is None:
        return
    for site, old, new in changed_variables(subject):
        if change := _change(held_shapes(before, old), held_shapes(now, new)):
            message = f"{new.qualname} {change}. The plugin reads it."
            yield from _report(subject, site, old, new, message, new.target)
    for site in subject.sites(ast.Call):
        callee = only_callee(now, site)
        earlier = only_callee(before, site) if callee and callee.given else None
        if callee and earlier and subject.ran_before(site):
            yield from _parameters(
                subject, site, earlier.symbol, callee.symbol, callee.given, "passes"
            )
    for stand_in, old, new in subject.changed_stand_ins:
        if ours := stand_in.our_signature(now):
            yield from _parameters(subject, stand_in.site, old, new, set(ours.names), "takes")


def _parameters(
    subject: Subject, site: Site, old: Symbol, new: Symbol, names: set[str], verb: str
) -> Iterator[Finding]:
    now, before = subject.now, subject.before
    assert before is not None
    earlier = before.index.signature(old) or Signature(())
    for parameter in (now.index.signature(new) or Signature(())).parameters:
        name, was = parameter.name, earlier.get(parameter.name)
        if name in names and was and was.annotation != parameter.annotation:  # noqa: SIM102
            if change := _change(
                parameter_shapes(before, old, name), parameter_shapes(now, new, name)
            ):
                message = f"the `{name}` of {new.qualname} {change}. The plugin {verb} it."
                yield from _report(subject, site, old, new, message, new.child_target(name))


def _change(was: Shapes, now: Shapes) -> str | None:
    was, now = was - {NONE}, now - {NONE}
    if not (was and now) or unlike(was, now) != was or all(s.is_class for s in was | now):
        return None
    heads = {shape.head for shape in was | now}
    if all(head.endswith(("Error", "Exception")) for head in heads):
        return None
    if len(heads) > 1 and heads <= {SEQUENCE, SET, TUPLE}:
        return None  # Each can be gone through, and that is nearly all that anybody does.
    return f"is {described(now)}, where it was {described(was)}"


def _report(
    subject: Subject, site: Site, old: Symbol, new: Symbol, message: str, cause: str
) -> Iterator[Finding]:
    finding = Finding(
        "warning",
        Kind.TYPE_CHANGED,
        f"In {subject.release}, {message}",
        symbol=new.target,
        notes=(Note.at("before", old), Note.at("now", new)),
        cause=cause,
    )
    return subject.report(site, finding)
