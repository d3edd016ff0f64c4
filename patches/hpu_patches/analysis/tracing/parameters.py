"""What a parameter holds: by its annotation, by where its function ends up, or by its callers."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from hpu_patches.analysis import Symbol
from hpu_patches.analysis.frames import LAMBDA, Frame, Site
from hpu_patches.analysis.memo import remembered
from hpu_patches.analysis.scanner import frame_of
from hpu_patches.analysis.syntax import keyword, last_name
from hpu_patches.analysis.tracing import assignments
from hpu_patches.analysis.tracing.annotations import annotated
from hpu_patches.analysis.tracing.base import Tracing
from hpu_patches.analysis.tracing.definitions import class_around, defined_by, references
from hpu_patches.analysis.tracing.values import (
    NOTHING,
    Instance,
    Method,
    Named,
    Partial,
    Value,
    either,
    element_of,
    options,
    some_of,
)
from hpu_patches.analysis.vllm_ways import USUAL_PARAMETERS


class Placement(NamedTuple):
    """The class or module that a function ends up in, and its name there."""

    owner: Symbol
    name: str
    #: How many parameters come before the receiver: a wrapper's first is the original.
    skipped: int = 0


def parameter(tracer: Tracing, node: ast.arg, frame: Frame) -> Value:
    function, this = frame.function, defined_by(tracer, frame)
    if function is None:
        return None
    positional = [*function.args.posonlyargs, *function.args.args]
    position = positional.index(node) if node in positional else None
    is_bare = node.annotation is None or last_name(node.annotation) in ("Any", "object")
    promised = None if is_bare else tracer.annotation(node.annotation, frame.parent or frame)
    if promised or not (is_bare or node.arg in ("self", "cls")):
        return promised
    if function.name == LAMBDA and position == 0 and (item := _item_given(tracer, frame)):
        return item
    if this is None:
        return None
    places = placements(tracer, this, frame)
    if any(position is not None and position < place.skipped for place in places):
        return None
    if receivers := [r for place in places if (r := _receiver(this, place, position, node.arg))]:
        return either(_mixed_in(tracer, receiver) for receiver in receivers)
    declared = (_as_declared(tracer, this, place, node.arg, position) for place in places)
    found = next(filter(None, declared), None)
    if found or this.is_upstream:
        return found
    if found := passed(tracer, this, node.arg) or _default_class(tracer, node, frame):
        return found
    usual = (
        tracer.index.resolve(USUAL_PARAMETERS[node.arg]) if node.arg in USUAL_PARAMETERS else None
    )
    return Instance(usual, is_guess=True) if usual and usual.kind == "class" else None


@remembered(())
def placements(tracer: Tracing, function: Symbol, frame: Frame) -> tuple[Placement, ...]:
    """Where a function is defined as a method, or where an entry or an assignment puts it."""
    if placed := tracer.index.implements(function):
        entry, target = placed
        cut = max(target.rfind("."), target.rfind(":"))
        owner = tracer.index.resolve(target[:cut])
        return (Placement(owner, target[cut + 1 :], int(entry.action == "wrap")),) if owner else ()
    if frame.site and (patched := assignments.patched_by_class(tracer, frame.site.frame)):
        return (Placement(patched.symbol, function.name),)
    if owner := class_around(tracer, frame):
        return (Placement(owner, function.name),)
    if function.is_upstream:
        return ()
    return tuple(dict.fromkeys(assigned_places(tracer, function, frame)))


def assigned_places(tracer: Tracing, function: Symbol, frame: Frame) -> Iterator[Placement]:
    """The attributes that the plugin assigns a function to."""
    for site in dict.fromkeys(_possible_assignments(tracer, function, frame)):
        for made in assignments.made_at(tracer, site):
            is_partial = isinstance(made.value, Partial)
            value = made.value.function if isinstance(made.value, Partial) else made.value
            if getattr(value, "symbol", None) != function or not tracer.can_run(site.guards):
                continue
            is_bound_by_hand = last_name(made.value_node) in ("MethodType", "__get__")
            skipped = made.value.given.positional if is_partial else 0  # type: ignore[union-attr]
            for owner in options(made.owner):
                if isinstance(owner, Named) or (isinstance(owner, Instance) and is_bound_by_hand):
                    yield Placement(owner.symbol, made.name, skipped)


@remembered()
def passed(tracer: Tracing, function: Symbol, name: str) -> Value:
    """What the plugin's own calls of a function pass for one parameter."""
    signature = tracer.index.signature(function)
    is_constructor = function.name == "__init__" and function.owner
    called = function.owner if is_constructor else function
    if signature is None or called is None or called.name.startswith("__"):
        return None
    positions = [parameter.name for parameter in signature.positional]
    values = []
    for site in references(tracer, called):
        call, is_partial = site.parent, last_name(site.parent) == "partial"
        if not isinstance(call, ast.Call) or not (site.is_called or is_partial):
            continue
        callee = tracer.value(site.node, site.frame)
        is_bound = is_constructor or any(isinstance(o, Method) and o.bound for o in options(callee))
        given = call.args[not site.is_called :]
        known = next((at for at, a in enumerate(given) if isinstance(a, ast.Starred)), len(given))
        by_position = dict(zip(positions[bool(is_bound) :], given[:known], strict=False))
        if (argument := by_position.get(name) or keyword(call, name)) is not None:
            values.append(tracer.value(argument, site.frame))
    found = some_of(values)
    return None if found == NOTHING else found


def _item_given(tracer: Tracing, frame: Frame) -> Value:
    """What `sorted`, `map` and the like hand to a lambda."""
    site = frame.site
    if site is None or not isinstance(call := site.parent, ast.Call):
        return None
    name, items = last_name(call), None
    if name in ("filter", "map") and len(call.args) == 2 and call.args[0] is site.node:
        items = call.args[1]
    elif name in ("groupby", "max", "min", "sorted") and len(call.args) == 1:
        items = call.args[0] if keyword(call, "key") is site.node else None
    elif name == "sort":
        items = getattr(call.func, "value", None)
    return element_of(tracer.value(items, site.frame)) if items else None


def _default_class(tracer: Tracing, node: ast.arg, frame: Frame) -> Value:
    """A default of `cls=Loader`. A caller may give a subclass in its place."""
    assert frame.function is not None
    spec = frame.function.args
    defaults = dict(zip([*spec.posonlyargs, *spec.args][::-1], spec.defaults[::-1], strict=False))
    default = defaults.get(node) or dict(zip(spec.kwonlyargs, spec.kw_defaults, strict=True)).get(
        node
    )
    value = tracer.value(default, frame.parent or frame) if default else None
    is_class = isinstance(value, Named) and value.symbol.kind == "class"
    return Named(value.symbol, exact=False) if isinstance(value, Named) and is_class else None


def _possible_assignments(tracer: Tracing, function: Symbol, frame: Frame) -> Iterator[Site]:
    assert frame.site is not None
    if function.decorators:
        yield frame.site
    is_lambda = function.name.startswith(LAMBDA)
    mentions = [frame.site] if is_lambda else references(tracer, function)
    for site in (mention for mention in mentions if not mention.is_called):
        yield from assignments.candidates_beside(site)
        if isinstance(site.parent, (ast.Dict, ast.List, ast.Tuple)):
            yield from assignments.computed_in(tracer, site.frame.module)
        elif isinstance(site.statement, ast.Return) and site.frame.function:
            # A factory makes the function, so it goes wherever the factory's result does.
            factory = defined_by(tracer, site.frame)
            for call in references(tracer, factory) if factory and frame_of(factory) else ():
                yield from assignments.candidates_beside(call)


def _receiver(function: Symbol, place: Placement, position: int | None, name: str) -> Value:
    if place.owner.kind != "class" or position != place.skipped:
        return None
    if "staticmethod" in function.decorators:
        return None
    if name == "cls" or "classmethod" in function.decorators:
        return Named(place.owner, exact=False)
    is_receiver = name.strip("_") in ("self", "this", "s", "") or place.owner == function.owner
    return Instance(place.owner) if is_receiver else None


@remembered()
def _mixed_in(tracer: Tracing, receiver: Value) -> Value:
    """In a mixin of the plugin's, `self` is one of the classes that join it to one of vLLM's."""

    def extends_vllm(cls: Symbol) -> bool:
        return any(base.is_upstream for base in tracer.index.mro(cls))

    if not isinstance(receiver, Instance) or extends_vllm(receiver.symbol):
        return receiver
    heirs = list(tracer.index.children(receiver.symbol))
    is_mixin = heirs and all(map(extends_vllm, heirs))
    return either(Instance(heir, is_guess=True) for heir in heirs) if is_mixin else receiver


def _as_declared(
    tracer: Tracing, this: Symbol, place: Placement, name: str, position: int | None
) -> Value:
    """An override's bare parameter holds what the overridden function declares."""
    index, owner = tracer.index, place.owner
    if owner.kind == "class":
        candidates = [index.own_member(cls, place.name) for cls in index.mro(owner)]
    else:
        candidates = [index.member(owner, place.name)]
    ours = index.signature(this)
    for other in candidates:
        if not (other and other != this and other.module and (function := other.function)):
            continue
        listed = [*function.args.posonlyargs, *function.args.args]
        declared = next((p for p in (*listed, *function.args.kwonlyargs) if p.arg == name), None)
        # A constructor's parameters are its own, but a method's may just go by other names.
        is_alike = ours and len(ours.positional) - place.skipped == len(listed)
        if declared is None and position is not None and is_alike and place.name != "__init__":
            declared = listed[position - place.skipped]
            if ours and ours.get(declared.arg):
                continue
            if declared.arg == "self":
                return Instance(owner)
        if declared and declared.annotation:
            return annotated(index, declared.annotation, other.module)
    return None
