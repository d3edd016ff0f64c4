"""Whether code can run on this release, and whether the plugin would catch its failure."""

import ast
import re
from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import Literal, NamedTuple

from hpu_patches.analysis import Module
from hpu_patches.analysis.frames import Frame, Guard
from hpu_patches.analysis.memo import remembered
from hpu_patches.analysis.outline import Binding, import_bindings
from hpu_patches.analysis.scanner import module_frame
from hpu_patches.analysis.syntax import last_name, statements
from hpu_patches.analysis.tracing import literals
from hpu_patches.analysis.tracing.base import Tracing
from hpu_patches.analysis.tracing.decisions import Decision
from hpu_patches.analysis.tracing.scopes import Scope
from hpu_patches.analysis.tracing.values import Named

Failure = Literal["ImportError", "AttributeError", "TypeError", "ValueError"]

_ALSO_CAUGHT_AS = {"ModuleNotFoundError": "ImportError", "RuntimeError": "AttributeError"}
_OF_ANOTHER_RELEASE = {"AttributeError", "ImportError", "ModuleNotFoundError", "TypeError"}
_CATCH_ALL = {"Exception", "BaseException"}
_ABOUT_THE_RELEASE = re.compile(
    r"vllm\w*ver|ver\w*vllm|^signature$|co_varnames|argspec|supports_kw", re.IGNORECASE
)


class Chance(IntEnum):
    """How sure it is that something happens. `min` joins conditions, and `max` alternatives."""

    NEVER = 0
    MAYBE = 1
    SURELY = 2


class Outcome(NamedTuple):
    """How a test comes out if the release alone decides it, and else whether it has a say."""

    result: bool | None = None
    in_doubt: bool = False


@remembered(Outcome())
def outcome(tracer: Tracing, test: ast.AST, frame: Frame) -> Outcome:
    if frame.module.is_upstream:
        return Outcome()
    decision = Decision(tracer)
    result = decision.truth(test, Scope(frame, {}))
    if result is not None:
        return Outcome(result)
    names = (last_name(node) for node in ast.walk(test))
    return Outcome(None, decision.in_doubt or any(map(_ABOUT_THE_RELEASE.search, names)))


def holds(tracer: Tracing, guard: Guard) -> bool | None:
    if guard.kind == "block" or guard.frame.module.is_upstream:
        return None
    if guard.kind == "if":
        result = outcome(tracer, guard.node, guard.frame).result
        return None if result is None else result == guard.taken
    fails = _probe_fails(tracer, guard.node, guard.frame)
    if fails is None:
        return None
    return fails == guard.taken if guard.kind == "except" else not fails


def binding_is_live(tracer: Tracing, module: Module, binding: Binding) -> bool:
    if binding.typing_only:
        return True
    return tracer.can_run(
        g for g in _guards_by_line(module).get(binding.line, ()) if g.kind == "if"
    )


def exposure(tracer: Tracing, guards: Iterable[Guard], failure: Failure | None = None) -> Chance:
    """Whether code behind these guards runs, and a failure in it gets past them."""
    chance = Chance.SURELY
    for guard in guards:
        if guard.kind == "try":
            caught = set(caught_by(guard.node)) if guard.taken else set()
            if failure in caught or (not guard.taken and holds(tracer, guard) is False):
                return Chance.NEVER
            if failure and caught & _CATCH_ALL:
                if _probe_fails(tracer, guard.node, guard.frame):
                    return Chance.NEVER
                chance = Chance.MAYBE
        elif (held := holds(tracer, guard)) is False:
            return Chance.NEVER
        elif held is None and guard.kind == "if":
            if outcome(tracer, guard.node, guard.frame).in_doubt:
                chance = Chance.MAYBE
        elif isinstance(guard.node, ast.Match):
            if outcome(tracer, guard.node.subject, guard.frame) != Outcome():
                chance = Chance.MAYBE
        elif held is None and guard.kind == "except" and guard.taken:  # noqa: SIM102
            # The way of another release: whether the first way fails is not known.
            if _OF_ANOTHER_RELEASE.intersection(_named_by(guard.node)):
                return Chance.NEVER
    return chance


def caught_by(node: ast.AST) -> Iterator[str]:
    """The exceptions that a `try` or a `with suppress(...)` survives."""
    for name in _named_by(node):
        yield from (name, _ALSO_CAUGHT_AS.get(name, name))


def _named_by(node: ast.AST) -> Iterator[str]:
    types: list[ast.expr] = []
    for item in getattr(node, "items", ()):
        types += getattr(item.context_expr, "args", [])
    for handler in getattr(node, "handlers", ()):
        if not isinstance(handler.body[-1], ast.Raise):
            types += getattr(handler.type, "elts", [handler.type or ast.Name("BaseException")])
    return map(last_name, types)


@remembered()
def _probe_fails(tracer: Tracing, node: ast.AST, frame: Frame) -> bool | None:
    """Whether a `try` meets a name that vLLM lacks. None if something else may decide it."""
    caught, body = set(caught_by(node)), getattr(node, "body", [])
    found: list[bool] = []
    if caught & {"ImportError", *_CATCH_ALL}:
        sources = [s for s in _imports(tracer, body, frame) if re.match(r"vllm\b", s)]
        found += [tracer.index.resolve(source) is not None for source in sources]
    if caught & {"AttributeError", *_CATCH_ALL}:
        read = (getattr(statement, "value", None) for statement in body)
        for attribute in (value for value in read if isinstance(value, ast.Attribute)):
            # The owner may itself be imported in this `try`, which is then taken to succeed.
            owner = tracer.value(attribute.value, frame)
            if isinstance(owner, Named) and owner.symbol.is_upstream:
                found.append(tracer.lookup(owner, attribute.attr) is not None)
    if not all(found):
        return True
    calls = any(isinstance(part, ast.Call) for statement in body for part in ast.walk(statement))
    return False if found and not calls else None


def _imports(tracer: Tracing, body: list[ast.stmt], frame: Frame) -> Iterator[str]:
    for statement in statements(body):
        if isinstance(statement, ast.Import):
            yield from (alias.name for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            yield from (source.removesuffix(":*") for _, source in import_bindings(statement))
        elif last_name(call := getattr(statement, "value", None)) == "import_module":
            named = (literals.text(tracer, name, frame) for name in getattr(call, "args", [])[:1])
            yield from filter(None, named)


def _guards_by_line(module: Module) -> dict[int, tuple[Guard, ...]]:
    """The guards of each statement that binds a name at the top level, or in a class there."""
    if Guard not in module.derived:
        top = module_frame(module)
        frames = [top, *(site.frame for site in top.sites if site.frame.is_class)]
        module.derived[Guard] = {
            local.node.lineno: local.guards  # type: ignore[attr-defined]
            for frame in dict.fromkeys(frames)
            for assignments in frame.locals.values()
            for local in assignments
        }
    return module.derived[Guard]
