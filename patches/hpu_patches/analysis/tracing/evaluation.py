"""The one evaluator: what an expression or a small function comes to, where constants decide it.

No code of the plugin's runs, and only what `operations` lists is computed. Whatever is no constant
is an `Opaque`, which holds what the tracer knows of it. A subclass adds a source of constants, such
as the release or the environment, by overriding `name`, `attribute`, `call` or `compare`.
"""

import ast
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial, reduce
from typing import Any

from hpu_patches.analysis import Symbol
from hpu_patches.analysis.frames import Local
from hpu_patches.analysis.scanner import frame_of, opened_by
from hpu_patches.analysis.syntax import dotted, last_name, statements
from hpu_patches.analysis.tracing import members, operations, reflection
from hpu_patches.analysis.tracing.base import Tracing
from hpu_patches.analysis.tracing.definitions import defined_by
from hpu_patches.analysis.tracing.scopes import (
    Ending,
    Expression,
    Names,
    Opaque,
    Scope,
    UndecidedError,
    agreed,
    bound,
    fields_in,
    forget,
    plain,
    skipped,
    unpacked,
)
from hpu_patches.analysis.tracing.values import (
    Instance,
    Method,
    Named,
    Value,
    foreign_path,
    instance_of,
)

# These bound the work on any input. Real helpers take a few hundred steps.
_MAX_STEPS, _MAX_DEPTH, _MAX_LENGTH = 3000, 60, 10_000


class Evaluator:
    def __init__(self, tracer: Tracing) -> None:
        self.tracer = tracer
        self._steps = self._depth = 0

    def constant(self, node: ast.AST | None, scope: Scope) -> Any:
        """Raises UndecidedError, unless the result is a constant or a variable's `Opaque`."""
        compute = _EXPRESSIONS.get(type(node))
        self._steps += 1
        if compute is None or self._steps > _MAX_STEPS or self._depth > _MAX_DEPTH:
            raise UndecidedError
        self._depth += 1
        try:
            return _bounded(compute(self, node, scope))
        except (TypeError, ValueError, LookupError, AttributeError) as error:
            raise UndecidedError from error
        finally:
            self._depth -= 1

    def value(self, node: ast.AST, scope: Scope) -> Any:
        """A constant, or else an `Opaque`."""
        with suppress(UndecidedError):
            return self.constant(node, scope)
        return Opaque(self._looked_into(node, scope), self._fields_behind(node, scope))

    def text(self, node: ast.AST, scope: Scope) -> str | None:
        with suppress(UndecidedError):
            return found if isinstance(found := self.constant(node, scope), str) else None
        return None

    def truth(self, test: ast.AST, scope: Scope) -> bool | None:
        """How a test comes out. `a and False` is false whatever `a` is."""
        if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
            outcome = self.truth(test.operand, scope)
            return None if outcome is None else not outcome
        if isinstance(test, ast.BoolOp):
            decisive = isinstance(test.op, ast.Or)
            outcomes = [self.truth(operand, scope) for operand in test.values]
            return decisive if decisive in outcomes else None if None in outcomes else not decisive
        return self.simple_truth(test, scope)

    def simple_truth(self, test: ast.AST, scope: Scope) -> bool | None:
        with suppress(UndecidedError):
            return bool(self.constant(test, scope))
        return None

    def traced(self, node: ast.AST, scope: Scope) -> Value:
        """What the tracer would say of an expression, if it knew the scope's variables."""
        if scope.names and (dotted(node) in scope.names or not isinstance(node, ast.Attribute)):
            found = self.value(node, scope)
            return found.value if isinstance(found, Opaque) else None
        return self._looked_into(node, scope)

    def _looked_into(self, node: ast.AST, scope: Scope) -> Value:
        if scope.names and isinstance(node, ast.Attribute):
            return members.attribute(self.tracer, self.traced(node.value, scope), node.attr)
        return self.tracer.value(node, scope.frame)

    def _fields_behind(self, node: ast.AST, scope: Scope) -> Names:
        """For `thing.method`, what the evaluator has seen put into the fields of `thing`."""
        owner = node.value if isinstance(node, ast.Attribute) else None
        if dotted(owner) == "self":
            return fields_in(scope.names)
        is_seen = isinstance(owner, ast.Call) or dotted(owner) in scope.names
        return getattr(self.value(owner, scope), "closure", {}) if owner and is_seen else {}

    # Where constants come from. Subclasses extend these.

    def name(self, node: ast.Name, scope: Scope) -> Any:
        """A name that is not among the scope's variables."""
        if node.id == "__name__":
            return scope.frame.module.name
        home, found = self.tracer.bound_to(node, scope.frame)
        if len(found) != 1:
            raise UndecidedError
        is_near = home.functions[:1] == scope.frame.functions[:1]
        return self.assigned(found[0], Scope(home, scope.names if is_near else {}))

    def assigned(self, local: Local, scope: Scope) -> Any:
        if local.origin == "import":
            return self.variable(self.tracer.imported(local.source, scope.frame))
        result = self.constant(local.value, scope)
        for position in local.path:
            result = result[position]
        return result

    def variable(self, symbol: Symbol | None) -> Any:
        """A constant of one of the plugin's modules."""
        if not (symbol and symbol.module) or symbol.is_upstream or symbol.owner:
            raise UndecidedError
        home, found = self.tracer.global_assignments(symbol.module, symbol.name)
        if len(found) != 1:
            raise UndecidedError
        return self.assigned(found[0], Scope(home, {}))

    def attribute(self, node: ast.Attribute, scope: Scope) -> Any:
        if node.attr in operations.ATTRIBUTES:
            with suppress(UndecidedError, AttributeError):
                return getattr(self.constant(node.value, scope), node.attr)
        return self.member(self.traced(node.value, scope), node.attr)

    def member(self, owner: Value, name: str) -> Any:
        if name == "__name__" and isinstance(owner, (Named, Method)):
            is_module = owner.symbol.kind == "module"
            return owner.symbol.target if is_module else owner.symbol.name.partition("@")[0]
        symbol = self.tracer.lookup(owner, name)
        if symbol and symbol.owner and isinstance(owner, (Named, Instance)):
            return self._class_constant(owner, symbol)
        return self.variable(symbol)

    def _class_constant(self, owner: Named | Instance, member: Symbol) -> Any:
        """A variable in the body of one of the plugin's classes, which nothing else rebinds."""
        index, name = self.tracer.index, member.name
        body = None if member.is_upstream else frame_of(member.owner)
        found = body.locals.get(name, []) if body else []
        if body is None or len(found) != 1 or any(self.tracer.own_sites("sets", name)):
            raise UndecidedError
        if not owner.exact and any(name in heir.scope for heir in index.subclasses(owner.symbol)):
            raise UndecidedError
        return self.assigned(found[0], Scope(body, {}))

    def compare(self, node: ast.Compare, scope: Scope) -> Any:
        sides = [self.constant(side, scope) for side in (node.left, *node.comparators)]
        pairs = zip(node.ops, sides, sides[1:], strict=False)
        return all(_compared(*pair) for pair in pairs)

    def call(self, call: ast.Call, scope: Scope) -> Any:
        callee = self.value(call.func, scope)
        if not isinstance(callee, Opaque):  # A method of a constant.
            return callee(*self.arguments(call, scope))
        if path := foreign_path(callee.value):
            return self.foreign_call(path, call, scope)
        if reflection.is_lookup(callee.value):
            return self._look_up(callee.value, call, scope)
        if not self.is_followed(callee.value):
            return self.unfollowed_call(call, scope)
        if any(isinstance(a, ast.Starred) for a in call.args) or not all(
            k.arg for k in call.keywords
        ):
            raise UndecidedError
        given = [self.value(argument, scope) for argument in call.args]
        named = {item.arg or "": self.value(item.value, scope) for item in call.keywords}
        return self.invoke(callee, given, named)

    def foreign_call(self, path: str, call: ast.Call, scope: Scope) -> Any:
        """A call of the function at a dotted path, in a package that is not read."""
        if path in operations.FUNCTIONS:
            return operations.FUNCTIONS[path](*self.arguments(call, scope))
        if path == "builtins.map" and last_name(call.args[0]) == "int":
            return tuple(map(int, self.constant(call.args[1], scope)))
        if path == "builtins.isinstance":
            [subject] = plain([self.constant(call.args[0], scope)])
            return isinstance(subject, operations.TYPES[last_name(call.args[1])])
        if path == "functools.reduce" and dotted(call.args[0]) == "getattr":
            names, start = self.constant(call.args[1], scope), self.traced(call.args[2], scope)
            return Opaque(
                reduce(partial(members.attribute, self.tracer), plain(list(names)), start)
            )
        if path == "builtins.getattr":
            with suppress(UndecidedError):
                owner, name = self.traced(call.args[0], scope), self.constant(call.args[1], scope)
                return self.member(owner, name)
        callee = self.tracer.value(call.func, scope.frame)
        if reflection.is_lookup(callee):
            return self._look_up(callee, call, scope)
        return self.unfollowed_call(call, scope)

    def unfollowed_call(self, call: ast.Call, scope: Scope) -> Any:
        raise UndecidedError

    def is_followed(self, callee: Value) -> bool:
        """Whether to go through the statements of a function, a constructor or a `__call__`."""
        symbol = callee.symbol if isinstance(callee, (Named, Method, Instance)) else None
        return bool(symbol and symbol.binding and not symbol.is_upstream)

    def arguments(self, call: ast.Call, scope: Scope, first: int = 0) -> list[Any]:
        return plain([self.constant(argument, scope) for argument in call.args[first:]])

    def _look_up(self, callee: Value, call: ast.Call, scope: Scope) -> Opaque:
        def traced(node: ast.AST) -> Value:
            return self.traced(node, scope)

        def text(node: ast.AST) -> str | None:
            return self.text(node, scope)

        return Opaque(reflection.looked_up(self.tracer, callee, call, traced, text))

    # Functions and their statements.

    def invoke(self, callee: Opaque, given: list[Any], named: Names) -> Any:
        """The result of calling something that `is_followed`."""
        function, built = callee.value, instance_of(callee.value, exact=True)
        if built or isinstance(function, Instance):
            function = members.attribute(
                self.tracer, built or function, "__init__" if built else "__call__"
            )
        body = frame_of(function.symbol) if isinstance(function, (Named, Method)) else None
        if body is None or body.function is None or body.yields:
            raise UndecidedError
        if isinstance(function, Method) and function.bound:
            given = [Opaque(function.receiver), *given]
        names = callee.closure | bound(body.function.args, given) | named
        ending = self.run(body.function.body, Scope(body, names))
        if built:
            return Opaque(built, fields_in(names))
        return self.result([*ending.results, *[None] * ending.goes_on])

    def result(self, results: list[Any]) -> Any:
        """What a function gives, if it may return any of these."""
        return agreed(results)

    def run(self, body: Iterable[ast.stmt], scope: Scope) -> Ending:
        """Go through statements, and change the scope's variables as they would."""
        results: list[Any] = []
        for statement in body:
            ending = self.statement(statement, scope)
            results += ending.results
            if not ending.goes_on:
                return Ending(tuple(results), goes_on=False)
        return Ending(tuple(results))

    def statement(self, node: ast.stmt, scope: Scope) -> Ending:
        if isinstance(node, ast.Return):
            return Ending((self.value(node.value, scope) if node.value else None,), goes_on=False)
        if isinstance(node, ast.Raise):
            return Ending(goes_on=False)
        if isinstance(node, ast.If):
            taken = self.truth(node.test, scope)
            if taken is None:
                return self.either_way(node, scope)
            return self.run(node.body if taken else node.orelse, scope)
        if isinstance(node, ast.Try):
            return self.attempt(node, scope)
        if isinstance(node, ast.For):
            return self._loop(node, scope)
        if isinstance(node, ast.With):
            return self.run(node.body, scope)
        return self._simple_statement(node, scope)

    def either_way(self, node: ast.If, scope: Scope) -> Ending:
        """Take both branches, and keep what they agree on."""
        sides = [Scope(scope.frame, dict(scope.names)) for _ in range(2)]
        endings = [self.run(node.body, sides[0]), self.run(node.orelse, sides[1])]
        past = [side.names for side, end in zip(sides, endings, strict=True) if end.goes_on]
        for name in {name for names in past for name in names}:
            scope.names[name] = agreed([names.get(name, Opaque()) for names in past])
        return Ending((*endings[0].results, *endings[1].results), goes_on=bool(past))

    def attempt(self, node: ast.Try, scope: Scope) -> Ending:
        return self.run([*node.body, *node.orelse, *node.finalbody], scope)

    def store(self, target: ast.expr, value: Any, scope: Scope) -> None:
        """Assign to a name, an attribute, an item or a tuple of them."""
        if isinstance(target, (ast.Tuple, ast.List)):
            for item, part in zip(target.elts, unpacked(target.elts, value), strict=True):
                self.store(item.value if isinstance(item, ast.Starred) else item, part, scope)
        elif name := dotted(target):
            scope.names[name] = value
        elif isinstance(target, ast.Subscript):
            forget(target.value, scope)

    def _simple_statement(self, node: ast.stmt, scope: Scope) -> Ending:
        if isinstance(node, (ast.Assign, ast.AnnAssign)) and node.value:
            value = self.value(node.value, scope)
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                self.store(target, value, scope)
        elif isinstance(node, ast.FunctionDef):
            nested = defined_by(self.tracer, opened_by(scope.frame.module, node))
            scope.names[node.name] = Opaque(Named(nested) if nested else None, scope.names)
        elif isinstance(node, ast.Expr):
            self.expression_statement(node, scope)
        else:
            return skipped(node, scope)
        return Ending()

    def expression_statement(self, node: ast.Expr, scope: Scope) -> None:
        """`items.append(x)` leaves `items` unknown."""
        forget(getattr(getattr(node.value, "func", None), "value", node), scope)

    def _loop(self, node: ast.For, scope: Scope) -> Ending:
        items = self.value(node.iter, scope)
        jumps = any(isinstance(s, (ast.Break, ast.Continue)) for s in statements(node.body))
        if isinstance(items, Opaque) or not isinstance(items, Iterable) or jumps:
            return self.any_rounds(node, scope)
        results: list[Any] = []
        for item in items:
            self.store(node.target, item, scope)
            ending = self.run(node.body, scope)
            results += ending.results
            if not ending.goes_on:
                return Ending(tuple(results), goes_on=False)
        return Ending(tuple(results))

    def any_rounds(self, node: ast.For, scope: Scope) -> Ending:
        """A loop whose rounds are not known."""
        return skipped(node, scope)


def _name(self: Evaluator, node: ast.Name, scope: Scope) -> Any:
    if node.id not in scope.names:
        return self.name(node, scope)
    found = scope.names[node.id]
    return (
        self.value(found.node, Scope(found.frame, {})) if isinstance(found, Expression) else found
    )


def _attribute(self: Evaluator, node: ast.Attribute, scope: Scope) -> Any:
    name = dotted(node) if scope.names else None
    return scope.names[name] if name in scope.names else self.attribute(node, scope)


def _boolean(self: Evaluator, node: ast.BoolOp, scope: Scope) -> Any:
    try:
        for operand in node.values[:-1]:
            if bool(value := self.constant(operand, scope)) == isinstance(node.op, ast.Or):
                return value
    except UndecidedError:
        if isinstance(node.op, ast.And) and self.truth(node, scope) is False:
            return False
        raise
    return self.constant(node.values[-1], scope)


def _unary(self: Evaluator, node: ast.UnaryOp, scope: Scope) -> Any:
    operand = self.constant(node.operand, scope)
    return {ast.Not: lambda: not operand, ast.USub: lambda: -operand}[type(node.op)]()


def _sum(self: Evaluator, node: ast.BinOp, scope: Scope) -> Any:
    if not isinstance(node.op, ast.Add):
        raise UndecidedError
    return self.constant(node.left, scope) + self.constant(node.right, scope)


def _choice(self: Evaluator, node: ast.IfExp, scope: Scope) -> Any:
    try:
        arm = node.body if self.constant(node.test, scope) else node.orelse
    except UndecidedError:
        return agreed([self.constant(node.body, scope), self.constant(node.orelse, scope)])
    return self.constant(arm, scope)


def _item(self: Evaluator, node: ast.Subscript, scope: Scope) -> Any:
    if dotted(node.value) == reflection.MODULE_TABLE:
        return Opaque(reflection.module_named(self.tracer, self.text(node.slice, scope)))
    return self.constant(node.value, scope)[self.constant(node.slice, scope)]


def _slice(self: Evaluator, node: ast.Slice, scope: Scope) -> slice:
    parts = node.lower, node.upper, node.step
    return slice(*(self.constant(part, scope) if part else None for part in parts))


def _sequence(self: Evaluator, node: ast.Tuple, scope: Scope) -> tuple[Any, ...]:
    if any(isinstance(item, ast.Starred) for item in node.elts):
        raise UndecidedError
    return tuple(self.value(item, scope) for item in node.elts)


def _table(self: Evaluator, node: ast.Dict, scope: Scope) -> dict[Any, Any]:
    keys = plain([self.constant(key, scope) for key in node.keys])
    return dict(zip(keys, (self.value(item, scope) for item in node.values), strict=True))


def _formatted(self: Evaluator, node: ast.FormattedValue, scope: Scope) -> str:
    if node.format_spec or node.conversion != -1:
        raise UndecidedError
    return str(*plain([self.constant(node.value, scope)]))


def _comprehension(self: Evaluator, node: ast.ListComp, scope: Scope) -> tuple[Any, ...]:
    (clause,) = node.generators
    found = []
    for item in self.constant(clause.iter, scope):
        inner = Scope(scope.frame, dict(scope.names))
        self.store(clause.target, item, inner)
        if all(self.constant(test, inner) for test in clause.ifs):
            found.append(self.constant(node.elt, inner))
    return tuple(found)


_EXPRESSIONS: dict[type, Callable[[Evaluator, Any, Scope], Any]] = {
    ast.Constant: lambda self, node, scope: node.value,
    ast.Name: _name,
    ast.Attribute: _attribute,
    ast.Call: lambda self, node, scope: self.call(node, scope),
    ast.Compare: lambda self, node, scope: self.compare(node, scope),
    ast.NamedExpr: lambda self, node, scope: self.constant(node.value, scope),
    ast.BoolOp: _boolean,
    ast.UnaryOp: _unary,
    ast.BinOp: _sum,
    ast.IfExp: _choice,
    ast.Subscript: _item,
    ast.Slice: _slice,
    ast.Dict: _table,
    ast.FormattedValue: _formatted,
    ast.JoinedStr: lambda self, node, scope: "".join(self.constant(p, scope) for p in node.values),
    **dict.fromkeys((ast.Tuple, ast.List, ast.Set), _sequence),
    **dict.fromkeys((ast.GeneratorExp, ast.ListComp, ast.SetComp), _comprehension),
}


def _bounded(value: Any) -> Any:
    if isinstance(value, (str, tuple)) and len(value) > _MAX_LENGTH:
        raise UndecidedError
    return value


def _compared(comparison: ast.cmpop, left: Any, right: Any) -> bool:
    if isinstance(left, Opaque) and right is None and isinstance(left.value, Named):
        return isinstance(comparison, (ast.IsNot, ast.NotEq))
    return operations.COMPARISONS[type(comparison)](*plain([left, right]))
