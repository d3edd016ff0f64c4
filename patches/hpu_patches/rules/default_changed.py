"""default-changed: a default that the plugin relies on is different.

    set_ulimit()   # with another `target_soft_limit`, say

That is the default of a parameter that the plugin leaves out, an inherited hook that used to
return a constant, or an inherited flag that has flipped. It is a warning.
"""

import re
from collections.abc import Iterator

from hpu_patches.analysis import Symbol
from hpu_patches.analysis.relations.behaviour import constant_result
from hpu_patches.analysis.relations.callees import Callee
from hpu_patches.analysis.relations.stand_ins import upstream_bases
from hpu_patches.analysis.syntax import last_name, receiver_of
from hpu_patches.analysis.tracing.tracer import Tracer
from hpu_patches.rules import inheritance
from hpu_patches.rules.findings import Finding, Note
from hpu_patches.rules.kinds import Kind
from hpu_patches.rules.subject import Subject

_LITERAL = re.compile(r"None|True|False|-?[\d.e_]+|'.*'")
# A docstring, a `def` over several lines and one `return` fit into this.
_MAX_HOOK_LINES = 30


def check(subject: Subject) -> Iterator[Finding]:
    yield from _parameters(subject)
    yield from _hooks(subject)
    yield from _flags(subject)


def _parameters(subject: Subject) -> Iterator[Finding]:
    for site, old, new in subject.compared_calls:
        is_logging = last_name(receiver_of(site.node)) == "logger"
        if old.signature == new.signature or new.arguments.more_keywords or is_logging:
            continue
        if (changes := list(_changed_defaults(old, new))) and subject.ran_before(site):
            finding = Finding(
                "warning",
                Kind.DEFAULT_CHANGED,
                f"{subject.release} changed a default of {new.symbol.qualname} that the plugin "
                f"relies on: {'; '.join(changes)}.",
                symbol=new.symbol.target,
                notes=(Note.at("upstream", new.symbol),),
            )
            yield from subject.report(site, finding)


def _changed_defaults(old: Callee, new: Callee) -> Iterator[str]:
    for now in new.signature.parameters:
        was = old.signature.get(now.name) if now.name not in new.given else None
        defaults = {was.default or "", now.default or ""} if was else set()
        if was and len(defaults) == 2 and all(map(_LITERAL.fullmatch, defaults)):
            yield f"`{now.name}` is {now.default}, where it was {was.default}"


def _flags(subject: Subject) -> Iterator[Finding]:
    for (site, _, cls), earlier in inheritance.compared_classes(subject):
        assert subject.before is not None
        for name, new in _inherited_flags(subject.now, cls).items():
            # A new flag has flipped if a nearer base overrides what its first base declares.
            old = subject.before.index.member(earlier, name) or _first_declared(
                subject.now, cls, name
            )
            was, now = _flag(old), _flag(new)
            if was is not None and was != now:
                finding = Finding(
                    "warning",
                    Kind.DEFAULT_CHANGED,
                    f"In {subject.release}, {new.qualname} is {now}, in place of {was}. "
                    f"{cls.name} inherits it.",
                    symbol=new.target,
                    notes=(Note.at("now", new),),
                    cause=new.target,
                    is_urgent=True,
                )
                yield from subject.report(site, finding)


def _inherited_flags(tracer: Tracer, cls: Symbol) -> dict[str, Symbol]:
    bases = upstream_bases(tracer, cls)
    names = [n for base in bases for n, found in base.scope.items() if found[0].kind == "variable"]
    members = {name: tracer.index.member(cls, name) for name in names}
    return {
        name: member
        for name, member in members.items()
        if member and _flag(member) is not None and not inheritance.is_assigned(tracer, cls, name)
    }


def _first_declared(tracer: Tracer, cls: Symbol, name: str) -> Symbol | None:
    return tracer.index.inherited(upstream_bases(tracer, cls)[::-1], name)


def _flag(member: Symbol | None) -> bool | None:
    """The value of a variable in the body of one of vLLM's classes, if it is True or False."""
    if not (member and member.is_upstream and member.kind == "variable"):
        return None
    if not (member.spells("True") or member.spells("False")):
        return None
    value = getattr(getattr(member.node, "value", None), "value", None)
    return value if isinstance(value, bool) else None


def _hooks(subject: Subject) -> Iterator[Finding]:
    for (site, _, cls), earlier in inheritance.compared_classes(subject):
        assert subject.before is not None
        for name, new in inheritance.inherited_methods(subject.now, cls).items():
            old = subject.before.index.member(earlier, name)
            was = _earlier_constant(old, new) if old else None
            if old and was and was != (now := constant_result(new)):
                finding = Finding(
                    "warning",
                    Kind.DEFAULT_CHANGED,
                    f"In {subject.release}, {new.qualname} returns {now or 'something else'}, "
                    f"where it returned {was}. {cls.name} inherits it.",
                    symbol=new.target,
                    notes=(Note.at("before", old), Note.at("now", new)),
                    cause=new.target,
                )
                yield from subject.report(site, finding)


def _earlier_constant(old: Symbol, new: Symbol) -> str | None:
    """What a hook used to return. A path in vLLM changes whenever its class moves."""
    if new.is_abstract or not (old.is_upstream and old.binding) or old.has_same_text(new):
        return None
    was = constant_result(old) if old.binding.end - old.binding.line < _MAX_HOOK_LINES else None
    is_flag = was in ("True", "False")
    return (
        was if was and not was.startswith("'vllm.") and (is_flag or not new.is_property) else None
    )
