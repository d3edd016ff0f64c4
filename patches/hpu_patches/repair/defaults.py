"""The value that a skipped constructor would give an attribute, if upstream's defaults decide it.

A new attribute usually belongs to a new feature, which is off unless somebody asks for it. So the
constructor is evaluated with the parameters and fields that are new at their defaults. Whatever
the old release had too is unknown: callers do set it, and its default says nothing of its value.
"""

import ast
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from hpu_patches.analysis import Index, Module, Signature, Symbol
from hpu_patches.analysis.syntax import (
    assigned,
    dotted,
    keyword,
    last_name,
    parse_expression,
    statements,
    string,
)
from hpu_patches.repair.successors import Lineage

_MAX_CALL_DEPTH = 3
_COMPARISONS: dict[type, Callable[[Any, Any], bool]] = {
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
}


@dataclass(frozen=True)
class Known:
    """None, a boolean, a number or a string: a class attribute can hold it for every instance."""

    value: object


#: A symbol stands for some instance of that class, and None for a value that is not known.
_Value = Known | Symbol | None
_Names = dict[str, _Value]


def default_value(lineage: Lineage, attribute: str) -> Known | None:
    member = lineage.new.resolve(attribute)
    constructor = (
        lineage.new.own_member(member.owner, "__init__") if member and member.owner else None
    )
    if not (member and constructor and constructor.function):
        return None
    signature, earlier = lineage.new.signature(constructor), _earlier(lineage, member.owner)
    was = lineage.old.signature(earlier) if earlier else None
    if signature is None or was is None:
        return None
    run = _Run(lineage, constructor, _MAX_CALL_DEPTH)
    renamed = lineage.of_parameters(f"{earlier.target}.__init__", constructor) if earlier else {}
    old_names = {*was.names, *(name for found in renamed.values() for name in found.candidates)}
    names = {
        p.name: run.instance(p.annotation)
        if p.required or p.name in old_names
        else _literal(p.default)
        for p in signature.parameters
    }
    run.execute(constructor.function.body, names)
    value = names.get(f"self.{member.name}")
    return value if isinstance(value, Known) else None


class _Run:
    """One function of vLLM's, followed as far as constants decide what it does."""

    def __init__(self, lineage: Lineage, function: Symbol, depth: int) -> None:
        assert function.module is not None
        self._lineage, self._index = lineage, lineage.new
        self._module, self._depth = function.module, depth

    def execute(self, body: Sequence[ast.stmt], names: _Names) -> list[_Value]:
        """Run statements on `names`, and return every value that they may return."""
        results: list[_Value] = []
        for statement in body:
            if isinstance(statement, ast.Return):
                return [
                    *results,
                    self.value(statement.value, names) if statement.value else Known(None),
                ]
            if not isinstance(statement, ast.If):
                results += self._plain(statement, names)
            elif isinstance(test := self.value(statement.test, names), Known):
                branch = statement.body if test.value else statement.orelse
                results += self.execute(branch, names)
                if branch and isinstance(branch[-1], (ast.Return, ast.Raise)):
                    break
            else:
                taken, skipped = dict(names), dict(names)
                results += self.execute(statement.body, taken)
                results += self.execute(statement.orelse, skipped)
                names.update({n: _agreed([taken.get(n), skipped.get(n)]) for n in taken | skipped})
        return results

    def value(self, node: ast.expr, names: _Names) -> _Value:
        if (name := dotted(node)) in names:
            return names[name]
        if isinstance(node, ast.Attribute):
            return self._field(self.value(node.value, names), node.attr)
        if isinstance(node, ast.Call):
            return self._call(node, names)
        if isinstance(node, ast.IfExp):
            test = self.value(node.test, names)
            taken = [node.body, node.orelse]
            if isinstance(test, Known):
                taken = [node.body if test.value else node.orelse]
            return _agreed(self.value(branch, names) for branch in taken)
        if isinstance(node, ast.BoolOp):
            return _boolean(
                isinstance(node.op, ast.Or), [self.value(v, names) for v in node.values]
            )
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            operand = self.value(node.operand, names)
            return Known(not operand.value) if isinstance(operand, Known) else None
        if isinstance(node, ast.Compare) and len(node.ops) == 1:
            left, right = self.value(node.left, names), self.value(node.comparators[0], names)
            return _compared(node.ops[0], left, right)
        return _constant(node)

    def instance(self, annotation: str | None) -> Symbol | None:
        return _annotated_class(self._index, self._module, parse_expression(annotation or ""))

    def _plain(self, statement: ast.stmt, names: _Names) -> list[_Value]:
        """Follow an assignment. Of a loop or any other statement, forget what it assigns."""
        targets = list(assigned(statement))
        if isinstance(statement, (ast.Assign, ast.AnnAssign)) and statement.value:
            whole = getattr(statement, "targets", targets) == targets
            value = self.value(statement.value, names) if whole else None
            names.update({name: value for name in map(dotted, targets) if name})
            return []
        inner = list(statements([statement]))
        changed: list[ast.expr] = [s.target for s in inner if isinstance(s, ast.AugAssign)]
        changed += [target for s in inner for target in assigned(s)]
        names.update({name: None for name in map(dotted, changed) if name})
        return [None for s in inner if isinstance(s, ast.Return)]

    def _field(self, owner: _Value, name: str) -> _Value:
        member = self._index.member(owner, name) if isinstance(owner, Symbol) else None
        if not (
            isinstance(owner, Symbol) and member and member.module and member.kind == "variable"
        ):
            return None
        earlier = _earlier(self._lineage, owner)
        # A field that the class itself assigns is computed, whatever its default.
        is_given = all(binding.kind != "attribute" for binding in member.bindings)
        if is_given and (earlier is None or not self._has_forebear(earlier, name)):
            value = getattr(member.node, "value", None)
            if last_name(value) in ("field", "Field") and isinstance(value, ast.Call):
                value = keyword(value, "default") or next(iter(value.args), None)
            if value and (known := _constant(value)):
                return known
        return _annotated_class(
            self._index, member.module, getattr(member.node, "annotation", None)
        )

    def _has_forebear(self, earlier: Symbol, name: str) -> bool:
        """Whether the old class has the field, under this name or another."""
        if self._lineage.old.member(earlier, name):
            return True
        successors = (self._lineage.of(earlier.child_target(old)) for old in earlier.scope)
        return any(c.endswith(f".{name}") for found in successors for c in found.candidates)

    def _call(self, call: ast.Call, names: _Names) -> _Value:
        if (
            dotted(call.func) == "getattr"
            and len(call.args) == 3
            and (name := string(call.args[1]))
        ):
            owner = self.value(call.args[0], names)
            if isinstance(owner, Symbol) and self._index.member(owner, name):
                return self._field(owner, name)
            is_new = not self._lineage.old.packages["vllm"].holding(name)
            return self.value(call.args[2], names) if is_new else None
        if dotted(call.func) == "bool" and len(call.args) == 1:
            operand = self.value(call.args[0], names)
            return Known(bool(operand.value)) if isinstance(operand, Known) else None
        callee = self._index.name_in(self._module, dotted(call.func) or "?")
        signature = self._index.signature(callee) if callee else None
        if not (callee and callee.module and callee.function and signature):
            return None
        result = None
        if self._depth and not callee.decorators and (given := self._bound(call, signature, names)):
            inner = _Run(self._lineage, callee, self._depth - 1)
            result = _agreed(inner.execute([*callee.function.body, ast.Return(None)], given))
        return result or _annotated_class(self._index, callee.module, callee.function.returns)

    def _bound(self, call: ast.Call, signature: Signature, names: _Names) -> _Names | None:
        if any(isinstance(a, ast.Starred) for a in call.args) or any(
            not k.arg for k in call.keywords
        ):
            return None
        given = dict(zip((p.name for p in signature.positional), call.args, strict=False))
        given.update({item.arg: item.value for item in call.keywords if item.arg})
        return {
            p.name: self.value(given[p.name], names) if p.name in given else _literal(p.default)
            for p in signature.parameters
        }


def _earlier(lineage: Lineage, cls: Symbol | None) -> Symbol | None:
    """A class in the old release: in its place, or else the only one of its name."""
    if cls is None:
        return None
    found = lineage.old.resolve(cls.target)
    named = [found] if found else list(lineage.old.definitions_named(cls.name))
    return named[0] if len(named) == 1 and named[0].kind == "class" else None


def _annotated_class(index: Index, module: Module, annotation: ast.expr | None) -> Symbol | None:
    """The class that `X`, `"X"` or `X | None` names."""
    if text := string(annotation):
        annotation = parse_expression(text)
    if isinstance(annotation, ast.BinOp) and _constant(annotation.right) == Known(None):
        return _annotated_class(index, module, annotation.left)
    found = index.name_in(module, name) if (name := dotted(annotation)) else None
    return found if found and found.kind == "class" else None


def _literal(text: str | None) -> Known | None:
    node = parse_expression(text) if text else None
    return _constant(node) if node else None


def _constant(node: ast.expr) -> Known | None:
    try:
        value = ast.literal_eval(node)
    except (ValueError, TypeError):
        return None
    return Known(value) if isinstance(value, (type(None), bool, int, float, str)) else None


def _agreed(values: Iterable[_Value]) -> _Value:
    distinct = {repr(value): value for value in values}
    return next(iter(distinct.values())) if len(distinct) == 1 else None


def _boolean(is_or: bool, operands: list[_Value]) -> _Value:
    """`a and False` is false whatever `a` is, so a boolean settles it even after an unknown."""
    is_settled = True
    for operand in operands:
        if not isinstance(operand, Known):
            is_settled = False
        elif bool(operand.value) == is_or:
            return operand if is_settled or operand.value is False else None
    return operands[-1] if is_settled else None


def _compared(comparison: ast.cmpop, left: _Value, right: _Value) -> Known | None:
    if not (isinstance(left, Known) and isinstance(right, Known)):
        return None
    try:
        return Known(_COMPARISONS[type(comparison)](left.value, right.value))
    except (KeyError, TypeError):
        return None
