"""Decide the tests by which a plugin tells releases apart: versions, `hasattr` and the like.

Only whitelisted operations on strings, numbers and versions are computed. No plugin code runs.
"""

import ast
import operator
import re
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from hpu_patches.analysis import Symbol
from hpu_patches.analysis.syntax import last_name
from hpu_patches.analysis.tracing.frames import Frame, Local
from hpu_patches.analysis.tracing.values import Instance, Method, Named, foreign_path

if TYPE_CHECKING:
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
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "packaging.version.Version": Version,
    "packaging.version.parse": Version,
    "packaging.specifiers.SpecifierSet": SpecifierSet,
    **{f"builtins.{kind.__name__}": kind for kind in (bool, int, list, str, tuple)},
}
_ATTRIBUTES = {
    *("base_version", "contains", "endswith", "is_devrelease", "is_prerelease", "lstrip", "major"),
    *("micro", "minor", "partition", "public", "release", "removeprefix", "split", "startswith"),
}
_ASKS_ABOUT_VLLM = re.compile(r"version|hasattr|find_spec|signature", re.IGNORECASE)
_MAX_STEPS = 2000
_MAX_DEPTH = 40
Names = dict[str, Any]


class _UnknownError(Exception):
    pass


class Facts:
    """One decision. `in_doubt` is set if the release plays a part that could not be worked out."""

    def __init__(self, tracer: "Tracer") -> None:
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
        if last_name(test) == "TYPE_CHECKING":
            return False
        self._uses_release = False
        try:
            outcome = bool(self._evaluate(test, frame, {}))
        except _UnknownError:
            self.in_doubt |= self._uses_release
            return None
        # A plain constant, such as DEBUG = False, may be changed by anybody at run time.
        return outcome if self._uses_release else None

    def _evaluate(self, node: ast.AST, frame: Frame, names: Names) -> Any:
        self._steps += 1
        self._depth += 1
        try:
            if self._steps > _MAX_STEPS or self._depth > _MAX_DEPTH:
                raise _UnknownError
            return self._compute(node, frame, names)
        except (TypeError, ValueError, LookupError, AttributeError) as error:
            raise _UnknownError from error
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
            return names[node.id] if node.id in names else self._name(node, frame)
        if isinstance(node, ast.Attribute):
            if node.attr in _ATTRIBUTES or node.attr == "parameters":
                owner = inner(node.value)
                return owner if node.attr == "parameters" else getattr(owner, node.attr)
            return self._constant(self._tracer.symbol(node, frame))
        if isinstance(node, ast.Compare):
            sides = [inner(side) for side in (node.left, *node.comparators)]
            pairs = zip(node.ops, sides, sides[1:], strict=False)
            return all(_COMPARISONS[type(op)](left, right) for op, left, right in pairs)
        if isinstance(node, ast.BoolOp):
            values = list(map(inner, node.values))
            return any(values) if isinstance(node.op, ast.Or) else all(values)
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return not inner(node.operand)
        if isinstance(node, ast.Subscript):
            return inner(node.value)[inner(node.slice)]
        if isinstance(node, ast.Slice):
            return slice(inner(node.lower), inner(node.upper), inner(node.step))
        if isinstance(node, (ast.GeneratorExp, ast.ListComp)) and len(node.generators) == 1:
            clause = node.generators[0]
            scopes = [{**names, last_name(clause.target): item} for item in inner(clause.iter)]
            kept = [s for s in scopes if all(self._evaluate(t, frame, s) for t in clause.ifs)]
            return tuple(self._evaluate(node.elt, frame, scope) for scope in kept)
        if isinstance(node, ast.Call):
            return self._call(node, frame, names)
        raise _UnknownError

    def _name(self, node: ast.Name, frame: Frame) -> Any:
        home, assignments = self._tracer.reaching(node, frame)
        if home is None:
            home = self._tracer.scans.module(frame.module)
            assignments = home.locals.get(node.id, [])
        return self._assigned(node.id, home, assignments)

    def _assigned(self, name: str, home: Frame, assignments: list[Local]) -> Any:
        guards, everywhere = self._tracer.guards, home.locals.get(name, [])
        live = [local for local in assignments if guards.can_run(local.guards)]
        # A flag that is set on both sides of a test of the release stands for that test.
        chosen = any(guards.holds(g) is not None for local in everywhere for g in local.guards)
        settled = live and all(guards.holds(guard) for guard in live[-1].guards)
        if not live or (len(live) > 1 and not (chosen and settled)):
            raise _UnknownError
        local = live[-1]
        if local.origin == "import":
            symbol = self._tracer.imported(local.source, home)
            if chosen and len(everywhere) > 1 and symbol and symbol.kind in ("class", "function"):
                self._uses_release = True
                return symbol
            return self._constant(symbol)
        value = local.node if local.origin == "value" else getattr(local.node, "value", None)
        if value is None or local.path or local.origin not in ("value", "annotation"):
            raise _UnknownError
        result = self._evaluate(value, home, {})
        self._uses_release |= chosen and len(everywhere) > 1
        return result

    def _constant(self, symbol: Symbol | None) -> Any:
        if symbol and symbol.package == "vllm" and symbol.name.startswith("__version"):
            version = self._version()
            return version.release if "tuple" in symbol.name else str(version)
        if not (symbol and symbol.module) or symbol.package == "vllm" or symbol.owner:
            raise _UnknownError
        home = self._tracer.scans.module(symbol.module)
        return self._assigned(symbol.name, home, home.locals.get(symbol.name, []))

    def _version(self) -> Version:
        self._uses_release = True
        if self._tracer.release.known_version is None:
            raise _UnknownError
        return self._tracer.release.known_version

    def _call(self, call: ast.Call, frame: Frame, names: Names) -> Any:
        def arguments() -> list[Any]:
            return [self._evaluate(argument, frame, names) for argument in call.args]

        if isinstance(call.func, ast.Attribute) and call.func.attr in _ATTRIBUTES:
            return self._evaluate(call.func, frame, names)(*arguments())
        callee = self._tracer.value(call.func, frame)
        path = foreign_path(callee)
        if path in _FUNCTIONS:
            return _FUNCTIONS[path](*arguments())
        if path == "builtins.map" and last_name(call.args[0]) == "int":
            return tuple(map(int, self._evaluate(call.args[1], frame, names)))
        if path.endswith("metadata.version") and arguments() == ["vllm"]:
            return str(self._version())
        if path == "importlib.util.find_spec" and (name := arguments()[0]).startswith("vllm."):
            self._uses_release = True
            return self._tracer.index.module(name)
        if path in ("builtins.hasattr", "inspect.signature"):
            return self._inspect(call, frame, names)
        if path.endswith("vllm_version_is"):  # The common helper, from a package not given.
            return self._version() == Version(*arguments())
        if isinstance(callee, Named) and callee.symbol.package != "vllm":
            body = self._tracer.scans.function(callee.symbol)
            if body and body.function and _ASKS_ABOUT_VLLM.search(callee.symbol.source):
                given = dict(
                    zip((p.arg for p in body.function.args.args), arguments(), strict=False)
                )
                given |= {k.arg or "": self._evaluate(k.value, frame, names) for k in call.keywords}
                for result in self._run(body.function.body, body, given):
                    return result
        raise _UnknownError

    def _inspect(self, call: ast.Call, frame: Frame, names: Names) -> Any:
        index, subject = self._tracer.index, self._tracer.value(call.args[0], frame)
        if not isinstance(subject, (Named, Instance, Method)) or subject.symbol.kind == "unknown":
            raise _UnknownError
        if len(call.args) == 1:
            signature = index.signature(subject.symbol)
            self._uses_release |= subject.symbol.package == "vllm"
            return signature.names  # type: ignore[union-attr]
        found = index.member(subject.symbol, self._evaluate(call.args[1], frame, names))
        # An object may lack an attribute until some method sets it, or be of a subclass.
        if found is None and subject.symbol.package == "vllm" and isinstance(subject, Named):
            self._uses_release = True
            return False
        if found and found.package == "vllm" and found.kind != "unknown":
            set_late = found.binding and found.binding.detail not in ("", "__init__")
            if not (found.kind == "attribute" and (set_late or isinstance(subject, Named))):
                self._uses_release = True
                return True
        raise _UnknownError

    def _run(self, body: list[ast.stmt], frame: Frame, names: Names) -> list[Any]:
        """Follow a small helper. Returns its result in a list, which is empty if it falls off."""
        for statement in body:
            result: list[Any] = []
            if isinstance(statement, ast.Return) and statement.value:
                result = [self._evaluate(statement.value, frame, names)]
            elif isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Name):
                names[statement.targets[0].id] = self._evaluate(statement.value, frame, names)
            elif isinstance(statement, ast.Try):
                result = self._run(statement.body, frame, names)
            elif isinstance(statement, ast.If):
                result = self._branch(statement, frame, names)
            if result:
                return result
        return []

    def _branch(self, statement: ast.If, frame: Frame, names: Names) -> list[Any]:
        try:
            taken = self._evaluate(statement.test, frame, names)
        except _UnknownError:
            # Helpers let a setting override the version. Follow the side that reads vLLM's own.
            for side in (statement.body, statement.orelse):
                with suppress(_UnknownError):
                    before = self._uses_release
                    result = self._run(side, frame, names)
                    if self._uses_release and not before:
                        return result
            return []
        return self._run(statement.body if taken else statement.orelse, frame, names)
