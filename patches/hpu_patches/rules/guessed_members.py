"""Attributes that have gone, read from an object that could not be traced.

The object's class is only guessed, so each of these is a warning.
"""

import ast
from collections.abc import Iterator
from dataclasses import replace

from hpu_patches.analysis import Module, Symbol, uses
from hpu_patches.analysis.frames import Frame, Site
from hpu_patches.analysis.memo import remembered
from hpu_patches.analysis.syntax import dotted
from hpu_patches.analysis.tracing.assignments import assignments_of, is_read_first
from hpu_patches.analysis.tracing.definitions import classes_defining
from hpu_patches.analysis.tracing.tracer import Tracer
from hpu_patches.rules.findings import Finding
from hpu_patches.rules.lost_names import missing_member
from hpu_patches.rules.subject import Subject

# One class that has this many of the distinctive attributes which a function reads from a
# parameter is taken to be the parameter's. Three also fit many a config.
_TELLING = 4


def guessed_loss(subject: Subject, site: Site, owner: ast.AST, name: str) -> Finding | None:
    now, before = subject.now, subject.before
    if before is None:
        return None
    old = _left_vllm(now, before, name) or _of_class_by_use(subject, site, owner, name)
    cls = now.index.resolve(old.owner.target) if old and old.owner else None
    if not (old and cls and cls.kind == "class") or now.index.own_member(cls, name):
        return None
    finding = missing_member(subject, cls, name, old.target, "read")
    advice = (
        f"The object that it is read from could not be traced. Check whether it is a {cls.name}."
    )
    return replace(finding, severity="warning", advice=advice)


@remembered()
def _left_vllm(now: Tracer, before: Tracer, name: str) -> Symbol | None:
    """A member whose very name has left vLLM, or has left the protocol that declared it."""
    if not _is_distinctive(name) or not (holding := before.vllm.holding(name)):
        return None
    is_gone = now.vllm.few_holding([name], 0) is not None
    with_protocols = before.vllm.words.holders("Protocol")
    declaring = [
        module
        for module in holding
        if module.name in with_protocols and not now.vllm.holds(module.name, name)
    ]
    if not (is_gone or declaring):
        return None
    if any(not is_read_first(now, made) for made in assignments_of(now, name)):
        return None
    if is_gone and not classes_defining(now, name):
        return next((found for found in before.index.definitions_named(name) if found.owner), None)
    protocols = (cls for cls in _definers(before, declaring, name) if _is_protocol(before, cls))
    return next((before.index.own_member(cls, name) for cls in protocols), None)


def _of_class_by_use(subject: Subject, site: Site, owner: ast.AST, name: str) -> Symbol | None:
    """The member of the only class that had everything which is read from a parameter."""
    frame, before = site.frame, subject.before
    found = frame.locals.get(owner.id, ()) if isinstance(owner, ast.Name) else ()
    if before is None or [local.origin for local in found] != ["parameter"]:
        return None
    cls = _class_having(before, _read_from(frame).get(dotted(owner) or "", frozenset()))
    later = subject.now.index.resolve(cls.target) if cls else None
    is_gone = later is not None and subject.now.index.member(later, name) is None
    return before.index.own_member(cls, name) if cls and is_gone else None


def _read_from(frame: Frame) -> dict[str, frozenset[str]]:
    """The attributes that a function reads from each of its variables."""
    if (key := (_read_from, frame)) not in frame.module.derived:
        reads: dict[str, set[str]] = {}
        for site in frame.sites:
            node = site.node
            if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
                reads.setdefault(node.value.id, set()).update([node.attr] * (not site.is_store))
        frame.module.derived[key] = {name: frozenset(found) for name, found in reads.items()}
    return frame.module.derived[key]


@remembered()
def _class_having(tracer: Tracer, names: frozenset[str]) -> Symbol | None:
    telling = sorted(filter(_is_distinctive, names))
    if len(telling) < _TELLING:
        return None
    holders = set.intersection(*(set(tracer.vllm.words.holders(name)) for name in telling))
    modules = [module for module in tracer.vllm.holding(telling[0]) if module.name in holders]
    classes = _definers(tracer, modules, telling[0])
    fitting = [cls for cls in classes if all(tracer.index.member(cls, name) for name in names)]
    return fitting[0] if len(fitting) == 1 else None


def _definers(tracer: Tracer, modules: list[Module], name: str) -> Iterator[Symbol]:
    for module, classes in uses.definers(modules, name):
        found = (tracer.index.name_in(module, cls) for cls in classes)
        yield from (cls for cls in found if cls and name in cls.scope)


def _is_protocol(tracer: Tracer, cls: Symbol) -> bool:
    return any(base.name == "Protocol" for base in tracer.index.bases(cls))


def _is_distinctive(name: str) -> bool:
    return "_" in name.strip("_")
