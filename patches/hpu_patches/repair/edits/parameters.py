"""Put upstream's new parameters into one of the plugin's signatures."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import libcst as cst

from hpu_patches.analysis import Parameter, Signature
from hpu_patches.repair.edits import commas


def extended(ours: Signature, theirs: Signature, added: Sequence[Parameter]) -> Signature | None:
    """Each new parameter at upstream's position where that can be, and otherwise keyword-only."""
    if ours.has("positional-only") or any(p.kind == "positional-only" for p in added):
        return None
    parameters, order = list(ours.parameters), [p.name for p in theirs.positional]
    for new in added:
        positional = Signature(tuple(parameters)).positional
        place = order.index(new.name) if new.name in order else len(positional) + 1
        trial = [*positional[:place], new, *positional[place:]]
        keeps_order = all(a.required or not b.required for a, b in pairwise(trial))
        # Before `*args`, a new parameter would take what was meant for it.
        if place <= len(positional) - ours.has("*") and keeps_order:
            parameters.insert(place, new)
        else:
            parameters.insert(len(parameters) - ours.has("**"), new._replace(kind="keyword-only"))
    return Signature(tuple(parameters))


def inserted(
    added: Sequence[Parameter], fitted: Signature, is_bound: bool, function: cst.FunctionDef
) -> cst.FunctionDef:
    """The function with the added parameters, each where `fitted` has it."""
    old, opening = function.params, function.whitespace_before_params
    star = [] if isinstance(old.star_arg, cst.MaybeSentinel) else [old.star_arg]
    items: list[Any] = [*old.params, *star, *old.kwonly_params, *filter(None, [old.star_kwarg])]
    order, has_rest = [p.name for p in fitted.positional], old.star_kwarg is not None
    for parameter in added:
        if parameter.name not in order and not star:
            star = [cst.ParamStar()]
            # A bare `*` cannot be the last item, so the parameter goes in first.
            items = commas.with_item(items, len(items) - has_rest, _node(parameter), opening)
            items = commas.with_item(items, len(items) - has_rest - 1, star[0], opening)
            continue
        is_positional = parameter.name in order
        position = (
            order.index(parameter.name) + is_bound if is_positional else len(items) - has_rest
        )
        items = commas.with_item(items, position, _node(parameter), opening)
    count = len(order) + is_bound
    new = old.with_changes(
        params=items[:count],
        star_arg=items[count] if star else cst.MaybeSentinel.DEFAULT,
        kwonly_params=items[count + len(star) : len(items) - has_rest],
        star_kwarg=items[-1] if has_rest else None,
    )
    return function.with_changes(params=new)


def _node(parameter: Parameter) -> cst.Param:
    annotation = f": {parameter.annotation}" if parameter.annotation else ""
    default = f"{' = ' if annotation else '='}{parameter.default}" if parameter.default else ""
    function = cst.parse_statement(f"def f({parameter.name}{annotation}{default}): ...")
    return cst.ensure_type(function, cst.FunctionDef).params.params[0]
