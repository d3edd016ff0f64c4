"""hook-missing: vLLM newly calls a method whose default raises NotImplementedError.

    class Ours(Platform): ...   # vLLM 0.20 calls manual_seed_all on every platform

It is a warning, since the call may belong to a feature that nobody turns on.
"""

import ast
from collections.abc import Iterator

from hpu_patches.analysis import Symbol, uses
from hpu_patches.analysis.frames import Site
from hpu_patches.analysis.relations.behaviour import only_raises
from hpu_patches.analysis.relations.reach import is_worker, reach
from hpu_patches.analysis.relations.rpc import remote_calls
from hpu_patches.analysis.syntax import last_name
from hpu_patches.analysis.tracing.tracer import Tracer
from hpu_patches.analysis.tracing.values import holder_of
from hpu_patches.rules import inheritance
from hpu_patches.rules.findings import Finding, Note
from hpu_patches.rules.kinds import Kind
from hpu_patches.rules.subject import Subject, listed, note_at

_UNIMPLEMENTED = "NotImplementedError"


def check(subject: Subject) -> Iterator[Finding]:
    now, before = subject.now, subject.before
    for (site, _, cls), earlier in inheritance.compared_classes(subject):
        assert before is not None
        hooks: list[Symbol] = []
        notes: list[Note] = []
        for name, hook in inheritance.inherited_methods(now, cls).items():
            if hook.is_abstract or not only_raises(hook, _UNIMPLEMENTED):
                continue
            old = before.index.member(earlier, name)
            if old and only_raises(old, _UNIMPLEMENTED) and uses.is_referred_to(before.vllm, name):
                continue
            if (caller := _caller(now, cls, name)) and not inheritance.is_assigned(now, cls, name):
                hooks.append(hook)
                notes += inheritance.declaration(now, hook), note_at("caller", caller)
        if hooks and inheritance.is_concrete(now, cls):
            finding = Finding(
                "warning",
                Kind.HOOK_MISSING,
                f"{subject.release} newly calls {listed(hook.name for hook in hooks)}, which "
                f"{cls.name} does not implement. The default raises {_UNIMPLEMENTED}.",
                symbol=hooks[0].target,
                notes=tuple(notes),
                cause=" ".join(hook.target for hook in hooks),
            )
            yield from subject.report(site, finding)


def _caller(tracer: Tracer, cls: Symbol, name: str) -> Site | None:
    lineage = tracer.index.mro(cls)
    for site in uses.sites(tracer.vllm.holding(name), "reads", name):
        if isinstance(site.node, ast.Attribute) and last_name(site.node.value) != "super":
            receiver = holder_of(tracer.value(site.node.value, site.frame))
            if (receiver is None or receiver in lineage) and reach(tracer, site, cls):
                return site
    remote = remote_calls(tracer, name) if is_worker(tracer, cls) else ()
    return next((call.site for call in remote), None)
