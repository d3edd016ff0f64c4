"""patch-bypassed: the plugin assigns to a name that its module now only imports.

    old_home.compute = ours   # vLLM has moved `compute`, and its callers use the new home

The assignment succeeds, so it is a warning. There is none if the plugin patches the new home too.
"""

from collections.abc import Iterator

from hpu_patches.analysis.relations.stand_ins import replacements_of
from hpu_patches.rules.findings import Finding, Note
from hpu_patches.rules.kinds import Kind
from hpu_patches.rules.subject import Subject


def check(subject: Subject) -> Iterator[Finding]:
    for stand_in in subject.stand_ins:
        earlier, owner, new = subject.earlier(stand_in), stand_in.owner, stand_in.theirs
        if not (earlier and earlier.theirs and new and new.module and owner.kind == "module"):
            continue
        if earlier.theirs.module is not earlier.owner.module or new.module is owner.module:
            continue
        if any(s.owner.module is new.module for s in replacements_of(subject.now, new.name)):
            continue
        finding = Finding(
            "warning",
            Kind.PATCH_BYPASSED,
            f"In {subject.release}, {owner.target} only imports `{stand_in.name}` from "
            f"{new.module.name}. Code that takes it from there does not see the plugin's "
            "assignment.",
            symbol=owner.child_target(stand_in.name),
            successor=new.target,
            notes=(Note.at("now", new),),
        )
        yield from subject.report(stand_in.site, finding)
