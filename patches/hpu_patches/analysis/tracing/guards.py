"""Whether code can run on this release, and whether the plugin would catch its failure."""

import ast
import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Literal

from hpu_patches.analysis import Module
from hpu_patches.analysis.outline import Binding, import_bindings
from hpu_patches.analysis.syntax import last_name, parse_expression, statements, string
from hpu_patches.analysis.tracing.facts import Facts
from hpu_patches.analysis.tracing.frames import Frame, Guard, Site

if TYPE_CHECKING:
    from hpu_patches.analysis.tracing.tracer import Tracer

Failure = Literal["ImportError", "AttributeError", "TypeError", "ValueError"]
Exposure = Literal["certain", "doubtful", "guarded"]

_ALSO_CAUGHT_AS = {"ModuleNotFoundError": "ImportError", "RuntimeError": "AttributeError"}
_ABOUT_THE_RELEASE = re.compile(r"vllm\w*ver|ver\w*vllm|signature\(|co_varnames", re.IGNORECASE)


class Guards:
    def __init__(self, tracer: "Tracer") -> None:
        self._tracer = tracer
        self._outcomes: dict[ast.AST, bool | None] = {}
        self._doubtful: set[ast.AST] = set()

    def outcome(self, test: ast.AST, frame: Frame) -> bool | None:
        """How a test comes out, if the release alone decides it."""
        if test not in self._outcomes:
            self._outcomes[test] = None
            if frame.module.package.name != "vllm":
                facts = Facts(self._tracer)
                self._outcomes[test] = facts.decide(test, frame)
                if self._outcomes[test] is None and (
                    facts.in_doubt or _ABOUT_THE_RELEASE.search(ast.unparse(test))
                ):
                    self._doubtful.add(test)
        return self._outcomes[test]

    def can_run(self, guards: Sequence[Guard]) -> bool:
        """Whether the code is reached, and an assignment in it takes effect."""
        return all(self.holds(guard) is not False for guard in guards)

    def holds(self, guard: Guard) -> bool | None:
        if guard.kind == "if":
            outcome = self.outcome(guard.node, guard.frame)
            return None if outcome is None else outcome == guard.taken
        fails = self._import_fails(guard)
        if fails is None:
            return None
        return fails == guard.taken if guard.kind == "except" else not fails

    def binding_is_live(self, module: Module, binding: Binding) -> bool:
        frame = self._tracer.scans.module(module)
        tests = ((parse_expression(test), taken) for test, taken in binding.conditions)
        return binding.typing_only or all(
            test is None or self.outcome(test, frame) in (taken, None) for test, taken in tests
        )

    def exposure(self, site: Site, failure: Failure | None = None) -> Exposure:
        """Whether a failure at this site would stop the plugin."""
        exposure: Exposure = "certain"
        for guard in site.guards:
            if guard.kind == "try":
                caught = set(_caught(guard.node)) if guard.taken else set()
                if failure in caught or (not guard.taken and self.holds(guard) is False):
                    return "guarded"
                if failure and caught & {"Exception", "BaseException"}:
                    if self._import_fails(guard):
                        return "guarded"
                    exposure = "doubtful"
            elif self.holds(guard) is False:
                return "guarded"
            elif guard.node in self._doubtful:
                exposure = "doubtful"
            elif guard.kind == "except" and guard.taken and self.holds(guard) is None:
                # The way of another release: whether the first way fails is not known.
                caught = set(_caught(guard.node))
                if caught & {"AttributeError", "TypeError", "ImportError"}:
                    return "guarded"
        return exposure

    def _import_fails(self, guard: Guard) -> bool | None:
        """Whether a `try` meets a missing vLLM name. None if it imports nothing from vLLM."""
        if guard.node not in self._outcomes:
            self._outcomes[guard.node] = None
            if {"ImportError", "Exception", "BaseException"} & set(_caught(guard.node)):
                sources = [s for s in _imports(guard.node) if re.match(r"vllm\b", s)]
                fails = any(self._tracer.index.resolve(source) is None for source in sources)
                body = getattr(guard.node, "body", [])
                only_imports = not any(isinstance(n, ast.Call) for s in body for n in ast.walk(s))
                if fails or (sources and only_imports):
                    self._outcomes[guard.node] = fails
        return self._outcomes[guard.node]


def _imports(node: ast.AST) -> Iterator[str]:
    for statement in statements(getattr(node, "body", [])):
        if isinstance(statement, ast.Import):
            yield from (alias.name for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            yield from (source.removesuffix(":*") for _, source in import_bindings(statement))
        elif last_name(call := getattr(statement, "value", None)) == "import_module":
            yield from filter(None, map(string, getattr(call, "args", [])[:1]))


def _caught(node: ast.AST) -> Iterator[str]:
    """The exceptions that a `try` or a `with suppress(...)` survives."""
    types: list[ast.expr] = []
    for item in getattr(node, "items", ()):
        types += getattr(item.context_expr, "args", [])
    for handler in getattr(node, "handlers", ()):
        if not isinstance(handler.body[-1], ast.Raise):
            types += getattr(handler.type, "elts", [handler.type or ast.Name("BaseException")])
    for name in map(last_name, types):
        yield from (name, _ALSO_CAUGHT_AS.get(name, name))
