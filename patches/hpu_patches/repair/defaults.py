"""The value that a skipped constructor would give an attribute, if upstream's defaults decide it.

A new attribute usually belongs to a new feature, which is off unless somebody asks for it. So the
constructor is evaluated with the parameters and fields that are new at their defaults. Whatever
the old release had too is unknown: callers do set it, and its default says nothing of its value.
"""

import ast
from dataclasses import dataclass
from typing import Any

from hpu_patches.analysis import Symbol
from hpu_patches.analysis.frames import Frame
from hpu_patches.analysis.scanner import frame_of
from hpu_patches.analysis.syntax import keyword, last_name, parse_expression
from hpu_patches.analysis.tracing.evaluation import Evaluator
from hpu_patches.analysis.tracing.scopes import Names, Scope, UndecidedError
from hpu_patches.analysis.tracing.tracer import Tracer
from hpu_patches.analysis.tracing.values import Instance, Named, Value
from hpu_patches.analysis.view import Setting
from hpu_patches.repair.successors import Lineage

_PLAIN = (type(None), bool, int, float, str)


@dataclass(frozen=True)
class Known:
    """None, a boolean, a number or a string: a class attribute can hold it for every instance."""

    value: object


def default_value(lineage: Lineage, attribute: str) -> Known | None:
    member = lineage.new.resolve(attribute)
    cls = member.owner if member else None
    constructor = lineage.new.own_member(cls, "__init__") if cls else None
    body, earlier = frame_of(constructor), _earlier(lineage, cls)
    if not (member and constructor and earlier and body and body.function):
        return None
    evaluator = _AtDefaults(lineage)
    names = _new_parameters(lineage, constructor, earlier, evaluator, body)
    if names is None:
        return None
    evaluator.run(body.function.body, Scope(body, names))
    value = names.get(f"self.{member.name}", ...)
    return Known(value) if isinstance(value, _PLAIN) else None


def _new_parameters(
    lineage: Lineage, constructor: Symbol, earlier: Symbol, evaluator: Evaluator, body: Frame
) -> Names | None:
    """The optional parameters that the old class had under no name, with their defaults."""
    signature, was = lineage.new.signature(constructor), lineage.old.signature(earlier)
    if signature is None or was is None:
        return None
    renamed = lineage.of_parameters(f"{earlier.target}.__init__", constructor)
    old_names = {*was.names, *(name for found in renamed.values() for name in found.candidates)}
    defaults = {p.name: parse_expression(p.default) for p in signature.parameters if p.default}
    return {
        name: evaluator.value(default, Scope(body, {}))
        for name, default in defaults.items()
        if isinstance(default, (ast.Constant, ast.UnaryOp)) and name not in old_names
    }


class _AtDefaults(Evaluator):
    """Evaluates vLLM's code with each field that is new at its default."""

    def __init__(self, lineage: Lineage) -> None:
        super().__init__(Tracer(Setting(list(lineage.new.packages.values()))))
        self._lineage = lineage

    def is_followed(self, callee: Value) -> bool:
        is_function = isinstance(callee, Named) and callee.symbol.kind == "function"
        return is_function and not callee.symbol.decorators  # type: ignore[union-attr]

    def member(self, owner: Value, name: str) -> Any:
        field = self.tracer.lookup(owner, name)
        if not (isinstance(owner, Instance) and field and field.kind == "variable"):
            raise UndecidedError
        # A field that the class itself assigns is computed, whatever its default.
        is_computed = any(binding.kind == "attribute" for binding in field.bindings)
        if is_computed or self._has_forebear(owner.symbol, name):
            raise UndecidedError
        value = getattr(field.node, "value", None)
        if isinstance(value, ast.Call) and last_name(value) in ("field", "Field"):
            value = keyword(value, "default") or next(iter(value.args), None)
        return ast.literal_eval(value or "?")

    def foreign_call(self, path: str, call: ast.Call, scope: Scope) -> Any:
        """`getattr` gives its default for a name that the old release never spelled."""
        if path == "builtins.getattr" and len(call.args) == 3:
            owner, name = self.traced(call.args[0], scope), self.constant(call.args[1], scope)
            is_new = name not in self._lineage.old.packages["vllm"].words
            if is_new and not self.tracer.lookup(owner, name):
                return self.constant(call.args[2], scope)
        return super().foreign_call(path, call, scope)

    def _has_forebear(self, cls: Symbol, name: str) -> bool:
        """Whether the old class has the field, under this name or another."""
        earlier = _earlier(self._lineage, cls)
        if earlier is None:
            return False
        if self._lineage.old.member(earlier, name):
            return True
        successors = (self._lineage.of(earlier.child_target(old)) for old in earlier.scope)
        return any(c.endswith(f".{name}") for found in successors for c in found.candidates)


def _earlier(lineage: Lineage, cls: Symbol | None) -> Symbol | None:
    """A class in the old release: in its place, or else the only one of its name."""
    if cls is None:
        return None
    found = lineage.old.resolve(cls.target)
    named = [found] if found else list(lineage.old.definitions_named(cls.name))
    return named[0] if len(named) == 1 and named[0].kind == "class" else None
