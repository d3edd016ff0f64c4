"""Decide the tests by which a plugin tells releases apart: versions, `hasattr` and the like.

Only listed operations on strings, numbers and versions are computed. No plugin code runs.
"""

import ast
import operator
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from hpu_patches.analysis import Symbol
from hpu_patches.analysis.frames import Frame, Guard, Local
from hpu_patches.analysis.scanner import frame_of
from hpu_patches.analysis.syntax import dotted, first_parameter, is_constant, last_name
from hpu_patches.analysis.tracing import members, probes
from hpu_patches.analysis.tracing.base import Tracing
from hpu_patches.analysis.tracing.probes import Opaque, UndecidedError
from hpu_patches.analysis.tracing.values import Method, Named, Value, foreign_path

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
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "packaging.version.Version": Version,
    "packaging.version.parse": Version,
    "packaging.specifiers.SpecifierSet": SpecifierSet,
    **{f"builtins.{f.__name__}": f for f in (all, any, bool, int, len, str, tuple)},
    **dict.fromkeys(("builtins.frozenset", "builtins.list", "builtins.set"), tuple),
}
_ATTRIBUTES = {
    *("base_version", "contains", "endswith", "is_devrelease", "is_prerelease", "isdigit", "keys"),
    *("lstrip", "major", "micro", "minor", "name", "parameters", "partition", "public", "release"),
    *("removeprefix", "split", "startswith", "strip"),
    *("kwonlyargs", "varkw"),
}
_ASKS_ABOUT_VLLM = re.compile(
    r"(?i:version)|^(hasattr|getattr|find_spec|signature|fields|vars|dir|ImportError|__\w+__)$"
    r"|^(getfullargspec|supports_kw)$"
)
_NO_ARGUMENTS = ast.Call(ast.Name("getter"), [], [])
_MAX_STEPS = 2000
_MAX_DEPTH = 40
Names = dict[str, Any]


class Decision:
    """One test. `in_doubt` is set if the release plays a part that could not be worked out."""

    def __init__(self, tracer: Tracing) -> None:
        self._tracer = tracer
        self._steps = self._depth = 0
        self._uses_release = False
        self.in_doubt = False

    def decide(self, test: ast.AST, frame: Frame) -> bool | None:
        if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
            outcome = self.decide(test.operand, frame)
            return None if outcome is None else not outcome
        if isinstance(test, ast.BoolOp):
            decisive = isinstance(test.op, ast.Or)
            outcomes = [self.decide(operand, frame) for operand in test.values]
            return decisive if decisive in outcomes else None if None in outcomes else not decisive
        if last_name(test) == "TYPE_CHECKING" or is_constant(test, False):
            return False
        self._uses_release = False
        try:
            outcome = bool(self._evaluate(test, frame, {}))
        except UndecidedError as error:
            self.in_doubt |= self._uses_release or error.concerns_release
            return None
        # A plain constant, such as DEBUG = False, may be changed by anybody at run time.
        return outcome if self._uses_release else None

    def _evaluate(self, node: ast.AST, frame: Frame, names: Names) -> Any:
        self._steps += 1
        self._depth += 1
        try:
            if self._steps > _MAX_STEPS or self._depth > _MAX_DEPTH:
                raise UndecidedError
            return self._compute(node, frame, names)
        except (TypeError, ValueError, LookupError, AttributeError) as error:
            raise UndecidedError from error
        finally:
            self._depth -= 1

    def _compute(self, node: ast.AST, frame: Frame, names: Names) -> Any:
        def inner(part: ast.AST | None) -> Any:
            return self._evaluate(part, frame, names) if part else None

        if isinstance(node, ast.Constant):
            return node.value
        if isinstance(node, (ast.Tuple, ast.List, ast.Set)):
            return tuple(map(inner, node.elts))
        if isinstance(node, ast.Name):
            if node.id in names:
                return names[node.id]
            return self._assigned(node.id, *self._tracer.bound_to(node, frame))
        if isinstance(node, ast.Attribute):
            return self._attribute(node, frame, names)
        if isinstance(node, ast.NamedExpr):
            return inner(node.value)
        if isinstance(node, ast.Compare) and dotted(node.comparators[0]) == "sys.modules":
            return self._is_loaded(inner(node.left)) != isinstance(node.ops[0], ast.NotIn)
        if isinstance(node, ast.Compare):
            sides = [inner(side) for side in (node.left, *node.comparators)]
            if any(isinstance(side, Opaque) for side in sides):
                raise UndecidedError
            pairs = zip(node.ops, sides, sides[1:], strict=False)
            return all(_COMPARISONS[type(op)](left, right) for op, left, right in pairs)
        if isinstance(node, ast.BoolOp):
            for value in map(inner, node.values):
                if bool(value) == isinstance(node.op, ast.Or):
                    break
            return value
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return not inner(node.operand)
        if isinstance(node, ast.IfExp):
            return inner(node.body if inner(node.test) else node.orelse)
        if isinstance(node, ast.Subscript):
            return inner(node.value)[inner(node.slice)]
        if isinstance(node, ast.Slice):
            return slice(inner(node.lower), inner(node.upper), inner(node.step))
        if isinstance(node, (ast.GeneratorExp, ast.ListComp, ast.SetComp)):
            (clause,) = node.generators
            scopes = [{**names, last_name(clause.target): item} for item in inner(clause.iter)]
            kept = [s for s in scopes if all(self._evaluate(t, frame, s) for t in clause.ifs)]
            return tuple(self._evaluate(node.elt, frame, scope) for scope in kept)
        if isinstance(node, ast.Call):
            return self._call(node, frame, names)
        raise UndecidedError

    def _attribute(self, node: ast.Attribute, frame: Frame, names: Names) -> Any:
        if node.attr in probes.LISTINGS:
            return self._probe(node.attr, self._subject(node.value, frame, names))
        if node.attr == "co_varnames" and isinstance(node.value, ast.Attribute):
            return self._probe(node.attr, self._subject(node.value.value, frame, names))
        is_spec = node.attr == "args" and last_name(node.value) == "getfullargspec"
        if node.attr in _ATTRIBUTES or is_spec:
            return getattr(self._evaluate(node.value, frame, names), node.attr)
        symbol = self._tracer.symbol(node, frame)
        if symbol and symbol.owner and symbol.module and not symbol.is_upstream:
            return self._field(symbol, symbol.owner)
        return self._constant(symbol)

    def _field(self, field: Symbol, cls: Symbol) -> Any:
        """A flag in one of the plugin's classes. It counts only if the release decides it."""
        assert field.module is not None
        tracer, binding, outer = self._tracer, field.bindings[0], self._uses_release
        self._uses_release = False
        try:
            if field.is_property:
                result = self._helper(Named(field), _NO_ARGUMENTS, Frame(field.module), {})
            else:
                is_late = binding.kind == "attribute"
                home = frame_of(tracer.index.own_member(cls, binding.detail) if is_late else cls)
                this = f"{first_parameter(home.function)}." if home and home.function else ""
                if home is None or (name := this + field.name) not in home.locals:
                    raise UndecidedError
                result = self._assigned(name, home, home.locals[name])
            if not self._uses_release:
                raise UndecidedError
        finally:
            self._uses_release |= outer
        # Another method, a subclass or other code may give it another value.
        places = [*tracer.own_sites("sets", field.name), *tracer.own_sites("defines", field.name)]
        if len(places) > 1 + field.is_property:
            raise UndecidedError
        return result

    def _is_loaded(self, module: str) -> bool:
        """Only a module that the release lacks is known not to be."""
        if not module.startswith("vllm.") or self._tracer.index.module(module):
            raise UndecidedError
        self._uses_release = True
        return False

    def _subject(self, node: ast.AST, frame: Frame, names: Names) -> Value:
        """What is being inspected, which a helper may have been handed."""
        root = node
        while isinstance(root, ast.Attribute):
            root = root.value
        if not isinstance(names.get(getattr(root, "id", "")), Opaque):
            return self._tracer.value(node, frame)
        if isinstance(node, ast.Attribute):
            owner = self._subject(node.value, frame, names)
            return members.attribute(self._tracer, owner, node.attr)
        return names[getattr(root, "id", "")].value

    def _probe(self, how: str, subject: Value, *arguments: Any) -> Any:
        result = probes.probe(self._tracer, how, subject, *arguments)
        self._uses_release = True
        return result

    def _assigned(self, name: str, home: Frame, assignments: list[Local]) -> Any:
        tracer, everywhere = self._tracer, home.locals.get(name, [])
        if home.parent is None and (symbol := tracer.index.name_in(home.module, name)):  # noqa: SIM102
            if symbol.module is home.module and tracer.index.is_flag(symbol):
                self._uses_release = True
                for entry in tracer.index.patches(symbol)[-1:]:
                    if entry.when or entry.impl:
                        raise UndecidedError
                    return entry.value
        live = [local for local in assignments if tracer.can_run(local.guards)]
        # A flag that is set on both sides of a test of the release stands for that test.
        own = [[g for g in local.guards if g.frame is home] for local in everywhere]
        chosen = len(own) > 1 and any(tracer.holds(g) is not None for found in own for g in found)
        deciding = [g for g in live[-1].guards if g.kind != "block"] if live else []
        settled = all(tracer.holds(guard) for guard in deciding if guard.frame is home)
        if not live or (len(live) > 1 and not (chosen and settled)):
            raise UndecidedError(chosen)
        local = live[-1]
        if local.origin == "import":
            symbol = tracer.imported(local.source, home)
            if chosen and symbol and symbol.kind in ("class", "function", "module"):
                self._uses_release = True
                return symbol
            return self._constant(symbol)
        value = local.node if local.origin == "value" else getattr(local.node, "value", None)
        if value is None or local.origin not in ("value", "annotation"):
            raise UndecidedError
        result = self._evaluate(value, home, {})
        for position in local.path:
            result = result[position]
        self._uses_release |= chosen
        return result

    def _constant(self, symbol: Symbol | None) -> Any:
        if symbol and symbol.package == "vllm" and symbol.name.startswith("__version"):
            version = self._version()
            return version.release if "tuple" in symbol.name else str(version)
        if not (symbol and symbol.module) or symbol.package == "vllm" or symbol.owner:
            raise UndecidedError
        home, assignments = self._tracer.global_assignments(symbol.module, symbol.name)
        return self._assigned(symbol.name, home, assignments)

    def _version(self) -> Version:
        self._uses_release = True
        if self._tracer.setting.version is None:
            raise UndecidedError
        return self._tracer.setting.version

    def _call(self, call: ast.Call, frame: Frame, names: Names) -> Any:
        def arguments(first: int = 0) -> list[Any]:
            return [self._evaluate(argument, frame, names) for argument in call.args[first:]]

        callee = self._tracer.value(call.func, frame)
        path = foreign_path(callee)
        if path in _FUNCTIONS:
            return _FUNCTIONS[path](*arguments())
        is_method = isinstance(call.func, ast.Attribute) and call.func.attr in _ATTRIBUTES
        if is_method and not path.startswith("re."):
            return self._evaluate(call.func, frame, names)(*arguments())
        if path == "builtins.map" and last_name(call.args[0]) == "int":
            return tuple(map(int, *arguments(1)))
        if path.endswith("metadata.version") and arguments() == ["vllm"]:
            return str(self._version())
        if path == "importlib.util.find_spec" and (name := arguments()[0]).startswith("vllm."):
            self._uses_release = True
            return self._tracer.index.module(name)
        if path in probes.FUNCTIONS:
            subject = self._subject(call.args[0], frame, names)
            if path == "builtins.getattr" and arguments(1)[0] == "__version__":
                return self._constant(self._tracer.lookup(subject, "__version__"))
            return self._probe(probes.FUNCTIONS[path], subject, *arguments(1))
        if path.endswith("vllm_version_is"):  # The common helper, from a package not given.
            return self._version() == Version(*arguments())
        if (
            isinstance(callee, Named)
            and callee.symbol.is_upstream
            and last_name(call) == "supports_kw"
        ):
            return self._probe("takes", self._subject(call.args[0], frame, names), *arguments(1))
        if isinstance(callee, (Named, Method)) and callee.symbol.kind == "function":
            return self._helper(callee, call, frame, names)
        self._look_at(call, frame, names)
        raise UndecidedError

    def _look_at(self, call: ast.Call, frame: Frame, names: Names) -> None:
        """A call that cannot be followed still concerns the release if it is given the version."""
        for argument in call.args:
            with suppress(UndecidedError):
                self._evaluate(argument, frame, names)

    def _helper(self, callee: Named | Method, call: ast.Call, frame: Frame, names: Names) -> Any:
        """Follow a function of the plugin's that looks as if it asked about vLLM."""

        def given(node: ast.expr) -> Any:
            with suppress(UndecidedError):
                return self._evaluate(node, frame, names)
            return Opaque(self._subject(node, frame, names))

        function = callee.symbol
        is_asking = not function.is_upstream and any(map(_ASKS_ABOUT_VLLM.search, function.words))
        body = frame_of(function) if is_asking else None
        if body is None or body.function is None:
            self._look_at(call, frame, names)
            raise UndecidedError
        spec, values = body.function.args, list(map(given, call.args))
        listed = [p.arg for p in (*spec.posonlyargs, *spec.args)]
        defaults = zip(listed[::-1], spec.defaults[::-1], strict=False)
        inner: Names = {name: d.value for name, d in defaults if isinstance(d, ast.Constant)}
        listed = listed[isinstance(callee, Method) and callee.bound :]
        inner |= dict(zip(listed, values, strict=False))
        inner |= {item.arg or "": given(item.value) for item in call.keywords}
        if spec.vararg:
            inner[spec.vararg.arg] = tuple(values[len(listed) :])
        return next(iter(self._run(body.function.body, body, inner)), Opaque(None))

    def _run(self, body: list[ast.stmt], frame: Frame, names: Names) -> list[Any]:
        """Returns the result in a list, which is empty if the statements do not return."""
        for statement in body:
            result: list[Any] = []
            if isinstance(statement, ast.Return):
                result = [
                    self._evaluate(statement.value, frame, names) if statement.value else None
                ]
            elif isinstance(statement, ast.Assign):
                self._assign(statement, frame, names)
            elif isinstance(statement, ast.Try):
                succeeds = self._tracer.holds(Guard("try", statement, True, frame))
                self._uses_release |= succeeds is not None
                taken = statement.handlers[0].body if succeeds is False else statement.body
                result = self._run(taken + statement.orelse * (succeeds is not False), frame, names)
            elif isinstance(statement, ast.If):
                result = self._branch(statement, frame, names)
            elif isinstance(statement, (ast.For, ast.While, ast.With)):
                raise UndecidedError
            if result:
                return result
        return []

    def _assign(self, statement: ast.Assign, frame: Frame, names: Names) -> None:
        target = statement.targets[0]
        try:
            value = self._evaluate(statement.value, frame, names)
        except UndecidedError:
            if not isinstance(target, ast.Name):
                raise
            value = Opaque(self._subject(statement.value, frame, names))
        if isinstance(target, ast.Name):
            names[target.id] = value
        elif isinstance(target, ast.Tuple):
            names.update(zip(map(last_name, target.elts), value, strict=False))

    def _branch(self, statement: ast.If, frame: Frame, names: Names) -> list[Any]:
        try:
            taken = bool(self._evaluate(statement.test, frame, names))
        except UndecidedError:
            # Helpers let a setting override the version. Follow the side that reads vLLM's own.
            for side in (statement.body, statement.orelse):
                with suppress(UndecidedError):
                    before = self._uses_release
                    result = self._run(side, frame, names)
                    if self._uses_release and not before:
                        return result
            if self._uses_release and any(isinstance(n, ast.Return) for n in ast.walk(statement)):
                raise
            return []
        return self._run(statement.body if taken else statement.orelse, frame, names)
