"""An implementation must accept every call that its target accepts."""

from collections.abc import Collection, Iterable, Iterator
from inspect import Parameter, Signature

from hpu_patches.contracts.description import Member, Sort
from hpu_patches.manifest import Entry, Patch

POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
NAMED = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def why_misfit(entry: Patch, target: Member, impl: Member, adapted: Collection[str]) -> str | None:
    """Finish the sentence "the implementation ...", if it does not take every call of the target.

    `adapted` names the parameters that `adapt` entries see to.
    """
    if entry.action not in ("replace", "wrap") or target.is_field or impl.sort is Sort.PROPERTY:
        return None
    if target.signature is None or impl.signature is None:
        return None
    wanted = [p for p in target.signature.parameters.values() if p.name not in adapted]
    offered = [p for p in impl.signature.parameters.values() if p.name not in adapted]
    if target.has_receiver and wanted and wanted[0].kind in POSITIONAL:
        wanted[0] = wanted[0].replace(kind=Parameter.POSITIONAL_ONLY)
    if entry.action == "wrap":
        wanted.insert(0, Parameter("the_original", Parameter.POSITIONAL_ONLY))
    return next(_problems(wanted, offered), None)


def lacking_keywords(target: Member, impl: Member, adapted: Collection[str]) -> list[str]:
    """The target's parameters that the implementation has no place for."""
    offered = impl.signature.parameters if impl.signature else None
    if offered is None or any(p.kind is p.VAR_KEYWORD for p in offered.values()):
        return []
    wanted = list(target.signature.parameters.values()) if target.signature else []
    skipped = target.has_receiver and bool(wanted) and wanted[0].kind in POSITIONAL
    known = (*offered, *adapted)
    return [p.name for p in wanted[skipped:] if p.kind in NAMED and p.name not in known]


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
    if signature is None or any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values()):
        return []
    passed = dict.fromkeys([*entry.rename.values(), *entry.defaults])
    return [name for name in passed if name not in keywords_of(signature)]


def keywords_of(signature: Signature | None) -> list[str]:
    return [p.name for p in signature.parameters.values() if p.kind in NAMED] if signature else []


def _problems(wanted: list[Parameter], offered: list[Parameter]) -> Iterator[str]:
    kinds = {p.kind for p in offered}
    slots = [p for p in offered if p.kind in POSITIONAL]
    by_name = {p.name: p for p in offered if p.kind in NAMED}
    # Our parameters that every call fills.
    filled = set()
    for index, parameter in enumerate(wanted):
        name = parameter.name
        if parameter.kind in VARIADIC:
            if parameter.kind not in kinds:
                yield f"does not take `{parameter.replace(annotation=Parameter.empty)}`"
            continue
        by_keyword = by_name.get(name) if parameter.kind in NAMED else None
        by_position = slots[index] if parameter.kind in POSITIONAL and index < len(slots) else None
        if parameter.kind in NAMED and not by_keyword and Parameter.VAR_KEYWORD not in kinds:
            yield f"does not take `{name}=`"
        if parameter.kind in POSITIONAL:
            if not by_position and Parameter.VAR_POSITIONAL not in kinds:
                yield f"does not take `{name}` by position"
            if by_keyword and by_keyword.kind in POSITIONAL and by_keyword is not by_position:
                yield f"takes `{name}` in another position"
            if parameter.kind in NAMED and by_position and by_position is not by_keyword:
                yield f"takes `{by_position.name}` where the target takes `{name}`"
        receiver = by_keyword if parameter.kind is Parameter.KEYWORD_ONLY else by_position
        if receiver and parameter.default is Parameter.empty:
            filled.add(receiver.name)
    for parameter in offered:
        required = parameter.default is Parameter.empty and parameter.kind not in VARIADIC
        if required and parameter.name not in filled:
            yield f"requires `{parameter.name}`, which callers need not pass"
