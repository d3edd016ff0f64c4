"""value-changed: a constant or an attribute that the plugin reads starts out as something else.

    assert self.max_num_tokens == budget   # vLLM 0.15 adds room for drafts to it

It is a warning. Only literals and arithmetic are compared, since the other rules follow what the
plugin does with objects.
"""

from collections.abc import Iterator

from hpu_patches.analysis.relations.behaviour import first_values
from hpu_patches.rules.findings import Finding, Note
from hpu_patches.rules.kinds import Kind
from hpu_patches.rules.subject import Subject
from hpu_patches.rules.variables import changed_variables

# Two expressions that are longer than this together no longer make a sentence.
_MAX_SHOWN = 260


def check(subject: Subject) -> Iterator[Finding]:
    for site, old, new in changed_variables(subject):
        if old.is_property or new.is_property:
            continue
        was, now = (" or ".join(sorted(first_values(symbol))) for symbol in (old, new))
        if not (was and now) or was == now:
            continue
        is_short = len(was + now) < _MAX_SHOWN
        change = f"is `{now}`, where it was `{was}`" if is_short else "is computed differently"
        finding = Finding(
            "warning",
            Kind.VALUE_CHANGED,
            f"In {subject.release}, {new.qualname} {change}. The plugin reads it.",
            symbol=new.target,
            notes=(Note.at("before", old), Note.at("now", new)),
        )
        yield from subject.report(site, finding)
