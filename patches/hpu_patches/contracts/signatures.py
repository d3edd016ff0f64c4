"""An implementation must accept every call that its target accepts."""

from collections.abc import Collection, Iterable

from hpu_patches.contracts.calls import Parameter, Signature
from hpu_patches.contracts.description import Member, Sort
from hpu_patches.manifest import Entry, Patch


def why_misfit(entry: Patch, target: Member, impl: Member, adapted: Collection[str]) -> str | None:
    """Finish the sentence "the implementation ...", if it does not take every call of the target.

    `adapted` names the parameters that `adapt` entries see to.
    """
    if entry.action not in ("replace", "wrap") or target.is_field or impl.sort is Sort.PROPERTY:
        return None
    if target.signature is None or impl.signature is None:
        return None
    wanted = [p for p in target.signature.parameters if p.name not in adapted]
    offered = tuple(p for p in impl.signature.parameters if p.name not in adapted)
    if target.has_receiver and target.signature.positional and wanted:
        wanted[0] = wanted[0]._replace(kind="positional-only")
    if entry.action == "wrap":
        wanted.insert(0, Parameter("the_original", "positional-only"))
    return next((gap.why for gap in Signature(offered).gaps(Signature(tuple(wanted)))), None)


def lacking_keywords(target: Member, impl: Member, adapted: Collection[str]) -> list[str]:
    """The target's parameters that the implementation has no place for."""
    if target.signature is None or impl.signature is None or impl.signature.has("**"):
        return []
    wanted = target.signature.bound() if target.has_receiver else target.signature
    return [
        name for name in wanted.keywords if not impl.signature.get(name) and name not in adapted
    ]


def adapted_parameters(entry: Entry, adapters: Iterable[Patch]) -> frozenset[str]:
    """The parameters that `adapt` entries translate, on an entry's target or its implementation."""
    return frozenset(
        name
        for other in adapters
        if other.target in (entry.target, entry.names)
        for name in (*other.rename, *other.rename.values(), *other.drop, *other.defaults)
    )


def unknown_parameters(entry: Patch, target: Member) -> list[str]:
    """The keywords that an `adapt` entry would pass, and that its target does not take."""
    signature = target.signature
    if signature is None or signature.has("**"):
        return []
    passed = dict.fromkeys([*entry.rename.values(), *entry.defaults])
    return [name for name in passed if name not in signature.keywords]
