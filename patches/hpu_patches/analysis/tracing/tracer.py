"""Evaluate expressions to values, on demand."""

import ast
from collections.abc import Callable, Hashable
from typing import Any

from hpu_patches.analysis import Symbol
from hpu_patches.analysis.syntax import dotted, is_constant, string
from hpu_patches.analysis.tracing import members
from hpu_patches.analysis.tracing.annotations import annotated
from hpu_patches.analysis.tracing.definitions import Definitions
from hpu_patches.analysis.tracing.frames import Frame, Local, start_of
from hpu_patches.analysis.tracing.guards import Guards
from hpu_patches.analysis.tracing.results import result_of_call
from hpu_patches.analysis.tracing.scanner import Scans
from hpu_patches.analysis.tracing.values import (
    NOTHING,
    Fixed,
    Instance,
    Items,
    Method,
    Named,
    Super,
    Value,
    either,
    element_of,
    foreign_path,
    instance_of,
    item_of,
    options,
)
from hpu_patches.analysis.tracing.view import View
from hpu_patches.rules.context import Context

# Far above any real chain of assignments, and far below Python's recursion limit.
_MAX_DEPTH = 60


class Tracer:
    """One release's answers about the plugin's code and vLLM's."""

    def __init__(self, context: Context, scans: Scans) -> None:
        self.release = context.release
        self.scans = scans
        self.guards = Guards(self)
        self.index = View(context, self.guards.binding_is_live)
        self.definitions = Definitions(self)
        self.vllm = self.index.packages["vllm"]
        self._known: dict[Hashable, Value] = {}
        self._depth = 0
        #: Where rules keep what they have worked out about a node on this release.
        self.memo: dict[Hashable, Any] = {}

    def once(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Remember a value. One that depends on itself is unknown."""
        if key not in self._known:
            if self._depth > _MAX_DEPTH:
                return None
            self._known[key] = None
            self._depth += 1
            try:
                self._known[key] = compute()
            finally:
                self._depth -= 1
        return self._known[key]

    def value(self, node: ast.AST, frame: Frame) -> Value:
        if node in self._known:
            return self._known[node]
        return self.once(node, lambda: self._narrowed(node, frame, self._evaluate(node, frame)))

    def symbol(self, node: ast.AST, frame: Frame) -> Symbol | None:
        """The definition that a name or an attribute refers to, even if it is a variable."""
        if isinstance(node, ast.Attribute):
            return self.lookup(self.value(node.value, frame), node.attr)
        if not isinstance(node, ast.Name):
            return None
        home, assignments = self.reaching(node, frame)
        if home is None:
            return self.index.name_in(frame.module, node.id)
        imports = (local.source for local in assignments if local.origin == "import")
        return next(filter(None, (self.imported(source, frame) for source in imports)), None)

    def imported(self, source: str, frame: Frame) -> Symbol | None:
        return self.index.resolve(frame.module.absolute(source))

    def lookup(self, owner: Value, name: str) -> Symbol | None:
        """The member that `owner.name` finds. None if it is missing, or `owner` is unknown."""
        for option in options(owner):
            if isinstance(option, Super):
                found = self.index.inherited(list(option.lineage), name)
            elif isinstance(option, (Named, Instance)):
                found = self.index.member(option.symbol, name)
            else:
                continue
            if found:
                return found
        return None

    def reaching(self, node: ast.Name, frame: Frame) -> tuple[Frame | None, list[Local]]:
        """The frame that a local name lives in, and the assignments that can reach this use."""
        for home in frame.chain[:-1]:
            is_hidden = home is not frame and isinstance(home.node, ast.ClassDef)
            if is_hidden or node.id not in home.locals:
                continue
            found = home.locals[node.id]
            if len(found) > 1:
                found = [local for local in found if self.guards.can_run(local.guards)]
            if any(inner.function for inner in frame.chain[: frame.chain.index(home)]):
                return home, found  # A closure may be called after any of them.
            earlier = [local for local in found if local.start <= start_of(node)]
            hiding = [at for at, local in enumerate(earlier) if node.lineno <= local.until]
            if earlier or not isinstance(home.node, ast.ClassDef):
                return home, earlier[hiding[-1] if hiding else 0 :] or found
        return None, []

    def assigned(self, local: Local, frame: Frame) -> Value:
        return self.once(
            (local.node, local.origin, local.path, local.source),
            lambda: self._assigned(local, frame),
        )

    def annotation(self, node: ast.expr | None, frame: Frame) -> Value:
        promised = annotated(self.index, node, frame.module)
        if promised is None and isinstance(node, ast.Name) and self.reaching(node, frame)[0]:
            return instance_of(self.value(node, frame))  # A class imported inside a function.
        return promised

    def _evaluate(self, node: ast.AST, frame: Frame) -> Value:
        if isinstance(node, ast.Name):
            home, assignments = self.reaching(node, frame)
            if home is None:
                return members.value_of(self, self.index.name_in(frame.module, node.id))
            return either(self.assigned(local, home) for local in assignments)
        if isinstance(node, ast.Attribute):
            return members.attribute(self, self.value(node.value, frame), node.attr)
        if isinstance(node, ast.Call):
            return result_of_call(self, node, frame)
        if isinstance(node, ast.Subscript):
            return self._subscript(node, frame)
        if isinstance(node, (ast.Await, ast.NamedExpr)):
            return self.value(node.value, frame)
        if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.Or):
            return either(self.value(operand, frame) for operand in node.values)
        if isinstance(node, ast.IfExp):
            outcome = self.guards.outcome(node.test, frame)
            arms = [
                arm
                for arm, on in ((node.body, True), (node.orelse, False))
                if outcome in (on, None)
            ]
            return either(self.value(arm, frame) for arm in arms)
        if isinstance(node, (ast.Tuple, ast.List)):
            if any(isinstance(item, ast.Starred) for item in node.elts):
                return None
            items = Fixed(tuple(self.value(item, frame) for item in node.elts))
            each = element_of(items)
            return items if isinstance(node, ast.Tuple) else Items(each, each)
        return NOTHING if is_constant(node, None) else None

    def _subscript(self, node: ast.Subscript, frame: Frame) -> Value:
        container = self.value(node.value, frame)
        if foreign_path(container) == "sys.modules" and (name := string(node.slice)):
            return members.value_of(self, self.index.module(name))
        if isinstance(container, Named) and container.symbol.kind == "class":
            is_enum = any(base.package == "enum" for base in self.index.mro(container.symbol))
            return Instance(container.symbol) if is_enum else container
        if isinstance(node.slice, ast.Slice):
            return container if isinstance(container, Items) else None
        position = getattr(node.slice, "value", None)
        return item_of(container, position if isinstance(position, int) else None)

    def _narrowed(self, node: ast.AST, frame: Frame, value: Value) -> Value:
        for home in frame.chain:
            tests = home.narrowings.get(dotted(node) or "") if home.narrowings else None
            if not tests or any(node is test.classes for test in tests):
                continue
            passed = [test for test in tests if test.start <= start_of(node) <= test.end]
            if passed:
                narrow = instance_of(self.value(passed[-1].classes, home))
                # Passing a test for a base class or a protocol takes nothing away.
                return either([narrow, *self._at_least(value, narrow)])
            # The test may have passed by a way that is not followed here.
            maybe = (instance_of(self.value(test.classes, home)) for test in tests)
            return either([value, *filter(None, maybe)])
        return value

    def _at_least(self, value: Value, narrow: Value) -> list[Value]:
        wanted = [option.symbol for option in options(narrow) if isinstance(option, Instance)]
        return [
            option
            for option in options(value)
            if isinstance(option, Instance)
            and not any(option.symbol in self.index.mro(cls) for cls in wanted)
            and (
                len(options(value)) == 1 or any(c in self.index.mro(option.symbol) for c in wanted)
            )
        ]

    def _assigned(self, local: Local, frame: Frame) -> Value:
        node, value = local.node, None
        if local.origin == "import":
            return members.value_of(self, self.imported(local.source, frame))
        if isinstance(node, ast.arg) and local.origin == "parameter":
            return self.definitions.parameter(node, frame)
        if isinstance(node, ast.AnnAssign):
            promised = self.annotation(node.annotation, frame)
            return promised or (
                self.value(node.value, frame) or None
                if node.value and not is_constant(node.value, None)
                else None
            )
        if local.origin == "def":
            inner = self.scans.definition(frame.module, start_of(node)[0])
            return members.value_of(self, self.definitions.symbol(inner)) if inner else None
        if local.origin == "value":
            value = self.value(node, frame)
        elif local.origin == "element":
            value = element_of(self.value(node, frame))
        elif local.origin == "context":
            value = self._entered(self.value(node, frame))
        for position in local.path:
            value = item_of(value, position)
        return value

    def _entered(self, manager: Value) -> Value:
        enter = members.attribute(self, manager, "__enter__")
        if isinstance(enter, Method):
            return members.returned(self, enter.symbol, enter.receiver)
        return element_of(manager)
