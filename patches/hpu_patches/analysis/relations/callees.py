"""The definitions in vLLM that a call can reach, each with the call as it arrives there."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

from hpu_patches.analysis import Arguments, Mismatch, Signature, Symbol, graph
from hpu_patches.analysis.frames import Frame, Site
from hpu_patches.analysis.memo import remembered
from hpu_patches.analysis.relations import operators
from hpu_patches.analysis.relations.providers import own_objects_in
from hpu_patches.analysis.relations.stand_ins import StandIn, is_pluggable, replacements_of
from hpu_patches.analysis.scanner import frame_of
from hpu_patches.analysis.syntax import dotted, last_name, receiver_of
from hpu_patches.analysis.tracing.base import Tracing
from hpu_patches.analysis.tracing.guards import Chance, exposure
from hpu_patches.analysis.tracing.results import called_on
from hpu_patches.analysis.tracing.spreads import gathered_keys, written_keys
from hpu_patches.analysis.tracing.values import (
    Instance,
    Method,
    Named,
    Partial,
    Super,
    Value,
    class_of,
    foreign_path,
    is_guess,
    options,
)

# After one of these, a function no longer takes the arguments that its definition shows.
_RESHAPING = {"jit", "overload", "singledispatch", "singledispatchmethod", "validator"}
_BINDING = {"classmethod", "staticmethod"}
_TAKE_SOME_ARGUMENTS = {
    *("asyncio.to_thread", "dataclasses.replace", "functools.partial", "msgspec.structs.replace"),
}


@dataclass(frozen=True)
class Callee:
    """What a call reaches: a function, or a class whose constructor is generated."""

    symbol: Symbol
    signature: Signature
    arguments: Arguments
    is_bound: bool
    #: The positional arguments, as far as their places are known.
    values: tuple[ast.expr, ...] = ()
    #: The class that is built, or on which the method is looked up.
    receiver: Symbol | None = None
    #: False if the receiver may be a subclass, and `is_guess` if it may be anything else.
    is_exact: bool = True
    is_guess: bool = False

    @property
    def mismatch(self) -> Mismatch | None:
        return self.signature.check(self.arguments)

    @property
    def given(self) -> set[str]:
        """The parameters that the call is seen to fill."""
        by_position = self.signature.positional[: self.arguments.positional]
        return {*self.arguments.keywords, *(parameter.name for parameter in by_position)}


@remembered(())
def callees(tracer: Tracing, site: Site) -> tuple[Callee | None, ...]:
    """One for each thing that the called expression may be: None if that is not vLLM's."""
    call, frame = site.node, site.frame
    assert isinstance(call, ast.Call)
    value, given = _called(tracer, call, frame), call.args
    if (path := foreign_path(value)) in _TAKE_SOME_ARGUMENTS and given:
        value, given = tracer.value(given[0], frame), given[1:]
        value = class_of(value) if path.endswith("replace") else value
        arguments = Arguments(len(given), Arguments.of(call).keywords, True, True)
    elif path or value is None:
        return ()
    else:
        arguments = call_shape(tracer, call, frame)
    placed = tuple(takewhile(lambda argument: not isinstance(argument, ast.Starred), given))
    found = tuple(
        _callee(tracer, option, arguments, placed) or _behind_wrapper(tracer, option, arguments)
        for option in options(value)
    )
    return found if any(found) else ()


def only_callee(tracer: Tracing, site: Site) -> Callee | None:
    found = callees(tracer, site)
    return found[0] if len(found) == 1 else None


def call_shape(tracer: Tracing, call: ast.Call, frame: Frame) -> Arguments:
    """A call's arguments, with `*args` and `**kwargs` spelled out where they are literals."""
    shape = Arguments.of(call)
    if shape.more_positional:
        spread = [_literal(tracer, a.value, frame) for a in call.args if isinstance(a, ast.Starred)]
        if all(isinstance(item, (ast.Tuple, ast.List)) for item in spread):
            items = [element for item in spread for element in getattr(item, "elts", ())]
            count = sum(not isinstance(element, ast.Starred) for element in items)
            shape = replace(
                shape, positional=shape.positional + count, more_positional=count < len(items)
            )
    return _with_spread_keywords(tracer, call, frame, shape) if shape.more_keywords else shape


def _with_spread_keywords(
    tracer: Tracing, call: ast.Call, frame: Frame, shape: Arguments
) -> Arguments:
    spreads = [item.value for item in call.keywords if item.arg is None]
    for spread in spreads:
        names = written_keys(_literal(tracer, spread, frame))
        is_open = names is None or None in names or len(spreads) > 1
        known = gathered_keys(tracer, spread, frame) if names is None else filter(None, names)
        keywords = tuple(dict.fromkeys((*shape.keywords, *known)))
        shape = replace(shape, keywords=keywords, more_keywords=is_open)
    return shape


def implementations(tracer: Tracing, callee: Callee, site: Site) -> list[Callee | None]:
    """Where the same call goes in the receiver's subclasses that have a definition of their own.

    It is None for one that may take anything.
    """
    index, call, symbol = tracer.index, site.node, callee.symbol
    assert isinstance(call, ast.Call)
    if callee.is_exact or callee.receiver is None:
        return []
    is_built = symbol.kind == "class" or symbol.name == "__init__"
    arguments = callee.arguments if symbol.kind == "class" else call_shape(tracer, call, site.frame)
    found: dict[Symbol, Callee | None] = {}
    for cls in index.subclasses(callee.receiver):
        own = cls if is_built else index.own_member(cls, symbol.name)
        if own is None or own.is_abstract or own.kind not in ("class", "function"):
            continue
        value = Named(cls) if is_built else Method(own, Instance(cls), callee.is_bound)
        other = _callee(tracer, value, arguments, callee.values, anywhere=True)
        if other is None or other.symbol != symbol:
            found.setdefault(other.symbol if other else own, other)
    return list(found.values())


def reaches_plugin(tracer: Tracing, callee: Callee, site: Site) -> bool:
    """Whether the call goes to something that the plugin has put there, and fits that."""
    assert isinstance(site.node, ast.Call)
    spelled = tracer.value(site.node.func, site.frame)
    if getattr(spelled, "is_saved", False):
        return False
    built = (
        spelled.symbol if isinstance(spelled, Named) and spelled.symbol.kind == "class" else None
    )
    names = dict.fromkeys([callee.symbol.name, (built or callee.symbol).name])
    stand_ins = (stand_in for name in names for stand_in in replacements_of(tracer, name))
    if any(_takes_instead(tracer, stand_in, callee, built, site) for stand_in in stand_ins):
        return True
    if built is None:
        return _fits_own_class(tracer, callee, site)
    heirs = tracer.index.subclasses(built) if is_pluggable(tracer, built) else []
    own = (Named(cls) for cls in heirs if not cls.is_upstream)
    others = (_callee(tracer, cls, callee.arguments, (), anywhere=True) for cls in own)
    return any(other is None or not other.mismatch for other in others)


def _takes_instead(
    tracer: Tracing, stand_in: StandIn, callee: Callee, built: Symbol | None, site: Site
) -> bool:
    is_fresh = receiver_of(site.node) is not None
    if stand_in.owner.kind == "class":
        is_there = bool(callee.receiver and stand_in.owner in tracer.index.mro(callee.receiver))
        is_fresh |= built is not None
    else:  # The patching module's own name for it is the original, saved or imported.
        is_there = stand_in.theirs in (callee.symbol, built or callee.symbol)
        is_fresh |= stand_in.site.frame.module is not site.frame.module
    is_inside = frame_of(stand_in.ours) in site.frame.chain
    return (
        is_there and is_fresh and not is_inside and not stand_in.refusal(tracer, callee.arguments)
    )


def _called(tracer: Tracing, call: ast.Call, frame: Frame) -> Value:
    """What is called. A `Super` stands for its `__init__`."""
    if isinstance(call.func, ast.Attribute) and call.func.attr == "__init__":
        owner = tracer.value(call.func.value, frame)
        if isinstance(owner, Super):
            return owner
    value = tracer.value(call.func, frame)
    if name := operators.operator_name(value):
        operator = operators.registered(tracer, name)
        return Named(operator.function) if operator and operator.function else None
    return value


def _behind_wrapper(tracer: Tracing, value: Value, arguments: Arguments) -> Callee | None:
    """Where the keywords go that a function of the plugin's only hands on, as `**kwargs`."""
    wrapper = _definition(tracer, value)[0] if arguments.keywords else None
    if wrapper is None or wrapper.is_upstream or tracer.index.patches(wrapper):
        return None
    site, signature = _handing_on(tracer, wrapper), tracer.index.signature(wrapper)
    extra = tuple(name for name in arguments.keywords if signature and name not in signature.names)
    if site is None or not extra or exposure(tracer, site.guards, "TypeError") != Chance.SURELY:
        return None
    assert isinstance(site.node, ast.Call)
    onward = Arguments(0, extra, more_positional=True, more_keywords=True)
    return _callee(tracer, _called(tracer, site.node, site.frame), onward, ())


@remembered()
def _handing_on(tracer: Tracing, wrapper: Symbol) -> Site | None:
    """The call that is the only use of a function's `**kwargs`."""
    function = wrapper.function
    rest = function.args.kwarg if function and set(wrapper.decorators) <= _BINDING else None
    uses = list(_uses(function, rest.arg)) if function and rest else []
    for site in graph.calls_in(wrapper) if len(uses) == 1 else ():
        if any(item.arg is None and item.value is uses[0] for item in site.node.keywords):  # type: ignore[attr-defined]
            return site
    return None


def _fits_own_class(tracer: Tracing, callee: Callee, site: Site) -> bool:
    """Whether the receiver may be of a class of the plugin's, which takes the call."""
    cls, receiver = callee.receiver, receiver_of(site.node)
    if not (cls and cls.is_upstream and callee.is_bound) or last_name(receiver) == "super":
        return False
    own = [*own_objects_in(tracer, receiver, site.frame), *_built_in_place_of(tracer, cls)]
    methods = ((heir, tracer.index.member(heir, callee.symbol.name)) for heir in own)
    others = (
        _callee(tracer, Method(method, Instance(heir), True), callee.arguments, (), anywhere=True)
        for heir, method in methods
        if method and method.kind == "function" and not method.is_upstream
    )
    return any(other and not other.mismatch for other in others)


def _built_in_place_of(tracer: Tracing, cls: Symbol) -> Iterator[Symbol]:
    yield from (swap.ours for swap in replacements_of(tracer, cls.name) if swap.theirs == cls)
    if is_pluggable(tracer, cls):
        yield from (heir for heir in tracer.index.children(cls) if not heir.is_upstream)


def _callee(
    tracer: Tracing,
    value: Value,
    arguments: Arguments,
    values: tuple[ast.expr, ...],
    anywhere: bool = False,
) -> Callee | None:
    """With `anywhere`, the definition may be the plugin's own."""
    if isinstance(value, Partial):
        return _callee(tracer, value.function, _joined(value.given, arguments), ())
    if isinstance(value, Instance):
        value = called_on(tracer, value)
    symbol, is_bound = _definition(tracer, value)
    if symbol is None:
        return None
    built = value.symbol if isinstance(value, Named) and value.symbol.kind == "class" else None
    symbol, arrived = _arrival(tracer, built, symbol, is_bound, arguments)
    signature = _own_signature(tracer, symbol, anywhere) if arrived else None
    if arrived is None or signature is None:
        return None
    holder = value if built else getattr(value, "receiver", None)
    return Callee(
        symbol,
        signature.bound() if is_bound else signature,
        arrived,
        is_bound and symbol.kind == "function",
        values,
        getattr(holder, "symbol", None),
        isinstance(value, Super)
        or getattr(value, "is_saved", False)
        or getattr(holder, "exact", True),
        is_guess(value),
    )


def _joined(first: Arguments, second: Arguments) -> Arguments:
    return Arguments(
        first.positional + second.positional,
        tuple(dict.fromkeys(first.keywords + second.keywords)),
        first.more_positional or second.more_positional,
        first.more_keywords or second.more_keywords,
    )


def _arrival(
    tracer: Tracing, built: Symbol | None, symbol: Symbol, is_bound: bool, arguments: Arguments
) -> tuple[Symbol, Arguments | None]:
    """Where a call ends up and in what shape, past `adapt` entries and methods that forward it."""
    index, passed = tracer.index, {symbol}
    arrived = index.adapted(built if built and index.patches(built) else symbol, arguments)
    while is_bound and arrived and (onward := _forwarded(tracer, symbol)) and onward not in passed:
        own = getattr(index.signature(symbol), "names", ())
        kept = tuple(name for name in arrived.keywords if name not in own)
        symbol, arrived = onward, index.adapted(onward, replace(arrived, keywords=kept))
        passed.add(symbol)
    return symbol, arrived


def _own_signature(tracer: Tracing, symbol: Symbol, anywhere: bool) -> Signature | None:
    # A dataclass of the plugin's own takes the fields of its bases in vLLM too.
    shapers = tracer.index.mro(symbol) if symbol.kind == "class" else [symbol]
    is_reshaped = symbol.is_property or not _RESHAPING.isdisjoint(symbol.decorators)
    is_wanted = anywhere or any(each.is_upstream for each in shapers)
    return tracer.index.signature(symbol) if is_wanted and not is_reshaped else None


def _definition(tracer: Tracing, value: Value) -> tuple[Symbol | None, bool]:
    """The function or record class that takes a call, and whether its first parameter is given.

    A `Super` stands for its `__init__`.
    """
    lineage = list(value.lineage) if isinstance(value, Super) else None
    if isinstance(value, Named) and value.symbol.kind == "class":
        if "support_torch_compile" in value.symbol.decorators:
            return None, False
        lineage = tracer.index.mro(value.symbol)
    if lineage:
        constructor = tracer.index.constructor(lineage)
        return constructor, bool(constructor and constructor.kind == "function")
    if isinstance(value, (Named, Method)) and value.symbol.kind == "function":
        return value.symbol, isinstance(value, Method) and value.bound
    return None, False


@remembered()
def _forwarded(tracer: Tracing, method: Symbol) -> Symbol | None:
    """The method to which this one sends its `*args, **kwargs` untouched."""
    signature = tracer.index.signature(method)
    if signature is None or len(signature.positional) != 1:
        return None
    rest = [p.name for p in signature.parameters if p.kind in ("*", "**")]
    if len(rest) != 2 or not method.function or len(list(_uses(method.function, *rest))) != 2:
        return None
    for site in graph.calls_in(method):
        call: Any = site.node
        passed = [dotted(getattr(part, "value", None)) for part in (*call.args, *call.keywords)]
        if last_name(call) == method.name and passed == rest:
            target, is_bound = _definition(tracer, _called(tracer, call, site.frame))
            return target if is_bound else None
    return None


def _literal(tracer: Tracing, node: ast.expr, frame: Frame) -> ast.AST | None:
    """The literal that a local stands for, if it is assigned once and used only here."""
    if not isinstance(node, ast.Name):
        return node
    home, assignments = tracer.reaching(node, frame)
    if home is None or home.node is None or len(home.locals[node.id]) != 1:
        return None
    if assignments[0].origin != "value" or assignments[0].path:
        return None
    return assignments[0].node if len(list(_uses(home.node, node.id))) == 2 else None


def _uses(tree: ast.AST, *names: str) -> Iterator[ast.Name]:
    return (node for node in ast.walk(tree) if isinstance(node, ast.Name) and node.id in names)
