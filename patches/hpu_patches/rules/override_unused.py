"""override-unused: the plugin overrides a method that vLLM has dropped, so nothing calls it.

    class Ours(Scheduler):
        def _get_encoder_cache_usage(self): ...   # gone in vLLM 0.20

It is a warning, and an error if the method was certainly renamed: vLLM then runs its own code
where the plugin's was meant to run. A method that the plugin also calls itself is reported only if
vLLM has it under another name.
"""

from collections.abc import Iterator

from hpu_patches.analysis import uses
from hpu_patches.analysis.relations.stand_ins import StandIn, upstream_bases
from hpu_patches.analysis.scanner import frame_of
from hpu_patches.analysis.syntax import last_name
from hpu_patches.rules.evidence import Gone
from hpu_patches.rules.findings import Finding
from hpu_patches.rules.kinds import Kind
from hpu_patches.rules.subject import Subject


def check(subject: Subject) -> Iterator[Finding]:
    for stand_in in subject.stand_ins:
        earlier, name, theirs = subject.earlier(stand_in), stand_in.name, stand_in.theirs
        old = earlier.theirs if earlier and stand_in.is_override else None
        # An alias of the old name does not make vLLM call it.
        is_kept = theirs is not None and theirs.is_upstream and theirs.name == name
        if not (old and old.is_upstream) or is_kept:
            continue
        if name.startswith("__") or _is_still_called(subject, stand_in):
            continue
        base = upstream_bases(subject.now, stand_in.owner)[0]
        own = frame_of(stand_in.ours)
        is_called = any(own not in s.frame.chain for s in subject.now.own_sites("reads", name))
        finding = Finding(
            "warning",
            Kind.OVERRIDE_UNUSED,
            f"{base.name} has no `{name}` in {subject.release}, so "
            f"{'only the plugin' if is_called else 'nothing'} calls "
            f"{stand_in.our_label}.",
            symbol=old.target,
            evidence=(Gone(stand_in.ours.target, old.target, use="override", is_called=is_called),),
            cause=old.target,
        )
        yield from subject.report(stand_in.site, finding)


def _is_still_called(subject: Subject, stand_in: StandIn) -> bool:
    name = stand_in.name
    if name == "forward":
        return stand_in.theirs is not None
    modules = subject.now.vllm.holding(name)
    reads = uses.sites(modules, "reads", name, on_self=False)
    receivers = (getattr(site.node, "value", None) for site in reads)
    is_read = any(receiver and last_name(receiver) != "super" for receiver in receivers)
    return is_read or any(uses.sites(modules, "spells", name))
