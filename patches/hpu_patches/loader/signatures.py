"""Check that an implementation accepts every call that its target accepts."""

import inspect
from collections.abc import Collection, Iterator
from inspect import Parameter, Signature
from typing import Any

from hpu_patches.loader.refusals import Refusal

POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
NAMED = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def signature_of(function: Any) -> Signature | None:
    """The signature that calls meet. Decorators that pass everything on are looked through."""
    try:
        signature = inspect.signature(function, follow_wrapped=False)
        passes_on = set(VARIADIC) <= {p.kind for p in signature.parameters.values()}
    except (TypeError, ValueError):
        # Many functions that are written in C do not say.
        signature, passes_on = None, True
    if passes_on and isinstance(function, type) and inspect.isfunction(init := function.__init__):  # type: ignore[misc]
        inner = signature_of(init)
        return inner and inner.replace(parameters=list(inner.parameters.values())[1:])
    if passes_on and not isinstance(function, type) and hasattr(function, "__wrapped__"):
        return signature_of(function.__wrapped__)
    return signature


def check_accepts(
    original: Any,
    impl: Any,
    *,
    has_receiver: bool = False,
    takes_original: bool = False,
    adapted: Collection[str] = (),
) -> None:
    """Refuse `impl` unless it takes every call. `adapted` names what an `adapt` entry sees to."""
    theirs, ours = signature_of(original), signature_of(impl)
    if theirs is None or ours is None:
        return
    wanted = [p for p in theirs.parameters.values() if p.name not in adapted]
    offered = [p for p in ours.parameters.values() if p.name not in adapted]
    if has_receiver and wanted and wanted[0].kind in POSITIONAL:
        wanted[0] = wanted[0].replace(kind=Parameter.POSITIONAL_ONLY)
    if takes_original:
        wanted.insert(0, Parameter("the_original", Parameter.POSITIONAL_ONLY))
    if problem := next(_problems(wanted, offered), None):
        raise Refusal(
            f"the implementation {problem}.\n"
            f"    target          {_shown(theirs)}\n"
            f"    implementation  {_shown(ours)}\n"
            "  It must accept every call that the target accepts"
            + (", after the original itself." if takes_original else ".")
        )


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


def _shown(signature: Signature) -> str:
    parameters = [p.replace(annotation=Parameter.empty) for p in signature.parameters.values()]
    return str(Signature(parameters))
