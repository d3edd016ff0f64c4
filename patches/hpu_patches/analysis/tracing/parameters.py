"""What a parameter holds: by its annotation, by where its function ends up, or by its callers."""

import ast
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from hpu_patches.analysis import Signature, Symbol
from hpu_patches.analysis.frames import LAMBDA, Frame, Site
from hpu_patches.analysis.memo import remembered
from hpu_patches.analysis.scanner import frame_of
from hpu_patches.analysis.syntax import Function, dotted, keyword, last_name, receiver_of
from hpu_patches.analysis.tracing import assignments, literals
from hpu_patches.analysis.tracing.annotations import annotated
from hpu_patches.analysis.tracing.base import Tracing
from hpu_patches.analysis.tracing.definitions import class_around, defined_by, references
from hpu_patches.analysis.tracing.evaluation import Evaluator
from hpu_patches.analysis.tracing.patch_classes import patched_by
from hpu_patches.analysis.tracing.reflection import resolve_dotted
from hpu_patches.analysis.tracing.scopes import Opaque, Scope
from hpu_patches.analysis.tracing.values import (
    NOTHING,
    Instance,
    Named,
    Partial,
    Value,
    either,
    element_of,
    options,
    some_of,
)
from hpu_patches.analysis.vllm_ways import GPU_WORKER, USUAL_PARAMETERS, WORKER_EXTENSION

# With one of these annotations, a parameter is traced as if it had none.
_SAYS_NOTHING = ("Any", "ModuleType", "object")


class Placement(NamedTuple):
    """The class or module that a function ends up in, and its name there."""

    owner: Symbol
    name: str
    #: How many parameters come before the receiver: a wrapper's first is the original.
    skipped: int = 0
    is_guess: bool = False


def parameter(tracer: Tracing, node: ast.arg, frame: Frame) -> Value:
    function, this = frame.function, defined_by(tracer, frame)
    if function is None:
        return None
    positional = [*function.args.posonlyargs, *function.args.args]
    position = positional.index(node) if node in positional else None
    if position == 0 and (first := _first_parameter(tracer, this, frame)):
        return first
    is_bare = node.annotation is None or last_name(node.annotation) in _SAYS_NOTHING
    promised = None if is_bare else tracer.annotation(node.annotation, frame.parent or frame)
    if promised or this is None or not (is_bare or node.arg in ("self", "cls")):
        return promised
    places = placements(tracer, this, frame)
    if any(position is not None and position < place.skipped for place in places):
        return None
    return _by_place(tracer, this, places, node.arg, position) or _by_use(tracer, this, node, frame)


def _first_parameter(tracer: Tracing, this: Symbol | None, frame: Frame) -> Value:
    """The original that a `wrap` is given, or the item that a lambda is."""
    placed = tracer.index.implements(this) if this else None
    if placed and placed[0].action == "wrap":
        wrapped = tracer.index.resolve(placed[1])
        return Named(wrapped, is_original=True) if wrapped and wrapped.binding else None
    is_lambda = frame.function and frame.function.name == LAMBDA
    return _item_given(tracer, frame) if is_lambda else None


def _by_place(
    tracer: Tracing, this: Symbol, places: Sequence[Placement], name: str, position: int | None
) -> Value:
    if receivers := [r for place in places if (r := _receiver(this, place, position, name))]:
        return either(_mixed_in(tracer, receiver) for receiver in receivers)
    declared = (_as_declared(tracer, this, place, name, position) for place in places)
    return next(filter(None, declared), None)


def _by_use(tracer: Tracing, this: Symbol, node: ast.arg, frame: Frame) -> Value:
    if this.is_upstream:
        return None
    found = passed(tracer, this, node.arg) or _default_class(tracer, node, frame)
    if found := found or _passed_through_base(tracer, this, node.arg):
        return found
    usual = (
        tracer.index.resolve(USUAL_PARAMETERS[node.arg]) if node.arg in USUAL_PARAMETERS else None
    )
    return Instance(usual, is_guess=True) if usual and usual.kind == "class" else None


def _passed_through_base(tracer: Tracing, method: Symbol, name: str) -> Value:
    """What a call of the plugin's base method passes, if the object is of this method's class.

    That follows `patch.apply(import_module(patch.target))`, where each subclass has its `target`.
    """
    index, cls = tracer.index, method.owner
    signature = index.caller_signature(method)
    base = index.inherited(index.mro(cls)[1:], method.name) if cls else None
    if not (cls and signature and base and base.kind == "function") or base.is_upstream:
        return None
    values = []
    for site in references(tracer, base):
        call, receiver = site.parent, dotted(receiver_of(site.parent))
        argument = _argument_for(name, signature, call) if isinstance(call, ast.Call) else None
        if argument and receiver:
            scope = Scope(site.frame, {receiver: Opaque(Instance(cls, exact=True))})
            values.append(Evaluator(tracer).traced(argument, scope))
    found = either(values) if values else None
    return found if isinstance(found, Named) else None


def _argument_for(
    name: str, signature: Signature, call: ast.Call, first: int = 0
) -> ast.expr | None:
    given = takewhile(lambda argument: not isinstance(argument, ast.Starred), call.args[first:])
    by_position = dict(zip((p.name for p in signature.positional), given, strict=False))
    return by_position.get(name) or keyword(call, name)


@remembered(())
def placements(tracer: Tracing, function: Symbol, frame: Frame) -> tuple[Placement, ...]:
    """Where a function is defined as a method, or where an entry or an assignment puts it."""
    if placed := tracer.index.implements(function):
        entry, target = placed
        cut = max(target.rfind("."), target.rfind(":"))
        owner = tracer.index.resolve(target[:cut])
        return (Placement(owner, target[cut + 1 :], int(entry.action == "wrap")),) if owner else ()
    patched = (
        patched_by(tracer, frame.site.frame) if frame.site and not function.is_upstream else None
    )
    if patched and patched.target:
        return (Placement(patched.target.symbol, function.name, is_guess=patched.is_guess),)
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
    called = function.owner if function.name == "__init__" and function.owner else function
    if signature is None or called.name.startswith("__"):
        return None
    values = []
    for site in references(tracer, called):
        call = site.parent
        if isinstance(call, ast.Call) and (site.is_called or last_name(call) == "partial"):
            callees = options(tracer.value(site.node, site.frame))
            is_bound = called != function or any(getattr(c, "bound", False) for c in callees)
            taking = signature.bound() if is_bound else signature
            if argument := _argument_for(name, taking, call, int(not site.is_called)):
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
        items = receiver_of(call)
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
    return Instance(place.owner, is_guess=place.is_guess) if is_receiver else None


@remembered()
def _mixed_in(tracer: Tracing, receiver: Value) -> Value:
    """In a mixin of the plugin's, `self` is one of the classes that join it to one of vLLM's."""

    def extends_vllm(cls: Symbol) -> bool:
        return any(base.is_upstream for base in tracer.index.mro(cls))

    if not isinstance(receiver, Instance) or extends_vllm(receiver.symbol):
        return receiver
    worker = tracer.index.resolve(GPU_WORKER) if _extends_worker(tracer, receiver.symbol) else None
    if worker:
        return either([receiver, Instance(worker)])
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
        if not (ours and other and other != this and other.module and other.function):
            continue
        declared = _counterpart(other.function, ours, place, name, position)
        if declared and declared.arg == "self" != name:
            return Instance(owner)
        if declared and declared.annotation:
            return annotated(index, declared.annotation, other.module)
    return None


def _counterpart(
    theirs: Function, ours: Signature, place: Placement, name: str, position: int | None
) -> ast.arg | None:
    listed = [*theirs.args.posonlyargs, *theirs.args.args]
    if namesake := next((p for p in (*listed, *theirs.args.kwonlyargs) if p.arg == name), None):
        return namesake
    # A constructor's parameters are its own, but a method's may just go by other names.
    is_alike = len(ours.positional) - place.skipped == len(listed) and place.name != "__init__"
    if position is None or not is_alike:
        return None
    declared = listed[position - place.skipped]
    return None if ours.get(declared.arg) else declared


def _extends_worker(tracer: Tracing, cls: Symbol) -> bool:
    """Whether a class, or a subclass of it, is named as the extension of vLLM's worker."""
    paths = _worker_extensions(tracer)
    return bool(paths) and any(
        each.target.replace(":", ".") in paths for each in (cls, *tracer.index.subclasses(cls))
    )


@remembered(frozenset())
def _worker_extensions(tracer: Tracing) -> frozenset[str]:
    """The paths that stand beside the setting's name: as a keyword, a field, a key or a flag."""
    flag = "--" + WORKER_EXTENSION.replace("_", "-")
    uses = [(role, WORKER_EXTENSION) for role in ("passes", "sets", "spells")] + [("spells", flag)]
    sites = [site for role, word in uses for site in tracer.own_sites(role, word)]  # type: ignore[arg-type]
    texts = (
        literals.text(tracer, node, site.frame)
        for site in sites
        for node in ast.walk(site.statement)
        if isinstance(node, (ast.Attribute, ast.BinOp, ast.Constant, ast.JoinedStr, ast.Name))
    )
    named = (resolve_dotted(tracer.index, text)[1] for text in texts if text and "." in text)
    return frozenset(cls.target.replace(":", ".") for cls in named if cls and cls.kind == "class")
