"""The `plugin` and `platform` sections, from the platform's entry point and its class."""

import ast
import builtins
import copy
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from hpu_patches.analysis import Index, Symbol
from hpu_patches.analysis.frames import Frame, Site
from hpu_patches.analysis.mutations import Mutation, reference_to
from hpu_patches.analysis.scanner import frame_of
from hpu_patches.analysis.syntax import FUNCTIONS, Function, effective_body, is_constant, last_name
from hpu_patches.analysis.tracing import literals
from hpu_patches.analysis.tracing.tracer import Tracer
from hpu_patches.manifest import Reference
from hpu_patches.repair.scan.circumstances import Circumstances
from hpu_patches.repair.scan.entries import NOT_JSON, DraftEntry, StaysError, json_value

_BINDERS = {"classmethod", "staticmethod", "property"}


@dataclass(frozen=True)
class Platform:
    """The function that vLLM calls, and the one class whose name it returns."""

    function: Symbol
    cls: Symbol

    @property
    def section(self) -> dict[str, str]:
        """A function that does more than name the class becomes `activate`."""
        assert self.function.function is not None
        body = effective_body(self.function.function)
        is_bare = len(body) == 1 and isinstance(getattr(body[0], "value", None), ast.Constant)
        return {"platform": self.cls.target} | (
            {} if is_bare else {"activate": self.function.target}
        )


def find_platform(function: Symbol, tracer: Tracer) -> Platform | None:
    """None unless the entry point returns one class's name, or else None."""
    frame = frame_of(function)
    if frame is None or frame.function is None:
        return None
    results = [r for site in frame.returns for r in _results(getattr(site.node, "value", None))]
    index, names = tracer.index, {literals.text(tracer, result, frame) for result in results}
    if len(names) != 1 or not isinstance(name := names.pop(), str):
        return None
    cls = index.resolve(str(reference_to(name, index)))
    is_ours = cls is not None and cls.kind == "class" and not cls.is_upstream and not cls.owner
    return Platform(function, cls) if cls and is_ours else None


def _results(node: ast.expr | None) -> Iterator[ast.expr]:
    if isinstance(node, ast.IfExp):
        yield from (*_results(node.body), *_results(node.orelse))
    elif node is not None and not is_constant(node, None):
        yield node


class Members:
    """The platform class's overrides. `early` are the frames that run before it is registered."""

    def __init__(self, platform: Platform, index: Index, early: Collection[Frame]) -> None:
        frame = frame_of(platform.cls)
        assert frame is not None
        self._frame, self._index = frame, index
        self._bases = index.mro(platform.cls)[1:]
        self._needed_early = {
            site.node.attr
            for early_frame in early
            for site in early_frame.sites
            if isinstance(site.node, ast.Attribute)
            and site.frame.functions[:1] == early_frame.functions[:1]
            and last_name(site.node.value) in ("cls", platform.cls.name)
        }

    def overrides(self) -> Iterator[Mutation]:
        """Each statement of the class that takes the place of a member of vLLM's."""
        for statement in getattr(self._frame.node, "body", []):
            inherited = self._index.inherited(self._bases, member_name(statement))
            if inherited and inherited.is_upstream:
                node = ast.copy_location(ast.Name(member_name(statement)), statement)
                site = Site(node, self._frame, (), None, statement)
                yield Mutation(site, node, "assign", Reference.parse(inherited.target))

    def entry(self, override: Mutation) -> DraftEntry:
        """Raises StaysError."""
        statement = override.site.statement
        name, module = member_name(statement), override.module
        if name in self._needed_early:
            raise StaysError("the plugin uses it before the platform is registered")
        in_body = (site.node for site in self._frame.sites if site.frame is self._frame)
        if len(self._frame.locals[name]) > 1 or any(getattr(n, "id", "") == name for n in in_body):
            raise StaysError("the class's own body uses its name")
        fields: dict[str, Any] = {"target": str(override.target)}
        entry = DraftEntry("platform", fields, [override], [], Circumstances("register"))
        if not isinstance(statement, FUNCTIONS):
            if (value := json_value(getattr(statement, "value", None))) is NOT_JSON:
                raise StaysError("its value is not a literal")
            fields |= {"action": "set", "value": value}
            return entry
        self._check_movable(statement, self._index.resolve(str(override.target)))
        is_taken = name in module.scope or hasattr(builtins, name) or name.startswith("__")
        entry.new_name = f"platform_{name.strip('_')}" if is_taken else name
        moved = copy.copy(statement)
        moved.name, moved.decorator_list = entry.new_name, []
        entry.definition = ast.unparse(moved)
        fields |= {"action": "replace", "impl": f"{module.name}:{entry.new_name}"}
        return entry

    def _check_movable(self, method: Function, upstream: Symbol | None) -> None:
        """A method becomes a plain function beside the class, and the loader binds it."""
        decorators = {last_name(decorator) for decorator in method.decorator_list}
        if decorators - _BINDERS:
            raise StaysError(f"it has the decorator `{min(decorators - _BINDERS)}`")
        if upstream is None or upstream.kind != "function":
            raise StaysError("vLLM's member is not a method")
        if decorators != _BINDERS.intersection(upstream.decorators):
            raise StaysError("it is not the same kind of method as vLLM's")
        names = {last_name(node) for node in ast.walk(method)}
        if names & {"super", "__class__"} or any(re.fullmatch(r"__\w*[^_]_?", n) for n in names):
            raise StaysError("it uses `super()` or a private name, so it needs its class")


def member_name(statement: ast.stmt) -> str:
    """The one name that a statement of a class's body gives a value, or ""."""
    if isinstance(statement, FUNCTIONS):
        return statement.name
    if isinstance(statement, ast.AnnAssign) and statement.value:
        return getattr(statement.target, "id", "")
    targets = statement.targets if isinstance(statement, ast.Assign) else []
    return getattr(targets[0], "id", "") if len(targets) == 1 else ""
