"""Work out the tests around a patch, for given arguments and environment variables.

What depends on vLLM's release is left to the tracer.
"""

import ast
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from hpu_patches.analysis import Symbol
from hpu_patches.analysis.frames import Frame, Guard, start_of
from hpu_patches.analysis.scanner import module_frame
from hpu_patches.analysis.syntax import Function, arguments_of, last_name, string
from hpu_patches.analysis.tracing.evaluation import Evaluator
from hpu_patches.analysis.tracing.scopes import Scope, UndecidedError
from hpu_patches.analysis.tracing.tracer import Tracer
from hpu_patches.analysis.tracing.values import Named, Value, foreign_path

_ENVIRONMENT = "os.environ"


@dataclass
class Predicates:
    """Answers tests, and notes what went into the answers.

    `arguments` are the literals that the function in `frame` was called with. Every environment
    variable has the value `setting`, and is unset if that is None.
    """

    tracer: Tracer
    arguments: Mapping[str, Any]
    setting: str | None = None
    variables: set[str] = field(default_factory=set)
    #: The values that the tests compare something with.
    compared: set[str] = field(default_factory=set)
    asks_release: bool = False

    def truth(self, test: ast.AST, frame: Frame) -> bool | None:
        given = {n: v for n, v in self.arguments.items() if len(frame.locals.get(n, ())) == 1}
        return _InEnvironment(self).truth(test, Scope(frame, given))


class _InEnvironment(Evaluator):
    def __init__(self, asked: Predicates) -> None:
        super().__init__(asked.tracer)
        self._asked = asked

    def simple_truth(self, test: ast.AST, scope: Scope) -> bool | None:
        outcome = self.tracer.holds(Guard("if", test, True, scope.frame))
        self._asked.asks_release |= outcome is not None
        return super().simple_truth(test, scope) if outcome is None else outcome

    def name(self, node: ast.Name, scope: Scope) -> Any:
        home, _ = self.tracer.bound_to(node, scope.frame)
        if home.parent is None and _is_set_elsewhere(node.id, home, scope.frame):
            raise UndecidedError
        # A function that sets a global flag finds it at its first value on the first call.
        is_flag = home.function and node.id in _globals_of(home.function)
        if is_flag and home.locals[node.id][0].start > start_of(node):
            if _is_set_elsewhere(node.id, home.chain[-1], home):
                raise UndecidedError
            return self.variable(self.tracer.index.name_in(home.module, node.id))
        return super().name(node, scope)

    def member(self, owner: Value, name: str) -> Any:
        """A setting of an `envs` like vLLM's is a lambda in a table, behind `__getattr__`."""
        module = owner.symbol.module if isinstance(owner, Named) else None
        if module and not module.is_upstream and "__getattr__" in module.scope:
            top = module_frame(module)
            for site in top.sites:
                if isinstance(table := site.parent, ast.Dict) and isinstance(site.node, ast.Lambda):
                    key = table.keys[table.values.index(site.node)]
                    if string(key) == name and not site.node.args.args:
                        return self.constant(site.node.body, Scope(top, {}))
        return super().member(owner, name)

    def compare(self, node: ast.Compare, scope: Scope) -> Any:
        left, comparison, right = node.left, node.ops[0], node.comparators[0]
        if isinstance(comparison, (ast.In, ast.NotIn)):
            is_in = isinstance(comparison, ast.In)
            if foreign_path(self.tracer.value(right, scope.frame)) == _ENVIRONMENT:
                return (self._variable(left, scope) is not None) == is_in
            if (table := self.tracer.symbol(right, scope.frame)) and table.is_upstream:
                return (_spelling(left) in _keys(table)) == is_in
        for side in (left, right):
            value = self.constant(side, scope)
            if isinstance(side, ast.Constant) or isinstance(value, tuple):
                items = value if isinstance(value, tuple) else (value,)
                self._asked.compared |= {str(item) for item in items if type(item) in (str, int)}
        return super().compare(node, scope)

    def foreign_call(self, path: str, call: ast.Call, scope: Scope) -> Any:
        arguments = arguments_of(call)
        if path in ("os.getenv", f"{_ENVIRONMENT}.get"):
            value = self._variable(arguments[0], scope)
            return self.constant(arguments[1], scope) if value is None and arguments[1:] else value
        if path in ("builtins.getattr", "builtins.hasattr"):
            return self._mark(path.endswith("getattr"), arguments, scope)
        return super().foreign_call(path, call, scope)

    def _variable(self, name: ast.expr, scope: Scope) -> str | None:
        self._asked.variables.add(str(self.constant(name, scope)))
        return self._asked.setting

    def _mark(self, wants_value: bool, arguments: list[ast.expr], scope: Scope) -> Any:
        """Plugins mark their wrappers, or go by a function's name, so as not to patch twice."""
        function = getattr(self.traced(arguments[0], scope), "symbol", None)
        name = self.text(arguments[1], scope)
        if not (function and function.is_upstream and function.kind == "function" and name):
            raise UndecidedError
        if name == "__name__" and wants_value:
            return function.name
        if name.startswith("__") or name in self.tracer.vllm.words:
            raise UndecidedError
        return wants_value and self.constant(arguments[2], scope)


def _is_set_elsewhere(name: str, top: Frame, user: Frame) -> bool:
    functions = {site.frame.function for site in top.sites} - {user.function}
    return any(name in _globals_of(function) for function in functions if function)


def _globals_of(function: Function) -> list[str]:
    return [name for s in function.body if isinstance(s, ast.Global) for name in s.names]


def _spelling(node: ast.expr | None) -> str:
    """A literal, or an enum's member, as a key."""
    if isinstance(node, ast.Constant):
        return repr(node.value)
    if isinstance(node, ast.Attribute) and node.attr.isupper():
        return f"{last_name(node.value)}.{node.attr}"
    raise UndecidedError


def _keys(table: Symbol) -> set[str]:
    literal = getattr(table.node, "value", None)
    if not isinstance(literal, (ast.Dict, ast.List, ast.Set, ast.Tuple)):
        raise UndecidedError
    return set(map(_spelling, literal.keys if isinstance(literal, ast.Dict) else literal.elts))
