"""The plugin's calls into vLLM, against the signatures that they reach."""

import ast
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from hpu_patches.analysis import Arguments, Mismatch, Signature, Symbol
from hpu_patches.analysis.syntax import dotted, last_name, string
from hpu_patches.analysis.tracing.frames import Frame, Site
from hpu_patches.analysis.tracing.results import called_on
from hpu_patches.analysis.tracing.tracer import Tracer
from hpu_patches.analysis.tracing.values import Instance, Method, Named, Super, foreign_path
from hpu_patches.rules.code.analysis import Analysis, is_upstream, listed
from hpu_patches.rules.evidence import UnfitCall
from hpu_patches.rules.findings import Finding, Note

# After one of these, a function no longer takes the arguments that its definition shows.
_RESHAPING = {"jit", "overload", "singledispatch", "singledispatchmethod", "validator"}


class Callee(NamedTuple):
    """What a call reaches: a function, or a class whose constructor is generated."""

    symbol: Symbol
    signature: Signature
    arguments: Arguments
    #: The positional arguments, as far as their places are known.
    values: list[ast.expr]
    is_bound: bool


def callee_of(tracer: Tracer, call: ast.Call, frame: Frame) -> Callee | None:
    """The definition in vLLM that takes this call, with the call as it arrives there."""
    if (key := (Callee, call)) not in tracer.memo:
        tracer.memo[key] = _callee(tracer, call, frame)
    return tracer.memo[key]


def _callee(tracer: Tracer, call: ast.Call, frame: Frame) -> Callee | None:
    value = tracer.value(call.func, frame)
    if value is None and last_name(call) != "__init__":
        return None
    values, arguments = call.args, call_shape(tracer, call, frame)
    if (path := foreign_path(value)) in ("functools.partial", "dataclasses.replace") and values:
        value, values = tracer.value(values[0], frame), values[1:]
        if isinstance(value, Instance) and path == "dataclasses.replace":
            value = Named(value.symbol)
        arguments = replace(
            arguments, positional=len(values), more_positional=True, more_keywords=True
        )
    if isinstance(value, Instance):
        value = called_on(tracer, value)
    symbol, is_bound = _definition(tracer, call, frame, value)
    while is_bound and symbol and (forwarded := _forwarded(tracer, symbol, arguments)):
        symbol, arguments = forwarded
    if symbol is None or symbol.is_property or not _is_shaped_upstream(tracer, symbol):
        return None
    signature = tracer.index.signature(symbol)
    spelled = value.symbol if isinstance(value, Named) and value.symbol.kind == "class" else symbol
    arrived = tracer.index.adapted(spelled if tracer.index.patches(spelled) else symbol, arguments)
    if signature is None or arrived is None or _RESHAPING.intersection(symbol.decorators):
        return None
    starred = [at for at, item in enumerate(values) if isinstance(item, ast.Starred)]
    known = values[: starred[0]] if starred else values
    return Callee(symbol, signature.bound() if is_bound else signature, arrived, known, is_bound)


def call_shape(tracer: Tracer, call: ast.Call, frame: Frame) -> Arguments:
    """A call's arguments, with `*args` and `**kwargs` spelled out where they are literals."""
    shape = Arguments.of(call)
    if shape.more_positional:
        spread = [_literal(tracer, a.value, frame) for a in call.args if isinstance(a, ast.Starred)]
        if all(isinstance(item, ast.Tuple) for item in spread):
            items = [element for item in spread for element in getattr(item, "elts", ())]
            more = any(isinstance(element, ast.Starred) for element in items)
            count = sum(not isinstance(element, ast.Starred) for element in items)
            shape = replace(shape, positional=shape.positional + count, more_positional=more)
    for keyword in call.keywords:
        table = _literal(tracer, keyword.value, frame) if keyword.arg is None else None
        if isinstance(table, ast.Dict):
            names = [string(key) for key in table.keys]
        elif isinstance(table, ast.Call) and dotted(table.func) == "dict" and not table.args:
            names = [item.arg for item in table.keywords]
        else:
            continue
        more = None in names or sum(item.arg is None for item in call.keywords) > 1
        shape = replace(shape, keywords=(*shape.keywords, *filter(None, names)), more_keywords=more)
    return shape


def unfit_calls(analysis: Analysis) -> Iterator[Finding]:
    replaced = {stand_in.theirs for stand_in in analysis.stand_ins if not stand_in.is_override}
    for site in analysis.sites(ast.Call):
        call = site.node
        assert isinstance(call, ast.Call)
        new = callee_of(analysis.now, call, site.frame)
        if new is None or (new.symbol in replaced and _reaches_replacement(analysis, site, new)):
            continue
        mismatch = analysis.new_fault(site, partial(_mismatch, site), "TypeError")
        if not mismatch and not (analysis.before and new.values):
            continue
        old = callee_of(analysis.before, call, site.frame) if analysis.before else None
        is_new = old is not None and not old.signature.check(old.arguments)
        shifted = _shifted(old, new) if old and is_new and analysis.runs_on_both(site) else None
        if mismatch and not is_new and _may_be_overridden(analysis.now, site, new):
            continue
        if mismatch or (shifted and analysis.now.guards.exposure(site, "TypeError") != "guarded"):
            yield analysis.at(site, _describe(analysis, old, new, mismatch, shifted), "TypeError")


def explain(mismatch: Mismatch, signature: Signature) -> str:
    """What a function objects to, as in "it needs `a`, and does not take `b`"."""
    taken = len(signature.positional)
    parts = [
        f"needs {listed(mismatch.missing)}" if mismatch.missing else "",
        f"does not take {listed(mismatch.unexpected)}" if mismatch.unexpected else "",
        f"gets {listed(mismatch.repeated)} twice" if mismatch.repeated else "",
        f"takes {taken} positional argument{'s' * (taken != 1)}, not {taken + mismatch.surplus}"
        if mismatch.surplus
        else "",
    ]
    return ", and ".join(filter(None, parts))


def _definition(
    tracer: Tracer, call: ast.Call, frame: Frame, value: object
) -> tuple[Symbol | None, bool]:
    index, lineage = tracer.index, None
    if isinstance(call.func, ast.Attribute) and call.func.attr == "__init__":
        owner = tracer.value(call.func.value, frame)
        lineage = list(owner.lineage) if isinstance(owner, Super) else None
    elif isinstance(value, Named) and value.symbol.kind == "class":
        lineage = index.mro(value.symbol)
        if "support_torch_compile" in value.symbol.decorators:
            return None, False
    if lineage:
        constructor = index.constructor(lineage)
        return constructor, bool(constructor and constructor.kind == "function")
    if isinstance(value, (Named, Method)) and value.symbol.kind == "function":
        return value.symbol, isinstance(value, Method) and value.bound
    return None, False


def _forwarded(tracer: Tracer, ours: Symbol, call: Arguments) -> tuple[Symbol, Arguments] | None:
    """Where a method of the plugin's sends `*args, **kwargs` untouched, and the call there."""
    function = ours.function if ours.package != "vllm" else None
    spec, frame = function and function.args, function and tracer.scans.function(ours)
    if not (function and frame and spec and spec.vararg and spec.kwarg and len(spec.args) == 1):
        return None
    rest = {spec.vararg.arg, spec.kwarg.arg}
    if sum(getattr(node, "id", None) in rest for node in ast.walk(function)) != len(rest):
        return None
    for site in frame.sites:
        node = site.node
        if isinstance(node, ast.Call) and last_name(node) == ours.name:
            passed = [ast.unparse(part).lstrip("*") for part in (*node.args, *node.keywords)]
            target, is_bound = _definition(tracer, node, frame, tracer.value(node.func, frame))
            if set(passed) == rest and target and is_bound and target != ours:
                own = {parameter.arg for parameter in spec.kwonlyargs}
                keywords = tuple(name for name in call.keywords if name not in own)
                return target, replace(call, keywords=keywords)
    return None


def _is_shaped_upstream(tracer: Tracer, symbol: Symbol) -> bool:
    # A dataclass of the plugin's own takes the fields of its bases in vLLM too.
    return any(map(is_upstream, tracer.index.mro(symbol) if symbol.kind == "class" else [symbol]))


def _literal(tracer: Tracer, node: ast.expr, frame: Frame) -> ast.AST | None:
    """The literal that a local stands for, if it is assigned once and used only here."""
    if not isinstance(node, ast.Name):
        return node
    home, assignments = tracer.reaching(node, frame)
    if home is None or home.node is None or len(home.locals[node.id]) != 1:
        return None
    if assignments[0].origin != "value" or assignments[0].path:
        return None
    uses = sum(isinstance(n, ast.Name) and n.id == node.id for n in ast.walk(home.node))
    return assignments[0].node if uses == 2 else None


def _mismatch(site: Site, tracer: Tracer) -> Mismatch | None:
    assert isinstance(site.node, ast.Call)
    callee = callee_of(tracer, site.node, site.frame)
    return callee.signature.check(callee.arguments) if callee else None


def _reaches_replacement(analysis: Analysis, site: Site, callee: Callee) -> bool:
    """Whether a call goes to what the plugin has assigned over the function, and fits that."""
    for stand_in in analysis.stand_ins:
        # Within the patching module, a call is to the original that was saved.
        if stand_in.theirs == callee.symbol and stand_in.ours.module is not site.frame.module:
            signature = stand_in.our_signature(analysis.now)
            if not stand_in.is_override and signature and not signature.check(callee.arguments):
                return True
    return False


def _may_be_overridden(tracer: Tracer, site: Site, callee: Callee) -> bool:
    """Whether the receiver may be of a subclass whose own definition takes the call."""
    value = tracer.value(site.node.func, site.frame)  # type: ignore[attr-defined]
    receiver = value.receiver if isinstance(value, Method) else value
    if not isinstance(receiver, (Named, Instance)) or receiver.exact:
        return False
    if last_name(getattr(site.node.func, "value", None)) == "super":  # type: ignore[attr-defined]
        return False
    for subclass in tracer.index.subclasses(receiver.symbol):
        other = subclass if callee.symbol.kind == "class" else None
        other = other or tracer.index.own_member(subclass, callee.symbol.name)
        signature = tracer.index.signature(other) if other else None
        if signature and not all(s.check(callee.arguments) for s in (signature, signature.bound())):
            return True
    return False


def _shifted(old: Callee, new: Callee) -> tuple[str, str] | None:
    """The first positional argument that now lands in another parameter: its old and new one."""
    pairs = zip(new.values, old.signature.positional, new.signature.positional, strict=False)
    for value, was, now in pairs:
        moved = was.name in new.signature.names or now.name in old.signature.names
        if was.name != now.name and moved and last_name(value) != now.name:
            return was.name, now.name
    return None


def _describe(
    analysis: Analysis,
    old: Callee | None,
    new: Callee,
    mismatch: Mismatch | None,
    shifted: tuple[str, str] | None,
) -> Finding:
    symbol, name = new.symbol, new.symbol.qualname.removesuffix(".__init__")
    problems = [explain(mismatch, new.signature)] if mismatch else []
    if shifted:
        problems.append(f"takes `{shifted[1]}` where the plugin passes `{shifted[0]}`")
    message = f"In {analysis.release}, {name} {', and '.join(problems)}."
    notes = [Note.at("upstream", symbol, f"{symbol.name}{new.signature}")]
    if old and old.signature != new.signature and symbol.module:
        notes.insert(0, Note.at("before", old.symbol, f"{old.symbol.name}{old.signature}"))
        lost = [
            p.name
            for p in old.signature.positional[: new.arguments.positional]
            if not new.signature.get(p.name)
        ]
        if lost and mismatch and mismatch.surplus:
            message += f" It has lost {listed(lost)}."
    earlier = old.symbol.target if old else None
    call = UnfitCall(symbol.target, earlier, new.arguments, new.is_bound, bool(shifted))
    return Finding(
        "error",
        "call-mismatch",
        message,
        symbol=symbol.target,
        notes=tuple(notes),
        evidence=(call,),
    )
