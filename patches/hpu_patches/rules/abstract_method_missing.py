"""abstract-method-missing: a class of the plugin's lacks a method that is abstract in vLLM.

    class Ours(MLAAttentionImpl):
        def forward(self, *args): ...   # vLLM 0.16 wants forward_mha and forward_mqa

It is an error, since the class cannot be instantiated. It is a warning for a class that is never
built, such as an attention backend, which fails only when the method is called.
"""

from collections.abc import Iterator

from hpu_patches.analysis import Symbol
from hpu_patches.analysis.relations.stand_ins import replacements, upstream_bases
from hpu_patches.analysis.tracing.assignments import candidates_beside, made_at
from hpu_patches.analysis.tracing.definitions import references
from hpu_patches.analysis.tracing.tracer import Tracer
from hpu_patches.rules import inheritance
from hpu_patches.rules.findings import Finding
from hpu_patches.rules.kinds import Kind
from hpu_patches.rules.subject import Subclass, Subject, listed

_UNBOUND = {"staticmethod", "classmethod"}


def check(subject: Subject) -> Iterator[Finding]:
    now = subject.now
    for subclass in subject.subclasses:
        cls = subclass.symbol
        missing = _abstract(now, cls)
        if not missing or not inheritance.is_concrete(now, cls):
            continue
        is_built = subject.only_new or inheritance.is_handed_over(now, cls)
        blocks = is_built and _has_instances(now, cls) and not _replaces_abstract_class(now, cls)
        missing = _worth_reporting(subject, subclass, missing, blocks)
        if not missing:
            continue
        consequence = "so it cannot be instantiated" if blocks else "so calling it finds no code"
        finding = Finding(
            "error" if blocks else "warning",
            Kind.ABSTRACT_METHOD_MISSING,
            f"{cls.name} does not implement {listed(missing)}, abstract in {subject.release}, "
            f"{consequence}.",
            symbol=next(iter(missing.values())).target,
            notes=tuple(inheritance.declaration(now, method) for method in missing.values()),
            cause=" ".join(method.target for method in missing.values()),
        )
        yield from subject.report(subclass.site, finding)


def _worth_reporting(
    subject: Subject, subclass: Subclass, missing: dict[str, Symbol], blocks: bool
) -> dict[str, Symbol]:
    """A method that only fails when it is called is reported only if it is newly abstract."""
    before, earlier = subject.before, subject.earlier_class(subclass)
    if earlier is None and not blocks:
        return {}
    is_compared = subject.only_new or not blocks
    known = _abstract(before, earlier) if before and earlier and is_compared else {}
    return {
        name: method
        for name, method in missing.items()
        if name not in known and not inheritance.is_assigned(subject.now, subclass.symbol, name)
    }


def _abstract(tracer: Tracer, cls: Symbol) -> dict[str, Symbol]:
    lineage = tracer.index.mro(cls)
    return {
        name: method
        for name, method in inheritance.inherited_methods(tracer, cls).items()
        if method.is_abstract and method.owner in lineage
        # A base from another package, such as torch.nn.Module, may come first and define it.
        if not tracer.index.inherited(
            [base for base in lineage[: lineage.index(method.owner)] if base.kind == "unknown"],
            name,
        )
    }


def _replaces_abstract_class(tracer: Tracer, cls: Symbol) -> bool:
    """A class that is assigned over one that cannot be built is not built either."""
    sites = references(tracer, cls)
    made = (
        m for site in sites for other in candidates_beside(site) for m in made_at(tracer, other)
    )
    replaced = [s.theirs for each in made for s in replacements(tracer, each) if s.ours == cls]
    is_abstract = (
        theirs and theirs.kind == "class" and _abstract(tracer, theirs) for theirs in replaced
    )
    return bool(replaced) and all(is_abstract) and not any(site.is_called for site in sites)


def _has_instances(tracer: Tracer, cls: Symbol) -> bool:
    """Whether Python checks the class when it is built, and it is of a sort that gets built."""
    is_checked = any(
        base.name in ("ABC", "Protocol") or (base.binding and "ABCMeta" in base.words)
        for base in tracer.index.mro(cls)
    )
    declared = (m for base in upstream_bases(tracer, cls) for m in _abstract(tracer, base).values())
    return is_checked and any(_UNBOUND.isdisjoint(method.decorators) for method in declared)
