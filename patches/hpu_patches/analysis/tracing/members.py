"""The values of definitions: variables, attributes, and what functions return."""

import ast
from collections.abc import Iterator

from hpu_patches.analysis import Symbol
from hpu_patches.analysis.memo import remembered
from hpu_patches.analysis.outline import Binding
from hpu_patches.analysis.scanner import frame_of, module_frame
from hpu_patches.analysis.syntax import dotted, first_parameter, last_name
from hpu_patches.analysis.tracing.annotations import annotated
from hpu_patches.analysis.tracing.base import Tracing
from hpu_patches.analysis.tracing.containers import yielded
from hpu_patches.analysis.tracing.values import (
    NOTHING,
    Instance,
    Method,
    Named,
    OneOf,
    Super,
    Value,
    either,
    guessed,
    instance_of,
    some_of,
)

# Decorators that hand back what the function returns.
_TRANSPARENT = {
    *("cache", "cached_property", "classmethod", "compile", "inference_mode", "lru_cache"),
    *("contextmanager", "no_grad", "override", "property", "staticmethod"),
}


def value_of(tracer: Tracing, symbol: Symbol | None) -> Value:
    """The value of a name that is bound in a module."""
    if symbol is None:
        return None
    if symbol.kind not in ("variable", "attribute"):
        return Named(symbol)
    return _held(tracer, symbol)


def attribute(tracer: Tracing, owner: Value, name: str) -> Value:
    if isinstance(owner, OneOf):
        having = [option for option in owner.options if tracer.lookup(option, name)]
        # Where only some of the options have a method, it may be a subclass's that is meant.
        doubt = guessed if len(having) < len(owner.options) else lambda option: option
        return some_of(attribute(tracer, doubt(option), name) for option in having)
    if not isinstance(owner, (Named, Instance, Super)):
        return None
    receiver = owner.receiver if isinstance(owner, Super) else owner
    if name == "__class__" and isinstance(receiver, Instance):
        return Named(receiver.symbol, receiver.exact)
    found = tracer.lookup(owner, name)
    if found is None or (found.kind == "unknown" and receiver.symbol.kind == "class"):
        return _on_class(tracer.supplied(receiver.symbol, name), receiver)
    if receiver.symbol.kind != "class":
        return value_of(tracer, found)
    return _member(tracer, receiver, found, name)


def _member(tracer: Tracing, receiver: Named | Instance, found: Symbol, name: str) -> Value:
    if found.kind == "function" and not found.is_property:
        on_object = isinstance(receiver, Instance) and "staticmethod" not in found.decorators
        return Method(found, receiver, on_object or _takes_class(tracer, found))
    if found.kind == "function":
        return returned(tracer, found, receiver) if isinstance(receiver, Instance) else None
    if found.kind == "class":
        return Named(found)
    held = _field(tracer, receiver.symbol, name)
    return _on_class(held, receiver) if found.kind == "variable" else held


def _on_class(value: Value, receiver: Named | Instance) -> Value:
    """A value that is kept in a class. A function among those is bound when it is looked up."""
    is_function = isinstance(value, (Named, Method)) and value.symbol.kind == "function"
    if not is_function or receiver.symbol.kind != "class":
        return value
    assert isinstance(value, (Named, Method))
    if value.symbol.is_property:
        return None
    decorators = value.symbol.decorators
    on_object = isinstance(receiver, Instance) and "staticmethod" not in decorators
    is_bound = on_object or "classmethod" in decorators or getattr(value, "bound", False)
    return Method(value.symbol, receiver, is_bound, is_saved=True)


def returned(
    tracer: Tracing, function: Symbol, receiver: Value = None, *, is_original: bool = False
) -> Value:
    node, module = function.header, function.module
    if node is None or module is None:
        return None
    keeping = ("adapt", "uncompile", *(["wrap", "edit"] if is_original else []))
    is_patched = any(entry.action not in keeping for entry in tracer.index.patches(function))
    if is_patched and function.is_upstream:
        return None
    if node.returns and last_name(node.returns) != "Any":
        this = receiver if isinstance(receiver, Instance) else instance_of(receiver)
        return annotated(tracer.index, node.returns, module, this)
    return None if is_patched else _inferred(tracer, function)


def _takes_class(tracer: Tracing, function: Symbol) -> bool:
    if "classmethod" in function.decorators or function.name == "__init_subclass__":
        return True
    # The loader binds an implementation as its target was bound.
    is_impl = tracer.index.implements(function) is not None
    return is_impl and function.function is not None and first_parameter(function.function) == "cls"


@remembered()
def _inferred(tracer: Tracing, function: Symbol) -> Value:
    frame = frame_of(function)
    if frame is None or not _TRANSPARENT.issuperset(function.decorators):
        return None
    if frame.yields:
        return yielded(tracer, frame)
    live = [site for site in frame.returns if tracer.can_run(site.guards)]
    results = [getattr(site.node, "value", None) for site in live]
    value = some_of(tracer.value(result, frame) for result in results if result)
    return None if value == NOTHING else value


@remembered()
def _field(tracer: Tracing, cls: Symbol, name: str) -> Value:
    lineage = tracer.index.mro(cls)
    if any(base.package == "enum" for base in lineage) and name in cls.scope and name.isupper():
        return Instance(cls, exact=True)
    is_reassigned = False
    for base in lineage:
        member = tracer.index.own_member(base, name)
        if member and member.kind in ("variable", "attribute"):
            if held := _held(tracer, member):
                return (guessed(held) or held) if is_reassigned else held
            is_reassigned |= not member.is_upstream
    return None


@remembered()
def _held(tracer: Tracing, symbol: Symbol) -> Value:
    """What a variable or an attribute holds: its annotation, or else what is assigned to it."""
    module = symbol.module
    if module is None or tracer.index.patches(symbol):
        return None
    for binding in symbol.bindings:
        statement = module.statement(binding) if binding.kind != "function" else None
        if isinstance(statement, ast.AnnAssign):
            promised = annotated(tracer.index, statement.annotation, module)
            if promised or module.is_upstream or last_name(statement.annotation) != "Any":
                return promised
    values = [value for binding in symbol.bindings for value in _given(tracer, symbol, binding)]
    value = some_of(values)
    return None if value == NOTHING else value


def _given(tracer: Tracing, symbol: Symbol, binding: Binding) -> Iterator[Value]:
    if binding.kind != "attribute" or symbol.owner is None:
        yield _given_in_body(tracer, symbol, binding)
        return
    frame = frame_of(tracer.index.own_member(symbol.owner, binding.detail))
    this = first_parameter(frame.function) if frame and frame.function else None
    assignments = frame.locals.get(f"{this}.{symbol.name}") if frame else None
    if frame is None or not assignments:
        yield None
        return
    for local in assignments:
        if len(assignments) == 1 or tracer.can_run(local.guards):
            yield _overridable(tracer.assigned(local, frame))


def _given_in_body(tracer: Tracing, symbol: Symbol, binding: Binding) -> Value:
    """What a statement of a module or of a class assigns."""
    assert symbol.module is not None
    statement = symbol.module.statement(binding)
    if not isinstance(statement, ast.Assign) or isinstance(statement.targets[0], ast.Tuple):
        return None
    value = tracer.value(statement.value, module_frame(symbol.module))
    if symbol.owner is None:
        return value
    # Only a plain function is known to be bound. `staticmethod(f)` traces to the same one.
    is_function = isinstance(value, (Named, Method)) and value.symbol.kind != "class"
    return None if is_function and not dotted(statement.value) else _overridable(value)


def _overridable(value: Value) -> Value:
    """A subclass may assign something more specific."""
    if isinstance(value, OneOf):
        return either(map(_overridable, value.options))
    if isinstance(value, Named) and value.symbol.kind == "class":
        return Named(value.symbol, exact=False)
    return value
