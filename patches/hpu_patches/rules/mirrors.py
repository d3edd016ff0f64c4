"""Methods of the plugin's worker and runner that mirror the GPU's without deriving from them."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from hpu_patches.analysis import Symbol
from hpu_patches.analysis.frames import Site
from hpu_patches.analysis.relations.reach import is_worker
from hpu_patches.analysis.scanner import frame_of, opened_by
from hpu_patches.analysis.tracing.definitions import defined_by
from hpu_patches.analysis.tracing.tracer import Tracer
from hpu_patches.analysis.vllm_ways import GPU_RUNNER, GPU_WORKER
from hpu_patches.rules.subject import Subject


class Mirror(NamedTuple):
    """The plugin's method, and the GPU's of that name on the earlier release and on this one."""

    site: Site
    ours: Symbol
    old: Symbol
    new: Symbol
    is_worker: bool


def changed_mirrors(subject: Subject) -> Iterator[Mirror]:
    """The mirrors whose original reads differently now."""
    now, before = subject.now, subject.before
    if before is None:
        return
    for site in subject.sites(ast.ClassDef):
        cls = defined_by(now, opened_by(subject.module, site.node))
        if cls is None or not (is_worker(now, cls) or cls.name.endswith("ModelRunner")):
            continue
        target = GPU_WORKER if is_worker(now, cls) else GPU_RUNNER
        old_cls, new_cls = before.index.resolve(target), now.index.resolve(target)
        lineage = now.index.mro(cls)
        if not (old_cls and new_cls) or any(
            b.is_upstream and b.name == new_cls.name for b in lineage
        ):
            continue
        yield from _changed_methods(subject.now, before, cls, old_cls, new_cls)


def _changed_methods(
    now: Tracer, before: Tracer, cls: Symbol, old_cls: Symbol, new_cls: Symbol
) -> Iterator[Mirror]:
    for name in cls.scope:
        ours = now.index.own_member(cls, name)
        old, new = before.index.own_member(old_cls, name), now.index.own_member(new_cls, name)
        if not (ours and old and new) or {ours.kind, old.kind, new.kind} != {"function"}:
            continue
        body = frame_of(ours)
        if body and body.site and now.is_live(body.site) and not old.has_same_text(new):
            yield Mirror(body.site, ours, old, new, new_cls.target == GPU_WORKER)
