"""The definitions in vLLM that a call can reach, each with the call as it arrives there."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass, replace

from hpu_patches.analysis import Arguments, Mismatch, Signature, Symbol
from hpu_patches.analysis.frames import Frame, Site
from hpu_patches.analysis.memo import remembered
from hpu_patches.analysis.relations import operators
from hpu_patches.analysis.relations.stand_ins import is_pluggable, replacements_of
from hpu_patches.analysis.scanner import frame_of
from hpu_patches.analysis.syntax import dotted, last_name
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
    value = _called(tracer, call, frame)
    if name := operators.operator_name(value):
        operator = operators.registered(tracer, name)
        value = Named(operator.function) if operator and operator.function else None
    if value is None:
        return ()
    given, arguments = call.args, None
    if (path := foreign_path(value)) in _TAKE_SOME_ARGUMENTS and given:
        value, given = tracer.value(given[0], frame), given[1:]
        value = class_of(value) if path.endswith("replace") else value
        arguments = Arguments(len(given), Arguments.of(call).keywords, True, True)
    elif path:
        return ()
    arguments = arguments or call_shape(tracer, call, frame)
    known = next((at for at, a in enumerate(given) if isinstance(a, ast.Starred)), len(given))
    found = tuple(
        _callee(tracer, option, arguments, tuple(given[:known]))
        or _behind_wrapper(tracer, option, arguments)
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
            more = any(isinstance(element, ast.Starred) for element in items)
            count = sum(not isinstance(element, ast.Starred) for element in items)
            shape = replace(shape, positional=shape.positional + count, more_positional=more)
    for keyword in call.keywords:
        table = _literal(tracer, keyword.value, frame) if keyword.arg is None else None
        if (names := written_keys(table)) is None:
            some = gathered_keys(tracer, keyword.value, frame) if keyword.arg is None else ()
            shape = replace(shape, keywords=tuple(dict.fromkeys((*shape.keywords, *some))))
            continue
        more = None in names or sum(item.arg is None for item in call.keywords) > 1
        shape = replace(shape, keywords=(*shape.keywords, *filter(None, names)), more_keywords=more)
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
    call = site.node
    assert isinstance(call, ast.Call)
    spelled = tracer.value(call.func, site.frame)
    built = (
        spelled.symbol if isinstance(spelled, Named) and spelled.symbol.kind == "class" else None
    )
    lineage = tracer.index.mro(callee.receiver) if callee.receiver else []
    for name in dict.fromkeys([callee.symbol.name, *([built.name] if built else [])]):
        for stand_in in replacements_of(tracer, name):
            is_there = stand_in.theirs in (callee.symbol, built or callee.symbol)
            if stand_in.owner.kind == "class":
                is_there = stand_in.owner in lineage
                is_fresh = bool(built) or isinstance(call.func, ast.Attribute)
            else:  # The patching module's own name for it is the original, saved or imported.
                is_elsewhere = stand_in.site.frame.module is not site.frame.module
                is_fresh = is_elsewhere or isinstance(call.func, ast.Attribute)
            is_inside = frame_of(stand_in.ours) in site.frame.chain
            takes = not stand_in.refusal(tracer, callee.arguments)
            if is_there and is_fresh and takes and not is_inside:
                return True
    if built is None:
        return _fits_swapped_class(tracer, callee, site)
    if not is_pluggable(tracer, built):
        return False
    own = (cls for cls in tracer.index.subclasses(built) if not cls.is_upstream)
    others = (_callee(tracer, Named(cls), callee.arguments, (), anywhere=True) for cls in own)
    return any(other is None or not other.mismatch for other in others)


def _called(tracer: Tracing, call: ast.Call, frame: Frame) -> Value:
    """What is called. A `Super` stands for its `__init__`."""
    if isinstance(call.func, ast.Attribute) and call.func.attr == "__init__":
        owner = tracer.value(call.func.value, frame)
        if isinstance(owner, Super):
            return owner
    return tracer.value(call.func, frame)


def _behind_wrapper(tracer: Tracing, value: Value, arguments: Arguments) -> Callee | None:
    """Where the keywords go that a function of the plugin's only hands on, as `**kwargs`."""
    wrapper = _definition(tracer, value)[0] if arguments.keywords else None
    if wrapper is None or wrapper.is_upstream or tracer.index.patches(wrapper):
        return None
    function, signature = wrapper.function, tracer.index.signature(wrapper)
    rest = function.args.kwarg if function else None
    if not (function and rest and signature) or not set(wrapper.decorators) <= _BINDING:
        return None
    extra = tuple(name for name in arguments.keywords if name not in signature.names)
    frame, uses = frame_of(wrapper), list(_uses(function, rest.arg)) if extra else []
    for site in frame.sites if frame and len(uses) == 1 else ():
        spread = [k.value for k in getattr(site.node, "keywords", ()) if k.arg is None]
        if isinstance(site.node, ast.Call) and uses[0] in spread:
            if exposure(tracer, site.guards, "TypeError") != Chance.SURELY:
                return None
            onward = Arguments(0, extra, more_positional=True, more_keywords=True)
            return _callee(tracer, _called(tracer, site.node, site.frame), onward, ())
    return None


def _fits_swapped_class(tracer: Tracing, callee: Callee, site: Site) -> bool:
    """Whether the receiver may be of a class that the plugin has vLLM build, which takes it."""
    cls, receiver = callee.receiver, getattr(getattr(site.node, "func", None), "value", None)
    if not (cls and cls.is_upstream and callee.is_bound) or last_name(receiver) == "super":
        return False
    swapped = [s.ours for s in replacements_of(tracer, cls.name) if s.theirs == cls]
    if is_pluggable(tracer, cls):
        swapped += [heir for heir in tracer.index.children(cls) if not heir.is_upstream]
    methods = ((heir, tracer.index.member(heir, callee.symbol.name)) for heir in swapped)
    others = (
        _callee(tracer, Method(method, Instance(heir), True), callee.arguments, (), anywhere=True)
        for heir, method in methods
        if method and method.kind == "function" and not method.is_upstream
    )
    return any(other and not other.mismatch for other in others)


def _callee(
    tracer: Tracing,
    value: Value,
    arguments: Arguments,
    values: tuple[ast.expr, ...],
    anywhere: bool = False,
) -> Callee | None:
    """With `anywhere`, the definition may be the plugin's own."""
    index = tracer.index
    if isinstance(value, Partial):
        given = value.given
        joined = Arguments(
            given.positional + arguments.positional,
            tuple(dict.fromkeys(given.keywords + arguments.keywords)),
            given.more_positional or arguments.more_positional,
            given.more_keywords or arguments.more_keywords,
        )
        return _callee(tracer, value.function, joined, ())
    if isinstance(value, Instance):
        value = called_on(tracer, value)
    symbol, is_bound = _definition(tracer, value)
    if symbol is None:
        return None
    is_class = isinstance(value, Named) and value.symbol.kind == "class"
    spelled = value.symbol if isinstance(value, Named) and is_class else symbol
    arrived = index.adapted(spelled if index.patches(spelled) else symbol, arguments)
    passed = {symbol}
    while is_bound and arrived and (onward := _forwarded(tracer, symbol)) and onward not in passed:
        own = getattr(index.signature(symbol), "names", ())
        kept = tuple(name for name in arrived.keywords if name not in own)
        symbol, arrived = onward, index.adapted(onward, replace(arrived, keywords=kept))
        passed.add(symbol)
    # A dataclass of the plugin's own takes the fields of its bases in vLLM too.
    shapers = index.mro(symbol) if symbol.kind == "class" else [symbol]
    if arrived is None or not (anywhere or any(each.is_upstream for each in shapers)):
        return None
    signature = index.signature(symbol)
    if signature is None or symbol.is_property or _RESHAPING.intersection(symbol.decorators):
        return None
    holder = value if is_class else getattr(value, "receiver", None)
    return Callee(
        symbol,
        signature.bound() if is_bound else signature,
        arrived,
        is_bound and symbol.kind == "function",
        values,
        getattr(holder, "symbol", None),
        isinstance(value, Super) or getattr(holder, "exact", True),
        is_guess(value),
    )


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
    rest = [p.name for p in signature.parameters if p.kind in ("*", "**")] if signature else []
    frame = (
        frame_of(method) if signature and len(rest) == 2 == len(signature.positional) + 1 else None
    )
    if frame is None or frame.node is None or len(list(_uses(frame.node, *rest))) != len(rest):
        return None
    for call in (site.node for site in frame.sites if isinstance(site.node, ast.Call)):
        passed = [dotted(getattr(part, "value", None)) for part in (*call.args, *call.keywords)]
        if last_name(call) == method.name and passed == rest:
            receiver = tracer.value(getattr(call.func, "value", call), frame)
            is_init = method.name == "__init__" and isinstance(receiver, Super)
            target, is_bound = _definition(
                tracer, receiver if is_init else tracer.value(call.func, frame)
            )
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
