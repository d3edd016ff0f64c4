"""The ways to spell "set this name on that", and the plugin's own helpers around them.

A helper or a decorator is evaluated down to its `setattr`, so no style of patching has to be known.
"""

import ast
from contextlib import suppress
from typing import Any, NamedTuple

from hpu_patches.analysis import Symbol, facts
from hpu_patches.analysis.frames import Frame, Site
from hpu_patches.analysis.memo import remembered
from hpu_patches.analysis.scanner import frame_of
from hpu_patches.analysis.symbols import unknown
from hpu_patches.analysis.syntax import dotted, keyword, last_name, receiver_of, string
from hpu_patches.analysis.tracing import members, reflection
from hpu_patches.analysis.tracing.base import Tracing
from hpu_patches.analysis.tracing.evaluation import Evaluator
from hpu_patches.analysis.tracing.scopes import Ending, Opaque, Scope, UndecidedError
from hpu_patches.analysis.tracing.values import Method, Named, Value

#: The owner of an assignment to `sys.modules[name]`.
MODULES = Named(unknown("sys:modules"))
# How many of the plugin's functions may lie between a helper and its setter.
_MAX_INDIRECTION = 2


class Parts(NamedTuple):
    """With no owner, the name is a dotted path that includes it."""

    owner: ast.AST | None
    name: ast.AST
    value: ast.AST | None


class Effect(NamedTuple):
    """`owner.name = value`. Each is None if it could not be worked out."""

    owner: Value
    name: str | None
    value: Value


def parts_of_item(target: ast.Subscript, value: ast.AST | None) -> Parts | None:
    """`vars(a)[name] = value`, `a.__dict__[name] = value` or `sys.modules[name] = value`."""
    table = target.value
    if isinstance(table, ast.Attribute) and table.attr == "__dict__":
        return Parts(table.value, target.slice, value)
    if isinstance(table, ast.Call) and dotted(table.func) == "vars" and table.args:
        return Parts(table.args[0], target.slice, value)
    return Parts(table, target.slice, value) if last_name(table) == "modules" else None


def parts_of_call(call: ast.Call) -> Parts | None:
    """`setattr`, `mock.patch`, `register_buffer`, `sys.modules.setdefault` and their kin."""
    name, receiver = last_name(call), receiver_of(call)
    given = [*call.args, keyword(call, "new"), None, None]
    if not call.args or not facts.is_setter(call):
        return None
    if name == "patch" or (name == "setattr" and len(call.args) == 2):
        return Parts(None, call.args[0], given[1])
    if name.startswith(("register_", "add_", "setdefault")) or (name, len(call.args)) == (
        "__setattr__",
        2,
    ):
        return Parts(receiver, call.args[0], given[1]) if receiver else None
    return Parts(call.args[0], call.args[1], given[2]) if len(call.args) > 1 else None


def effect_of(evaluator: Evaluator, parts: Parts, scope: Scope) -> Effect:
    tracer, name = evaluator.tracer, evaluator.text(parts.name, scope)
    value = evaluator.traced(_unwrapped(parts.value), scope) if parts.value else None
    if parts.owner:
        return Effect(evaluator.traced(parts.owner, scope), name, value)
    path, _, name = (name or "").replace(":", ".").rpartition(".")
    holder = reflection.resolve_dotted(tracer.index, path)[1] if path else None
    return Effect(members.value_of(tracer, holder), name or None, value)


def effects_of_call(tracer: Tracing, call: ast.Call, scope: Scope) -> list[Effect]:
    """What a call of one of the plugin's helpers sets."""
    if not is_helper(tracer, tracer.value(call.func, scope.frame)):
        return []
    recorder = _Recorder(tracer)
    recorder.value(call, scope)
    return recorder.effects


def effects_of_decorator(
    tracer: Tracing, decorator: ast.expr, decorated: Symbol, frame: Frame
) -> list[Effect] | None:
    """What a decorator sets. None if it is no helper of the plugin's around a setter."""
    if not is_helper(tracer, tracer.value(getattr(decorator, "func", decorator), frame)):
        return None
    recorder = _Recorder(tracer)
    with suppress(UndecidedError):
        function = recorder.value(decorator, Scope(frame, {}))
        if isinstance(function, Opaque) and recorder.is_followed(function.value):
            recorder.invoke(function, [Opaque(Named(decorated))], {})
    return recorder.effects


def is_helper(tracer: Tracing, callee: Value) -> bool:
    """Whether a function of the plugin's sets a name that it computes, or calls one that does."""
    symbol = callee.symbol if isinstance(callee, (Named, Method)) else None
    if symbol and symbol.kind == "class" and not symbol.is_upstream:
        symbol = tracer.index.member(symbol, "__call__")
    return (
        symbol is not None
        and not symbol.is_upstream
        and _reaches_setter(tracer, symbol, _MAX_INDIRECTION)
    )


def sets_computed_name(site: Site) -> bool:
    node = site.node
    if isinstance(node, ast.Subscript):
        parts = parts_of_item(node, None) if site.is_store else None
    else:
        parts = parts_of_call(node) if isinstance(node, ast.Call) else None
    return parts is not None and string(parts.name) is None


@remembered(False)
def _reaches_setter(tracer: Tracing, function: Symbol, depth: int) -> bool:
    frame = frame_of(function) if function.kind == "function" and not function.is_upstream else None
    if frame is None or any(map(sets_computed_name, frame.sites)):
        return frame is not None
    # A helper hands on to a function of its own module, or to a method of its own class.
    calls = (site for site in frame.sites if depth and site.is_called)
    near = (s for s in calls if (dotted(s.node) or ".").removeprefix("self.").isidentifier())
    names = (
        s for s in near if frame.module in tracer.index.mentioning("defines", last_name(s.node))
    )
    called = filter(None, (tracer.symbol(site.node, site.frame) for site in names))
    return any(_reaches_setter(tracer, callee, depth - 1) for callee in called)


class _Recorder(Evaluator):
    def __init__(self, tracer: Tracing) -> None:
        super().__init__(tracer)
        self.effects: list[Effect] = []

    def expression_statement(self, node: ast.Expr, scope: Scope) -> None:
        call = node.value
        if isinstance(call, ast.Call) and (parts := parts_of_call(call)):
            self.effects.append(effect_of(self, parts, scope))
        elif isinstance(call, ast.Call) and is_helper(self.tracer, self.traced(call.func, scope)):
            self.value(call, scope)
        super().expression_statement(node, scope)

    def store(self, target: ast.expr, value: Any, scope: Scope) -> None:
        if isinstance(target, ast.Subscript) and (parts := parts_of_item(target, None)):
            given = value.value if isinstance(value, Opaque) else None
            self.effects.append(effect_of(self, parts, scope)._replace(value=given))
        super().store(target, value, scope)

    def any_rounds(self, node: ast.For, scope: Scope) -> Ending:
        """One round with unknown variables shows on what the loop sets names."""
        ending = super().any_rounds(node, scope)
        self.run(node.body, Scope(scope.frame, dict(scope.names)))
        return ending

    def result(self, results: list[Any]) -> Any:
        """A helper that gives up returns None, and then nothing is set."""
        return super().result([result for result in results if result is not None] or results)


def _unwrapped(node: ast.AST) -> ast.AST:
    """The function inside `property(f)`, `MethodType(f, x)` or `f.__get__(x)`."""
    if isinstance(node, ast.Call) and node.args:
        if last_name(node) in ("MethodType", "cached_property", "property"):
            return node.args[0]
        if isinstance(node.func, ast.Attribute) and node.func.attr == "__get__":
            return node.func.value
    return node
