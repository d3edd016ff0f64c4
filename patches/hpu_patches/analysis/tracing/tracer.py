"""Evaluate expressions to values, on demand."""

import ast

from hpu_patches.analysis import Module, Symbol
from hpu_patches.analysis.frames import Frame, Guard, Local, Narrowing, start_of
from hpu_patches.analysis.outline import Binding
from hpu_patches.analysis.syntax import dotted, is_constant
from hpu_patches.analysis.tracing import containers, guards, literals, members, reflection
from hpu_patches.analysis.tracing.assignments import supplied_function
from hpu_patches.analysis.tracing.base import Tracing
from hpu_patches.analysis.tracing.definitions import defined_by
from hpu_patches.analysis.tracing.parameters import parameter
from hpu_patches.analysis.tracing.results import result_of_call
from hpu_patches.analysis.tracing.values import (
    NOTHING,
    Fixed,
    Instance,
    Items,
    Method,
    Named,
    Value,
    class_of,
    either,
    element_of,
    foreign_path,
    instance_of,
    item_of,
    options,
    some_of,
)

_TRACED = {
    *(ast.Attribute, ast.Await, ast.BinOp, ast.BoolOp, ast.Call, ast.Dict, ast.DictComp),
    *(ast.GeneratorExp, ast.IfExp, ast.Lambda, ast.List, ast.ListComp, ast.Name, ast.NamedExpr),
    *(ast.SetComp, ast.Subscript, ast.Tuple),
}


class Tracer(Tracing):
    def value(self, node: ast.AST, frame: Frame) -> Value:
        if type(node) in _TRACED:
            return self.memo.once(node, None, self._value, node, frame)
        return NOTHING if is_constant(node, None) else None

    def assigned(self, local: Local, frame: Frame) -> Value:
        key = local.node, local.origin, local.path, local.source
        return self.memo.once(key, None, self._assigned, local, frame)

    def supplied(self, owner: Symbol, name: str) -> Value:
        return supplied_function(self, owner, name)

    def holds(self, guard: Guard) -> bool | None:
        return guards.holds(self, guard)

    def binding_is_live(self, module: Module, binding: Binding) -> bool:
        return guards.binding_is_live(self, module, binding)

    def _value(self, node: ast.AST, frame: Frame) -> Value:
        value = self._evaluate(node, frame)
        for home in frame.chain:
            tests = home.narrowings.get(dotted(node) or "") if home.narrowings else None
            if tests and not any(node is test.classes for test in tests):
                return self._narrowed(node, value, tests, home)
        return value

    def _evaluate(self, node: ast.AST, frame: Frame) -> Value:
        if isinstance(node, ast.Name):
            home, assignments = self.reaching(node, frame)
            if home is None:
                return members.value_of(self, self.index.name_in(frame.module, node.id))
            return some_of(self.assigned(local, home) for local in assignments)
        if isinstance(node, ast.Attribute):
            return members.attribute(self, self.value(node.value, frame), node.attr)
        if isinstance(node, ast.Call):
            return result_of_call(self, node, frame)
        if isinstance(node, ast.Subscript):
            return self._subscript(node, frame)
        if isinstance(node, (ast.Await, ast.NamedExpr)):
            return self.value(node.value, frame)
        if isinstance(node, ast.BoolOp):
            operands = node.values if isinstance(node.op, ast.Or) else node.values[-1:]
            return some_of(self.value(operand, frame) for operand in operands)
        if isinstance(node, ast.IfExp):
            result = guards.outcome(self, node.test, frame).result
            arms = [node.body] * (result is not False) + [node.orelse] * (result is not True)
            return some_of(self.value(arm, frame) for arm in arms)
        if isinstance(node, ast.Lambda):
            return self._defined(node, frame)
        return self._container(node, frame)

    def _container(self, node: ast.AST, frame: Frame) -> Value:
        if isinstance(node, ast.Dict):
            return Items(None, some_of(self.value(item, frame) for item in node.values))
        if isinstance(node, ast.BinOp):
            left = self.value(node.left, frame) if isinstance(node.op, ast.Add) else None
            if not isinstance(left, Items):
                return None
            each = some_of([left.each, element_of(self.value(node.right, frame))])
            return Items(each, each)
        if isinstance(node, ast.DictComp):
            inner = frame.module.derived.get(node)
            return inner and Items(self.value(node.key, inner), self.value(node.value, inner))
        if isinstance(node, (ast.GeneratorExp, ast.ListComp, ast.SetComp)):
            inner = frame.module.derived.get(node)
            each = self.value(node.elt, inner) if inner else None
            return Items(each, each)
        assert isinstance(node, (ast.Tuple, ast.List))
        if any(isinstance(item, ast.Starred) for item in node.elts):
            return None
        items = Fixed(tuple(self.value(item, frame) for item in node.elts))
        return items if isinstance(node, ast.Tuple) else Items(element_of(items), element_of(items))

    def _subscript(self, node: ast.Subscript, frame: Frame) -> Value:
        container = self.value(node.value, frame)
        if foreign_path(container) == "sys.modules":
            return reflection.module_named(self, literals.text(self, node.slice, frame))
        if isinstance(container, Named) and container.symbol.kind == "class":
            is_enum = any(base.package == "enum" for base in self.index.mro(container.symbol))
            return Instance(container.symbol) if is_enum else container
        if isinstance(node.slice, ast.Slice):
            return container if isinstance(container, Items) else None
        position = getattr(node.slice, "value", None)
        return item_of(container, position if isinstance(position, int) else None)

    def _narrowed(self, node: ast.AST, value: Value, tests: list[Narrowing], home: Frame) -> Value:
        def promised(test: Narrowing) -> Value:
            found = instance_of(self.value(test.classes, home))
            return class_of(found) if test.of_class else found

        if passed := [test for test in tests if test.start <= start_of(node) <= test.end]:
            narrow = promised(passed[-1])
            # Passing a test for a base class or a protocol takes nothing away.
            return either([narrow, *self._at_least(value, narrow)])
        # The test may have passed by a way that is not followed here.
        return either([value, *filter(None, map(promised, tests))])

    def _at_least(self, value: Value, narrow: Value) -> list[Value]:
        wanted = [o.symbol for o in options(narrow) if isinstance(o, (Instance, Named))]
        return [
            option
            for option in options(value)
            if isinstance(option, (Instance, Named))
            and not any(option.symbol in self.index.mro(cls) for cls in wanted)
            and (
                len(options(value)) == 1 or any(c in self.index.mro(option.symbol) for c in wanted)
            )
        ]

    def _assigned(self, local: Local, frame: Frame) -> Value:
        node = local.node
        if local.origin == "import":
            return members.value_of(self, self.imported(local.source, frame))
        if isinstance(node, ast.arg) and local.origin == "parameter":
            return parameter(self, node, frame)
        if isinstance(node, ast.arg) and frame.function:  # `*items: Item`, or `**items: Item`.
            item = self.annotation(node.annotation, frame.parent or frame)
            return item and Items(item if node is frame.function.args.vararg else None, item)
        if isinstance(node, ast.AnnAssign):
            has_value = node.value and not is_constant(node.value, None)
            promised = self.annotation(node.annotation, frame)
            return promised or (self.value(node.value, frame) if node.value and has_value else None)
        if local.origin == "def":
            return self._defined(node, frame)
        value = self._whole(local, frame)
        for position in local.path:
            value = item_of(value, position)
        return value

    def _whole(self, local: Local, frame: Frame) -> Value:
        """What is assigned, before any tuple is unpacked."""
        node = local.node
        if local.origin == "value":
            return self.value(node, frame) if frame.module.is_upstream else self._own(local, frame)
        if local.origin == "element":
            return element_of(self.value(node, frame))
        return self._entered(self.value(node, frame)) if local.origin == "context" else None

    def _own(self, local: Local, frame: Frame) -> Value:
        if containers.is_empty(local.node):
            return containers.filled(self, local, frame)
        value = self.value(local.node, frame)
        return containers.grown(self, value, local, frame) if isinstance(value, Items) else value

    def _defined(self, node: ast.AST, frame: Frame) -> Value:
        inner = frame.module.derived.get(start_of(node))
        return members.value_of(self, defined_by(self, inner)) if inner else None

    def _entered(self, manager: Value) -> Value:
        enter = members.attribute(self, manager, "__enter__")
        if isinstance(enter, Method):
            return members.returned(self, enter.symbol, enter.receiver)
        return element_of(manager)
