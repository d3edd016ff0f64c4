"""rpc-method-missing: vLLM newly calls a method on its workers by name, and the plugin's lacks it.

    self.collective_rpc("checkpoint_prepare")   # new in vLLM 0.27, and not in WorkerBase

It is a warning, since the call may belong to a feature that nobody turns on.
"""

from collections.abc import Iterator

from hpu_patches.analysis.relations.reach import is_worker
from hpu_patches.analysis.relations.rpc import remote_calls
from hpu_patches.analysis.relations.stand_ins import upstream_bases
from hpu_patches.analysis.vllm_ways import WORKER_WRAPPER
from hpu_patches.rules.findings import Finding
from hpu_patches.rules.inheritance import is_concrete
from hpu_patches.rules.kinds import Kind
from hpu_patches.rules.subject import Subject, listed, note_at


def check(subject: Subject) -> Iterator[Finding]:
    now, before = subject.now, subject.before
    for site, _, cls in subject.subclasses:
        if before is None or not is_worker(now, cls) or not is_concrete(now, cls):
            continue
        wrapper = now.index.resolve(WORKER_WRAPPER)
        lacking = {
            call.method: call.site
            for call in remote_calls(now)
            if not now.index.member(cls, call.method)
            and not (wrapper and call.method in wrapper.scope)
        }
        missing = [name for name in lacking if not any(remote_calls(before, name))]
        if missing:
            finding = Finding(
                "warning",
                Kind.RPC_METHOD_MISSING,
                f"{subject.release} newly calls {listed(missing)} on its workers by name, which "
                f"{cls.name} does not have.",
                symbol=upstream_bases(now, cls)[0].child_target(missing[0]),
                notes=tuple(note_at("caller", lacking[name]) for name in missing),
                cause=" ".join(missing),
            )
            yield from subject.report(site, finding)
