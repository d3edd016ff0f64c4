"""What the plugin's classes inherit from vLLM, for the rules about methods that they lack."""

import ast
from collections.abc import Iterator

from hpu_patches.analysis import Symbol
from hpu_patches.analysis.memo import remembered
from hpu_patches.analysis.outline import ANY_NAME
from hpu_patches.analysis.relations.handovers import is_registered
from hpu_patches.analysis.relations.stand_ins import replacements_of, upstream_bases
from hpu_patches.analysis.syntax import last_name
from hpu_patches.analysis.tracing.assignments import assignments_of
from hpu_patches.analysis.tracing.definitions import references
from hpu_patches.analysis.tracing.tracer import Tracer
from hpu_patches.analysis.tracing.values import holder_of
from hpu_patches.rules.findings import Note
from hpu_patches.rules.subject import Subclass, Subject


def is_concrete(tracer: Tracer, cls: Symbol) -> bool:
    """Whether a class is meant to be used as it is, and not only to be derived from."""
    index = tracer.index
    is_broken = any(base.target.startswith(ANY_NAME) for base in index.mro(cls))
    declares = any("abstractmethod" in b.decorators for found in cls.scope.values() for b in found)
    if is_broken or declares:
        return False
    is_base = any(base.name in ("ABC", "Protocol") for base in index.bases(cls))
    return not (is_base or any(index.children(cls))) or is_handed_over(tracer, cls)


def is_handed_over(tracer: Tracer, cls: Symbol) -> bool:
    """Whether the plugin builds, returns or registers a class, besides deriving from it."""
    if is_registered(tracer, cls):
        return True
    if any(getattr(entry, "impl", None) == cls.target for entry in tracer.setting.entries):
        return True
    named = (site.node for site in tracer.own_sites("spells", cls.name))
    return any("." in getattr(node, "value", "") for node in named) or any(
        not isinstance(site.parent, (ast.Attribute, ast.ClassDef, ast.Subscript))
        and (site.is_called or last_name(site.parent) not in ("isinstance", "issubclass", "super"))
        for site in references(tracer, cls)
    )


def compared_classes(subject: Subject) -> Iterator[tuple[Subclass, Symbol]]:
    """The module's subclasses that also worked on the earlier release, each as it was there."""
    for subclass in subject.subclasses:
        if earlier := subject.earlier_class(subclass):
            yield subclass, earlier


@remembered({})
def inherited_methods(tracer: Tracer, cls: Symbol) -> dict[str, Symbol]:
    """The methods that a class takes from vLLM as they are."""
    names = dict.fromkeys(
        name
        for base in upstream_bases(tracer, cls)
        for name, bindings in base.scope.items()
        if bindings[0].kind == "function"
    )
    members = ((name, tracer.index.member(cls, name)) for name in names)
    return {
        name: member
        for name, member in members
        if member and member.kind == "function" and member.is_upstream
        if not tracer.index.patches(member)
    }


def is_assigned(tracer: Tracer, cls: Symbol, name: str) -> bool:
    """Whether the plugin sets a method on a class, or on one of its bases, from outside."""
    lineage = tracer.index.mro(cls)
    owners = [stand_in.owner for stand_in in replacements_of(tracer, name)]
    owners += filter(None, (holder_of(made.owner) for made in assignments_of(tracer, name)))
    return any(owner in lineage for owner in owners)


def declaration(tracer: Tracer, method: Symbol) -> Note:
    return Note.at("upstream", method, f"{method.name}{tracer.index.signature(method)}")
