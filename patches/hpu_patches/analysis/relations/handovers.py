"""The classes that the plugin hands to vLLM, and what vLLM takes each of them for.

Nothing forces such a class to derive from the one that it stands for. One that does not is a
*look-alike*: it inherits no new method, and no signature is compared with a base's.
"""

import ast
import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from hpu_patches.analysis import Module, Parameter, Symbol
from hpu_patches.analysis.foreign import foreign_members
from hpu_patches.analysis.frames import Frame, Site
from hpu_patches.analysis.memo import remembered
from hpu_patches.analysis.scanner import frame_of
from hpu_patches.analysis.syntax import arguments_of, last_name, parse_expression
from hpu_patches.analysis.tracing import literals, members
from hpu_patches.analysis.tracing.annotations import annotated
from hpu_patches.analysis.tracing.assignments import Assignment, candidates_beside, made_at
from hpu_patches.analysis.tracing.base import Tracing
from hpu_patches.analysis.tracing.definitions import classes_defining, function_around, references
from hpu_patches.analysis.tracing.evaluation import Evaluator
from hpu_patches.analysis.tracing.reflection import resolve_dotted
from hpu_patches.analysis.tracing.scopes import Scope
from hpu_patches.analysis.tracing.values import Instance, Method, Named, Value, holder_of, options
from hpu_patches.analysis.vllm_ways import (
    MODEL_REGISTRY,
    MODELS,
    NAMED_CLASSES,
    PLATFORM_CLASS,
    PLUGGABLE,
    REGISTRAR_PREFIXES,
    REGISTRIES,
)

#: The class that vLLM expects, if it is known, and whether it is given a class and not an object.
_Expected = tuple[Symbol | None, bool]


class LookAlike(NamedTuple):
    ours: Symbol
    theirs: Symbol
    #: Whether vLLM is given the class, and so calls its constructor.
    is_built_by_vllm: bool
    #: The class in whose field the plugin puts the object, if that is how vLLM gets it.
    holder: Symbol | None = None


class Registration(NamedTuple):
    """A class that is given to a registry, and the one that it stands for. None is not known."""

    cls: Symbol | None
    expected: Symbol | None = None


@remembered(())
def look_alikes_of(tracer: Tracing, cls: Symbol) -> tuple[LookAlike, ...]:
    """What vLLM takes one of the plugin's classes for, apart from its own bases."""
    lineage = tracer.index.mro(cls)
    if any(_may_derive_from_vllm(base) for base in lineage):
        return ()
    found = [*_in_replaced_module(tracer, cls)]
    for site in (*references(tracer, cls), *_spellings(tracer, cls)):
        found += _handed_at(tracer, cls, site)
    # An object in place of a layer is called through torch, whatever its class.
    return tuple(dict.fromkeys(each for each in found if each.theirs.name not in PLUGGABLE))


def registrations(tracer: Tracing, site: Site) -> tuple[Registration, ...]:
    """What a call of one of vLLM's `register...` functions registers, if that is a class."""
    call = site.node
    if not isinstance(call, ast.Call) or not last_name(call.func).startswith(REGISTRAR_PREFIXES):
        return ()
    return _registrations(tracer, site, call)


@remembered(())
def _registrations(tracer: Tracing, site: Site, call: ast.Call) -> tuple[Registration, ...]:
    callee = tracer.value(call.func, site.frame)
    if not isinstance(callee, (Named, Method)) or not callee.symbol.is_upstream:
        return ()
    takes_class = any("type[" in (p.annotation or "") for p in _parameters(tracer, callee.symbol))
    is_decorator = call in getattr(site.statement, "decorator_list", ()) or site.is_called
    if is_decorator or not (takes_class or callee.symbol.name in REGISTRIES):
        return ()
    return tuple(
        _registration(tracer, callee.symbol, call, s) for s in literals.rounds(tracer, site)
    )


def is_registered(tracer: Tracing, cls: Symbol) -> bool:
    """Whether a decorator may hand a definition over: one of vLLM's registrars, or the plugin's."""
    frame = frame_of(cls) if cls.decorators else None
    if frame is None or frame.site is None:
        return False
    if any(name.startswith(REGISTRAR_PREFIXES) for name in cls.decorators):
        return True
    return bool(made_at(tracer, frame.site))


def own_platforms(tracer: Tracing) -> list[Symbol]:
    """The plugin's subclasses of vLLM's `Platform`."""
    named = ("device_type", "_enum", "check_and_update_config")
    classes = (cls for name in named for cls in classes_defining(tracer, name))
    targets = {cls: [base.target for base in tracer.index.mro(cls)] for cls in classes}
    return [cls for cls, bases in targets.items() if PLATFORM_CLASS in bases]


@remembered(())
def replaced_modules(tracer: Tracing, module: Module) -> tuple[tuple[Assignment, Symbol], ...]:
    """Each module of vLLM's that one of the plugin's stands in for, with the assignment."""
    stores = (site for site in tracer.own_sites("reads", "modules") if _is_module_store(site))
    assigned = (m for s in stores for other in candidates_beside(s) for m in made_at(tracer, other))
    own = (
        m
        for m in assigned
        if m.is_of_module and getattr(holder_of(m.value), "module", None) is module
    )
    theirs = ((made, tracer.index.module(made.name)) for made in own)
    return tuple((made, found) for made, found in theirs if found and found.is_upstream)


def _is_module_store(site: Site) -> bool:
    parent = site.parent
    is_item = isinstance(parent, ast.Subscript) and isinstance(parent.ctx, ast.Store)
    return is_item or getattr(parent, "attr", None) == "setdefault"


def _may_derive_from_vllm(base: Symbol) -> bool:
    """A subclass is compared with its bases, and what an unknown base provides is not known."""
    return base.is_upstream or (base.kind == "unknown" and foreign_members(base.target) is None)


def _spellings(tracer: Tracing, cls: Symbol) -> list[Site]:
    return [] if "<locals>" in cls.target else list(tracer.own_sites("spells", cls.name))


def _in_replaced_module(tracer: Tracing, cls: Symbol) -> Iterator[LookAlike]:
    for _, module in replaced_modules(tracer, cls.module) if cls.module else ():
        theirs = tracer.index.member(module, cls.qualname)
        if theirs and theirs.kind == "class":
            yield LookAlike(cls, theirs, is_built_by_vllm=True)


def _handed_at(tracer: Tracing, cls: Symbol, site: Site) -> Iterator[LookAlike]:
    """The ways in which the statement that mentions a class gives it, or an object of it, away."""
    for other in candidates_beside(site):
        if own := [each for each in registrations(tracer, other) if each.cls == cls]:
            yield from _pairs(cls, [(each.expected, True) for each in own])
        elif isinstance(other.node, ast.Call):
            yield from _pairs(cls, _as_argument(tracer, cls, other))
        for made in made_at(tracer, other):
            holder = made.owner.symbol if isinstance(made.owner, Instance) else None
            yield from _pairs(cls, _as_assigned(tracer, cls, made), holder)
    if isinstance(site.statement, ast.Return) and site.statement.value:
        yield from _pairs(cls, _as_result(tracer, cls, site, site.statement.value))


def _pairs(
    cls: Symbol, expected: Iterable[_Expected], holder: Symbol | None = None
) -> Iterator[LookAlike]:
    for theirs, is_class in expected:
        if theirs and theirs.kind == "class" and theirs.is_upstream:
            yield LookAlike(cls, theirs, is_class, holder)


def _given(tracer: Tracing, cls: Symbol, node: ast.AST, frame: Frame) -> type | None:
    """`Named` if an expression is the class or its path, and `Instance` for an object of it."""
    value = tracer.value(node, frame)
    if isinstance(value, (Named, Instance)):
        return type(value) if value.symbol == cls else None
    path = literals.text(tracer, node, frame)
    return Named if path and resolve_dotted(tracer.index, path)[1] == cls else None


def _promised(value: Value, how: type | None) -> list[_Expected]:
    """The one class that a declaration promises, if it takes what is given."""
    fitting = [option for option in options(value) if how and isinstance(option, how)]
    return [(holder_of(fitting[0]), how is Named)] if len(fitting) == 1 else []


def _by_convention(tracer: Tracing, setting: str) -> list[_Expected]:
    found = tracer.index.definitions_named(NAMED_CLASSES[setting])
    return [(next((symbol for symbol in found if symbol.kind == "class"), None), True)]


def _as_assigned(tracer: Tracing, cls: Symbol, made: Assignment) -> list[_Expected]:
    how = _given(tracer, cls, *made.written) if made.written else None
    if how is None and made.value == Named(cls):
        how = Named
    if how is Named and made.name in NAMED_CLASSES:
        return _by_convention(tracer, made.name)
    holder = holder_of(made.owner) if how else None
    if holder is None or holder.kind != "class":
        held = members.attribute(tracer, made.owner, made.name) if holder else None
        # Its constructor is compared as that of any replacement is.
        return [(theirs, False) for theirs, _ in _promised(held, how)]
    base = next((base for base in tracer.index.mro(holder) if base.is_upstream), None)
    return _promised(members.attribute(tracer, Instance(base), made.name), how) if base else []


def _as_result(tracer: Tracing, cls: Symbol, site: Site, result: ast.expr) -> list[_Expected]:
    method, how = function_around(tracer, site), _given(tracer, cls, result, site.frame)
    if not (how and method and method.owner):
        return []
    bases = [base for base in tracer.index.mro(method.owner) if base.is_upstream]
    theirs = tracer.index.inherited(bases, method.name)
    if not (theirs and theirs.function and theirs.module):
        return []
    if how is Named and method.name in NAMED_CLASSES:
        return _by_convention(tracer, method.name)
    return _promised(annotated(tracer.index, theirs.function.returns, theirs.module), how)


def _as_argument(tracer: Tracing, cls: Symbol, site: Site) -> Iterator[_Expected]:
    call = site.node
    assert isinstance(call, ast.Call)
    callee = tracer.value(call.func, site.frame)
    if not isinstance(callee, (Named, Method)) or not callee.symbol.is_upstream:
        return
    parameters = _parameters(tracer, callee.symbol)
    given = dict(zip((parameter.name for parameter in parameters), call.args, strict=False))
    given |= {item.arg: item.value for item in call.keywords if item.arg}
    declared = {parameter.name: parameter for parameter in parameters}
    for name, node in given.items():
        how = _given(tracer, cls, node, site.frame)
        if how is Named and name in NAMED_CLASSES:
            yield from _by_convention(tracer, name)
        elif how and name in declared:
            yield from _promised(_declared(tracer, callee.symbol, declared[name]), how)


def _parameters(tracer: Tracing, function: Symbol) -> tuple[Parameter, ...]:
    signature = tracer.index.caller_signature(function)
    return signature.parameters if signature else ()


def _declared(tracer: Tracing, function: Symbol, parameter: Parameter) -> Value:
    """The classes among what a parameter is annotated with. `str | type[X]` gives X's."""
    node = parse_expression(parameter.annotation or "")
    parts = [node]
    for part in parts:
        parts += [part.left, part.right] if isinstance(part, ast.BinOp) else []
    assert function.module is not None
    values = (annotated(tracer.index, part, function.module) for part in parts)
    return next((value for value in values if isinstance(value, (Named, Instance))), None)


def _registration(tracer: Tracing, registrar: Symbol, call: ast.Call, scope: Scope) -> Registration:
    evaluator = Evaluator(tracer)
    given = [evaluator.value(part, scope) for part in arguments_of(call)]
    texts = [each for each in given if isinstance(each, str)]
    # A class is given as itself, as one path, or as a module and a name.
    paths = [*texts, *(f"{module}:{name}" for module, name in pairwise(texts))]
    named = [resolve_dotted(tracer.index, path)[1] for path in paths if "." in path or ":" in path]
    passed = [
        each.value.symbol for each in given if isinstance(getattr(each, "value", None), Named)
    ]
    found = [symbol for symbol in (*passed, *named) if symbol]
    classes = [symbol for symbol in found if symbol.kind == "class"] or found
    if registrar.name == "register_model":
        expected = _model_for(tracer, texts[0]) if texts else None
    else:
        declared = (_declared(tracer, registrar, p) for p in _parameters(tracer, registrar))
        expected = next((value.symbol for value in declared if isinstance(value, Named)), None)
    return Registration(next(iter(classes), None), expected)


def _model_for(tracer: Tracing, architecture: str) -> Symbol | None:
    """vLLM's own class for an architecture. Its callers were written for that one."""
    registry = tracer.vllm.module(MODEL_REGISTRY)
    text = registry.searched_for(architecture).text if registry else ""
    row = re.search(rf'"{re.escape(architecture)}": \(\s*"([\w.]+)",\s*"(\w+)"', text)
    if row is None:
        return None
    module = row[1] if row[1].startswith("vllm.") else f"{MODELS}.{row[1]}"
    return tracer.index.resolve(f"{module}:{row[2]}")
