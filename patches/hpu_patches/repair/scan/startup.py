"""Follow a plugin's imports and calls from its entry points, to learn when each mutation runs."""

import ast
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

from hpu_patches.analysis import Index, Module
from hpu_patches.analysis.frames import Frame, Position, Site, end_of, start_of
from hpu_patches.analysis.mutations import Mutation, reference_to
from hpu_patches.analysis.mutations.meanings import Reader, assignments, rounds
from hpu_patches.analysis.outline import import_bindings
from hpu_patches.analysis.scanner import frame_of, module_frame, opened_by
from hpu_patches.analysis.syntax import FUNCTIONS, last_name
from hpu_patches.manifest import Phase, Reference
from hpu_patches.repair.scan.circumstances import Circumstances, Conditions, any_of
from hpu_patches.sources.entry_points import GENERAL_GROUP, PLATFORM_GROUP, EntryPoint

_GENERAL_PHASE = Reference("vllm.plugins", "load_general_plugins")


class Step(NamedTuple):
    """A site that holds mutations, or that runs other modules or functions of the plugin's."""

    site: Site
    leads_to: list[Frame]


class Startup:
    """With no entry points, whatever nothing else imports or calls is taken to be one.

    `platform` holds the platform class, and vLLM imports it as soon as it has the name.
    """

    def __init__(
        self,
        index: Index,
        modules: Sequence[Module],
        mutations: Sequence[Mutation],
        entry_points: Sequence[EntryPoint],
        platform: Module | None,
        conditions: Conditions,
    ) -> None:
        self._index, self._conditions = index, conditions
        self._mutating = {mutation.site for mutation in mutations}
        self._steps = cache(self._find_steps)
        self._ways: dict[Site, list[Circumstances]] = defaultdict(list)
        self._entered: dict[Frame, set[object]] = defaultdict(set)
        #: The sites of the mutations that start-up may reach, in the order in which it does.
        self.order: dict[Site, int] = {}
        #: The modules and functions that may run in each phase. Each has the positions in it from
        #: which on so many of `order` have run.
        self.frames: dict[Phase, dict[Frame, dict[Position, int]]] = defaultdict(dict)
        tops = [module_frame(module) for module in modules if not module.fault]
        functions = [frame for top in tops for frame in _functions_in(top)]
        for point in sorted(entry_points, key=lambda point: point.group != PLATFORM_GROUP):
            self._enter_at(point)
            for frame in self._imported(platform.name) if platform else ():
                self._enter(frame, Circumstances("register"), {})
        steps = (step for frame in (*tops, *functions) for step in self._steps(frame))
        referenced = {frame for step in steps for frame in step.leads_to}
        for frame in () if entry_points else _possible_entry_points(tops, functions, referenced):
            notes = (f"done only when `{frame.qualname}` runs",) if frame.function else ()
            self._enter(frame, Circumstances(review=notes), {})
        for hook in (mutation for mutation in mutations if mutation.target == _GENERAL_PHASE):
            self._enter_through(hook)
        # The start of a chain of calls says the most about when it runs.
        for frame in sorted((*functions, *tops), key=lambda frame: frame in referenced):
            if frame not in self._entered:
                self._enter(frame, Circumstances(obstacle=_why_late(frame), is_late=True), {})

    def circumstances(self, mutation: Mutation) -> Circumstances:
        return any_of(self._ways[mutation.site])

    def follows(self, site: Site, mutation: Mutation) -> bool:
        """Whether a site runs after a mutation, and in the same phase."""
        frames = self.frames[self.circumstances(mutation).phase]
        progress = frames.get(scope_of(site), {})
        counts = (count for position, count in progress.items() if position <= start_of(site.node))
        return max(counts, default=0) > self.order[mutation.site]

    def _enter_at(self, point: EntryPoint) -> None:
        if point.group not in (PLATFORM_GROUP, GENERAL_GROUP):
            return
        way = Circumstances("register" if point.group == PLATFORM_GROUP else "load_general_plugins")
        function = frame_of(self._index.resolve(point.value))
        for frame in self._imported(point.value.partition(":")[0]):
            self._enter(frame, way, {})
        if function and function.function:
            self._enter(function, way, _arguments(ast.Call(ast.Name(""), [], []), function))

    def _enter_through(self, hook: Mutation) -> None:
        """A function in the place of vLLM's `load_general_plugins` runs in that phase."""
        function = hook.expression and self._callee(hook.expression, Reader(hook.site.frame))
        for way in list(self._ways[hook.site]):
            if function and way.phase == "register":
                self._enter(function, replace(way, phase="load_general_plugins"), {})

    def _enter(self, frame: Frame, way: Circumstances, arguments: Mapping[str, Any]) -> None:
        key = replace(way, obstacle=way.obstacle[:1], review=()), repr(arguments)
        if key in self._entered[frame]:
            return
        self._entered[frame].add(key)
        progress = {(0, 0): len(self.order)}
        if not (way.is_late or way.never):
            self.frames[way.phase].setdefault(frame, progress)
        for site, leads_to in self._steps(frame):
            inner = way.then(self._conditions.of(site, arguments))
            if site in self._mutating:
                self._ways[site].append(inner)
                if not (inner.is_late or inner.never):
                    self.order.setdefault(site, len(self.order))
            for callee in leads_to:
                self._enter(callee, inner, _arguments(site.node, callee))
            progress[end_of(site.statement)] = len(self.order)

    def _find_steps(self, frame: Frame) -> list[Step]:
        own = (site for site in frame.sites if site.frame.functions[:1] == frame.functions[:1])
        steps = (Step(site, list(self._leads_to(site))) for site in own)
        return [step for step in steps if step.leads_to or step.site in self._mutating]

    def _leads_to(self, site: Site) -> Iterator[Frame]:
        node, module = site.node, site.frame.module
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names = [module.absolute(s).replace(":", ".") for _, s in import_bindings(node)]
        elif isinstance(node, ast.Call) and last_name(node) == "import_module":
            names = [reader.path(node) or "" for reader in rounds(site)]
        elif isinstance(node, ast.Call):
            callees = filter(None, (self._callee(node.func, reader) for reader in rounds(site)))
            # Calling a generator or a coroutine runs none of it.
            yield from (f for f in callees if type(f.node) is ast.FunctionDef and not f.yields)
        for frame in (frame for name in names for frame in self._imported(name)):
            # A module's own packages have been imported before it.
            if not f"{module.name}.".startswith(f"{frame.module.name}."):
                yield frame

    def _imported(self, name: str) -> Iterator[Frame]:
        parts = name.split(".")
        package = self._index.packages.get(parts[0]) if parts[0] != "vllm" else None
        for length in range(1, len(parts) + 1) if package else ():
            if package and (module := package.module(".".join(parts[:length]))):
                yield module_frame(module)

    def _callee(self, function: ast.expr, reader: Reader) -> Frame | None:
        if isinstance(function, ast.Name):
            home, reaching = assignments(function, reader.frame)
            if len(reaching) == 1 and reaching[0].origin == "def":
                return opened_by(home.module, reaching[0].node)
        path = reader.path(function) or "vllm"
        if path.partition(".")[0] not in self._index.packages.keys() - {"vllm"}:
            return None
        symbol = self._index.resolve(str(reference_to(path, self._index)))
        return frame_of(symbol) if symbol and not symbol.is_upstream else None


def scope_of(site: Site) -> Frame:
    """The function that runs a site, or else its module."""
    return (site.frame.functions or site.frame.chain[-1:])[0]


def _possible_entry_points(
    tops: list[Frame], functions: list[Frame], referenced: set[Frame]
) -> list[Frame]:
    packages = [top for top in tops if "." not in top.module.name]
    plain = [f for f in functions if f.function and not f.function.args.args and f.parent in tops]
    return [*packages, *(frame for frame in (*tops, *plain) if frame not in referenced)]


def _functions_in(top: Frame) -> Iterator[Frame]:
    for site in top.sites:
        if isinstance(site.node, (*FUNCTIONS, ast.Lambda)):
            yield opened_by(top.module, site.node)


def _arguments(call: ast.AST, callee: Frame) -> dict[str, Any]:
    """The parameters that a call gives a literal, or leaves at a literal default."""
    if not isinstance(call, ast.Call) or callee.function is None:
        return {}
    if any(isinstance(a, ast.Starred) for a in call.args) or not all(k.arg for k in call.keywords):
        return {}
    spec = callee.function.args
    names = [parameter.arg for parameter in (*spec.posonlyargs, *spec.args)]
    given: dict[str, ast.expr | None] = dict(zip(names[::-1], spec.defaults[::-1], strict=False))
    given |= dict(zip((p.arg for p in spec.kwonlyargs), spec.kw_defaults, strict=True))
    given |= dict(zip(names[names[:1] in (["cls"], ["self"]) :], call.args, strict=False))
    given |= {item.arg or "": item.value for item in call.keywords}
    return {name: node.value for name, node in given.items() if isinstance(node, ast.Constant)}


def _why_late(frame: Frame) -> str:
    if frame.function:
        place = f"{frame.module.file}:{frame.function.lineno}"
        return f"it runs when `{frame.qualname}` ({place}) does, which no entry point calls"
    return f"it runs when {frame.module.name} is imported, which no entry point does"
