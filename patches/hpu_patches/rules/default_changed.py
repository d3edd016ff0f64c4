"""default-changed: a default that the plugin relies on is different.

    set_ulimit()   # with another `target_soft_limit`, say

That is the default of a parameter that the plugin leaves out, or an inherited hook that used to
return a constant. It is a warning.
"""

import ast
import re
from collections.abc import Iterator

from hpu_patches.analysis.relations.behaviour import constant_result
from hpu_patches.analysis.relations.callees import only_callee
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


def _parameters(subject: Subject) -> Iterator[Finding]:
    for site in subject.sites(ast.Call):
        new = only_callee(subject.now, site) if subject.before else None
        old = only_callee(subject.before, site) if subject.before and new else None
        if not (old and new) or old.signature == new.signature or new.arguments.more_keywords:
            continue
        changes = [
            f"`{now.name}` is {now.default}, where it was {was.default}"
            for now in new.signature.parameters
            if now.name not in new.given and (was := old.signature.get(now.name))
            if was.default != now.default
            if _LITERAL.fullmatch(was.default or "") and _LITERAL.fullmatch(now.default or "")
        ]
        if changes and subject.ran_before(site):
            finding = Finding(
                "warning",
                Kind.DEFAULT_CHANGED,
                f"{subject.release} changed a default of {new.symbol.qualname} that the plugin "
                f"relies on: {'; '.join(changes)}.",
                symbol=new.symbol.target,
                notes=(Note.at("upstream", new.symbol),),
            )
            yield from subject.report(site, finding)


def _hooks(subject: Subject) -> Iterator[Finding]:
    for (site, _, cls), earlier in inheritance.compared_classes(subject):
        assert subject.before is not None
        for name, new in inheritance.inherited_methods(subject.now, cls).items():
            old = subject.before.index.member(earlier, name)
            if new.is_property:
                continue
            if not (old and old.is_upstream and old.binding) or old.has_same_text(new):
                continue
            is_short = old.binding.end - old.binding.line < _MAX_HOOK_LINES
            was = constant_result(old) if is_short else None
            if was and was != (now := constant_result(new)) and not new.is_abstract:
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
