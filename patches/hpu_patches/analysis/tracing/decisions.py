"""Decide the tests by which a plugin tells releases apart: versions, `hasattr` and the like."""

import ast
import re
from contextlib import suppress
from typing import Any

from packaging.version import Version

from hpu_patches.analysis import Symbol
from hpu_patches.analysis.frames import Frame, Guard, Local
from hpu_patches.analysis.scanner import frame_of
from hpu_patches.analysis.syntax import dotted, first_parameter, is_constant, last_name
from hpu_patches.analysis.tracing import operations, probes
from hpu_patches.analysis.tracing.base import Tracing
from hpu_patches.analysis.tracing.evaluation import Evaluator
from hpu_patches.analysis.tracing.scopes import Ending, Opaque, Scope, UndecidedError
from hpu_patches.analysis.tracing.values import Instance, Method, Named, Value, foreign_path
from hpu_patches.manifest import Patch

# Only a helper that has such a word is worth going through.
_ASKS_ABOUT_VLLM = re.compile(
    r"(?i:version)|^(hasattr|getattr|find_spec|signature|fields|vars|dir|ImportError|__\w+__)$"
    r"|^(getfullargspec|supports_kw)$"
)


class Decision(Evaluator):
    """One test. `in_doubt` is set if the release plays a part that could not be worked out."""

    def __init__(self, tracer: Tracing) -> None:
        super().__init__(tracer)
        self._uses_release = self._is_under_way = False
        self.in_doubt = False

    def simple_truth(self, test: ast.AST, scope: Scope) -> bool | None:
        if self._is_under_way:
            return super().simple_truth(test, scope)
        if last_name(test) == "TYPE_CHECKING" or is_constant(test, False):
            return False
        self._uses_release, self._is_under_way = False, True
        try:
            outcome = bool(self.constant(test, scope))
        except UndecidedError as error:
            self.in_doubt |= self._uses_release or error.concerns_release
            return None
        finally:
            self._is_under_way = False
        # A plain constant, such as DEBUG = False, may be changed by anybody at run time.
        return outcome if self._uses_release else None

    def name(self, node: ast.Name, scope: Scope) -> Any:
        return self._chosen(node.id, *self.tracer.bound_to(node, scope.frame))

    def variable(self, symbol: Symbol | None) -> Any:
        if symbol and symbol.package == "vllm" and symbol.name.startswith("__version"):
            version = self._version()
            return version.release if "tuple" in symbol.name else str(version)
        if not (symbol and symbol.module) or symbol.package == "vllm" or symbol.owner:
            raise UndecidedError
        return self._chosen(
            symbol.name, *self.tracer.global_assignments(symbol.module, symbol.name)
        )

    def attribute(self, node: ast.Attribute, scope: Scope) -> Any:
        if node.attr in probes.LISTINGS:
            return self._probe(node.attr, self.traced(node.value, scope))
        if node.attr == "co_varnames" and isinstance(node.value, ast.Attribute):
            return self._probe(node.attr, self.traced(node.value.value, scope))
        if node.attr == "args" and last_name(node.value) == "getfullargspec":
            return self.constant(node.value, scope).args
        if node.attr in operations.ATTRIBUTES:
            return getattr(self.constant(node.value, scope), node.attr)
        return super().attribute(node, scope)

    def member(self, owner: Value, name: str) -> Any:
        symbol = self.tracer.lookup(owner, name)
        if symbol and symbol.owner and symbol.module and not symbol.is_upstream:
            return self._field(symbol, symbol.owner)
        return self.variable(symbol)

    def compare(self, node: ast.Compare, scope: Scope) -> Any:
        if dotted(node.comparators[0]) != "sys.modules":
            return super().compare(node, scope)
        # Only a module that the release lacks is known not to be loaded.
        module = self.constant(node.left, scope)
        if not module.startswith("vllm.") or self.tracer.index.module(module):
            raise UndecidedError
        self._uses_release = True
        return isinstance(node.ops[0], ast.NotIn)

    def call(self, call: ast.Call, scope: Scope) -> Any:
        if isinstance(call.func, ast.Attribute) and call.func.attr in operations.ATTRIBUTES:
            if not foreign_path(self.tracer.value(call.func, scope.frame)).startswith("re."):
                return self.constant(call.func, scope)(*self.arguments(call, scope))
        elif last_name(call) == "supports_kw":
            callee = self.tracer.value(call.func, scope.frame)
            if isinstance(callee, Named) and callee.symbol.is_upstream:
                subject = self.traced(call.args[0], scope)
                return self._probe("takes", subject, *self.arguments(call, scope, 1))
        return super().call(call, scope)

    def foreign_call(self, path: str, call: ast.Call, scope: Scope) -> Any:
        if path.endswith("metadata.version") and self.arguments(call, scope) == ["vllm"]:
            return str(self._version())
        if path.endswith("vllm_version_is"):  # The common helper, from a package not given.
            return self._version() == Version(*self.arguments(call, scope))
        if path == "importlib.util.find_spec":
            if (name := self.constant(call.args[0], scope)).startswith("vllm."):
                self._uses_release = True
                return self.tracer.index.module(name)
        elif path in probes.FUNCTIONS:
            subject = self.traced(call.args[0], scope)
            rest = [self.constant(argument, scope) for argument in call.args[1:]]
            if path == "builtins.getattr" and rest[0] == "__version__":
                return self.variable(self.tracer.lookup(subject, "__version__"))
            return self._probe(probes.FUNCTIONS[path], subject, *rest)
        return super().foreign_call(path, call, scope)

    def is_followed(self, callee: Value) -> bool:
        """Building an object asks nothing about the release, whatever its `__init__` looks at."""
        symbol = getattr(callee, "symbol", None)
        if symbol is None or symbol.kind == "class" or not super().is_followed(callee):
            return False
        return any(map(_ASKS_ABOUT_VLLM.search, symbol.words))

    def unfollowed_call(self, call: ast.Call, scope: Scope) -> Any:
        """A call that cannot be followed still concerns the release if it is given the version."""
        for argument in call.args:
            with suppress(UndecidedError):
                self.constant(argument, scope)
        raise UndecidedError

    def attempt(self, node: ast.Try, scope: Scope) -> Ending:
        succeeds = self.tracer.holds(Guard("try", node, True, scope.frame))
        self._uses_release |= succeeds is not None
        if succeeds is False:
            return self.run(node.handlers[0].body, scope)
        return super().attempt(node, scope)

    def either_way(self, node: ast.If, scope: Scope) -> Ending:
        """Helpers let a setting override the version. Follow the side that reads vLLM's own."""
        for side in (node.body, node.orelse):
            with suppress(UndecidedError):
                used_it = self._uses_release
                ending = self.run(side, scope)
                if self._uses_release and not used_it:
                    return ending
        if self._uses_release and any(isinstance(n, ast.Return) for n in ast.walk(node)):
            raise UndecidedError
        return Ending()

    def _field(self, field: Symbol, cls: Symbol) -> Any:
        """A flag in one of the plugin's classes. It counts only if the release decides it."""
        outer, self._uses_release = self._uses_release, False
        try:
            result = self._first_value(field, cls)
            if not self._uses_release:
                raise UndecidedError
        finally:
            self._uses_release |= outer
        # Another method, a subclass or other code may give it another value.
        own_sites = self.tracer.own_sites
        places = [*own_sites("sets", field.name), *own_sites("defines", field.name)]
        if len(places) > 1 + field.is_property:
            raise UndecidedError
        return result

    def _first_value(self, field: Symbol, cls: Symbol) -> Any:
        if field.is_property and self.is_followed(getter := Method(field, Instance(cls), True)):
            return self.invoke(Opaque(getter), [], {})
        binding = field.bindings[0]
        is_late = binding.kind == "attribute"
        home = frame_of(self.tracer.index.own_member(cls, binding.detail) if is_late else cls)
        this = f"{first_parameter(home.function)}." if home and home.function else ""
        if home is None or (name := this + field.name) not in home.locals:
            raise UndecidedError
        return self._chosen(name, home, home.locals[name])

    def _chosen(self, name: str, home: Frame, assignments: list[Local]) -> Any:
        """The value of the one assignment that counts on this release."""
        if entry := self._entry_that_sets(name, home):
            if entry.when or entry.impl:
                raise UndecidedError
            return entry.value
        live = [local for local in assignments if self.tracer.can_run(local.guards)]
        is_chosen = self._is_set_by_release(name, home)
        if not live or (len(live) > 1 and not (is_chosen and self._surely_runs(live[-1], home))):
            raise UndecidedError(is_chosen)
        local = live[-1]
        if is_chosen and local.origin == "import":
            symbol = self.tracer.imported(local.source, home)
            if symbol and symbol.kind in ("class", "function", "module"):
                self._uses_release = True
                return symbol
        result = self.assigned(local, Scope(home, {}))
        self._uses_release |= is_chosen
        return result

    def _entry_that_sets(self, name: str, home: Frame) -> Patch | None:
        """A constant that an entry sets on some release depends on the release on all of them."""
        index = self.tracer.index
        symbol = None if home.parent else index.name_in(home.module, name)
        if not (symbol and symbol.module is home.module and index.is_flag(symbol)):
            return None
        self._uses_release = True
        return next(reversed(index.patches(symbol)), None)

    def _is_set_by_release(self, name: str, home: Frame) -> bool:
        """A flag that is set on both sides of a test of the release stands for that test."""
        everywhere = home.locals.get(name, [])
        guards = (guard for local in everywhere for guard in local.guards if guard.frame is home)
        return len(everywhere) > 1 and any(self.tracer.holds(g) is not None for g in guards)

    def _surely_runs(self, local: Local, home: Frame) -> bool:
        deciding = (g for g in local.guards if g.kind != "block" and g.frame is home)
        return all(map(self.tracer.holds, deciding))

    def _probe(self, how: str, subject: Value, *arguments: Any) -> Any:
        result = probes.probe(self.tracer, how, subject, *arguments)
        self._uses_release = True
        return result

    def _version(self) -> Version:
        self._uses_release = True
        if self.tracer.setting.version is None:
            raise UndecidedError
        return self.tracer.setting.version
