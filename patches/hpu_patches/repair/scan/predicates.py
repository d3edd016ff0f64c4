"""Work out the tests around a patch, for given arguments and environment variables.

Only listed operations on strings and numbers are computed, and no plugin code runs. What depends
on vLLM's release is left to the tracer.
"""

import ast
import operator
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from hpu_patches.analysis import Symbol
from hpu_patches.analysis.frames import Frame, Guard
from hpu_patches.analysis.mutations import reference_to
from hpu_patches.analysis.mutations.meanings import Reader, assigned_value, assignments
from hpu_patches.analysis.scanner import frame_of, module_frame
from hpu_patches.analysis.syntax import effective_body, last_name, string
from hpu_patches.analysis.tracing.tracer import Tracer

_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda item, container: item in container,
    ast.NotIn: lambda item, container: item not in container,
}
_CONVERSIONS = {kind.__name__: kind for kind in (bool, int, str)}
_STRING_METHODS = ("casefold", "lower", "strip", "upper")
_MAX_DEPTH = 30


class _UnknownError(Exception):
    pass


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
    _depth: int = 0

    def truth(self, test: ast.AST, frame: Frame) -> bool | None:
        if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
            outcome = self.truth(test.operand, frame)
            return None if outcome is None else not outcome
        if isinstance(test, ast.BoolOp):
            decisive = isinstance(test.op, ast.Or)
            outcomes = [self.truth(operand, frame) for operand in test.values]
            return decisive if decisive in outcomes else None if None in outcomes else not decisive
        if (outcome := self.tracer.holds(Guard("if", test, True, frame))) is not None:
            self.asks_release = True
            return outcome
        with suppress(_UnknownError):
            return bool(self._value(test, frame))
        return None

    def _value(self, node: ast.AST | None, frame: Frame) -> Any:
        self._depth += 1
        try:
            if self._depth > _MAX_DEPTH:
                raise _UnknownError
            return self._compute(node, frame)
        except (TypeError, ValueError, LookupError) as error:
            raise _UnknownError from error
        finally:
            self._depth -= 1

    def _compute(self, node: ast.AST | None, frame: Frame) -> Any:
        if isinstance(node, ast.Constant):
            return node.value
        if isinstance(node, (ast.Tuple, ast.List, ast.Set)):
            return tuple(self._value(item, frame) for item in node.elts)
        if isinstance(node, ast.Compare) and len(node.ops) == 1:
            return self._compare(node.left, node.ops[0], node.comparators[0], frame)
        if isinstance(node, ast.BoolOp):
            values = [self._value(operand, frame) for operand in node.values]
            return next((v for v in values if bool(v) == isinstance(node.op, ast.Or)), values[-1])
        if isinstance(node, ast.Call):
            return self._call(node, frame)
        if isinstance(node, ast.Name):
            return self._name(node, frame)
        return self._member(node, frame)

    def _compare(self, left: ast.expr, op: ast.cmpop, right: ast.expr, frame: Frame) -> Any:
        if isinstance(op, (ast.In, ast.NotIn)):
            if Reader(frame).path(right) == "os.environ":
                return (self._variable(left, frame) is not None) == isinstance(op, ast.In)
            if (table := self._symbol(right, frame)) and table.is_upstream:
                return (_spelling(left) in _keys(table)) == isinstance(op, ast.In)
        sides = self._value(left, frame), self._value(right, frame)
        for node, side in zip((left, right), sides, strict=True):
            if isinstance(node, ast.Constant) or isinstance(side, tuple):
                items = side if isinstance(side, tuple) else (side,)
                self.compared |= {str(item) for item in items if type(item) in (str, int)}
        return _COMPARISONS[type(op)](*sides)

    def _variable(self, name: ast.expr, frame: Frame) -> str | None:
        self.variables.add(str(self._value(name, frame)))
        return self.setting

    def _call(self, call: ast.Call, frame: Frame) -> Any:
        callee, arguments = call.func, [*call.args, *(item.value for item in call.keywords)]
        if Reader(frame).path(callee) in ("os.getenv", "os.environ.get"):
            value = self._variable(arguments[0], frame)
            return self._value(arguments[1], frame) if value is None and arguments[1:] else value
        if isinstance(callee, ast.Attribute) and callee.attr in _STRING_METHODS and not arguments:
            return getattr(str, callee.attr)(self._value(callee.value, frame))
        name = getattr(callee, "id", "")
        if name in _CONVERSIONS and len(arguments) == 1:
            return _CONVERSIONS[name](self._value(arguments[0], frame))
        if name in ("getattr", "hasattr"):
            return self._mark(name, arguments, frame)
        helper = None if arguments else self._symbol(callee, frame)
        body = frame_of(helper) if helper and not helper.is_upstream else None
        statements = effective_body(body.function) if body and body.function else []
        if body and len(statements) == 1 and isinstance(statements[0], ast.Return):
            return self._value(statements[0].value, body)
        raise _UnknownError

    def _mark(self, how: str, arguments: list[ast.expr], frame: Frame) -> Any:
        """Plugins mark their wrappers, or go by a function's name, so as not to patch twice."""
        function, name = self._symbol(arguments[0], frame), string(arguments[1])
        if not (function and function.is_upstream and function.kind == "function" and name):
            raise _UnknownError
        if name == "__name__" and how == "getattr":
            return function.name
        if name.startswith("__") or self.tracer.index.packages["vllm"].holding(name):
            raise _UnknownError
        return how == "getattr" and self._value(arguments[2], frame)

    def _name(self, node: ast.Name, frame: Frame) -> Any:
        if node.id == "__name__":
            return frame.module.name
        home, reaching = assignments(node, frame)
        if len(reaching) != 1 or reaching[0].path or _is_set_elsewhere(node.id, home, frame):
            raise _UnknownError
        if reaching[0].origin == "parameter" and home is frame:
            return self.arguments[node.id]
        if reaching[0].origin == "import":
            return self._member(node, frame)
        return self._value(assigned_value(reaching[0]), home)

    def _member(self, node: ast.AST | None, frame: Frame) -> Any:
        """A constant of one of the plugin's modules, or a setting of an `envs` like vLLM's."""
        path = Reader(frame).path(node) or ""
        holder, _, name = path.rpartition(".")
        owner = self.tracer.index.module(holder) if holder else None
        if owner is None or owner.module is None or owner.is_upstream:
            raise _UnknownError
        top = module_frame(owner.module)
        if "__getattr__" in top.locals:
            for site in top.sites:
                if isinstance(table := site.parent, ast.Dict) and isinstance(site.node, ast.Lambda):
                    key = table.keys[table.values.index(site.node)]
                    if string(key) == name and not site.node.args.args:
                        return self._value(site.node.body, top)
        at_the_end = ast.Name(name, lineno=len(owner.module.lines) + 1, col_offset=0)
        return self._value(at_the_end, top)

    def _symbol(self, node: ast.AST, frame: Frame) -> Symbol | None:
        path, index = Reader(frame).path(node), self.tracer.index
        return index.resolve(str(reference_to(path, index))) if path else None


def _is_set_elsewhere(name: str, home: Frame, user: Frame) -> bool:
    """A flag that only the function that tests it sets has its first value on the first call."""
    if home.parent is not None:
        return False
    functions = {site.frame.function for site in home.sites} - {None, user.function}
    statements = (
        statement for function in functions for statement in getattr(function, "body", [])
    )
    return any(isinstance(s, ast.Global) and name in s.names for s in statements)


def _spelling(node: ast.expr | None) -> str:
    """A literal, or an enum's member, as a key."""
    if isinstance(node, ast.Constant):
        return repr(node.value)
    if isinstance(node, ast.Attribute) and node.attr.isupper():
        return f"{last_name(node.value)}.{node.attr}"
    raise _UnknownError


def _keys(table: Symbol) -> set[str]:
    literal = getattr(table.node, "value", None)
    if not isinstance(literal, (ast.Dict, ast.List, ast.Set, ast.Tuple)):
        raise _UnknownError
    return set(map(_spelling, literal.keys if isinstance(literal, ast.Dict) else literal.elts))
