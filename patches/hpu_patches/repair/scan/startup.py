"""Follow a plugin's imports and calls from its entry points, to learn when each mutation runs."""

import ast
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

from hpu_patches.analysis import Module, graph
from hpu_patches.analysis.frames import Frame, Position, Site, end_of, start_of
from hpu_patches.analysis.mutations import Mutation
from hpu_patches.analysis.scanner import frame_of, module_frame, opened_by
from hpu_patches.analysis.syntax import FUNCTIONS, last_name
from hpu_patches.analysis.tracing import literals
from hpu_patches.analysis.tracing.tracer import Tracer
from hpu_patches.manifest import Phase, Reference
from hpu_patches.repair.scan.circumstances import Circumstances, Conditions, any_of
from hpu_patches.sources.entry_points import GENERAL_GROUP, PLATFORM_GROUP, EntryPoint

_GENERAL_PHASE = Reference("vllm.plugins", "load_general_plugins")


class Stop(NamedTuple):
    """A site that holds mutations, or that runs other modules or functions of the plugin's."""

    site: Site
    leads_to: list[Frame]


class Startup:
    """With no entry points, whatever nothing else imports or calls is taken to be one.

    `platform` holds the platform class, and vLLM imports it as soon as it has the name.
    """

    def __init__(
        self,
        tracer: Tracer,
        modules: Sequence[Module],
        mutations: Sequence[Mutation],
        entry_points: Sequence[EntryPoint],
        platform: Module | None,
        conditions: Conditions,
    ) -> None:
        self._tracer, self._index, self._conditions = tracer, tracer.index, conditions
        self._mutating = {mutation.site for mutation in mutations}
        self._stops = cache(self._find_stops)
        self._ways: dict[Site, list[Circumstances]] = defaultdict(list)
        self._entered: dict[Frame, set[object]] = defaultdict(set)
        #: The sites of the mutations that start-up may reach, in the order in which it does.
        self.order: dict[Site, int] = {}
        #: The modules and functions that may run in each phase. Each has the positions in it from
        #: which on so many of `order` have run.
        self.frames: dict[Phase, dict[Frame, dict[Position, int]]] = defaultdict(dict)
        for point in sorted(entry_points, key=lambda point: point.group != PLATFORM_GROUP):
            self._enter_at(point)
            for frame in self._imported(platform.name) if platform else ():
                self._enter(frame, Circumstances("register"), {})
        self._enter_the_rest(modules, mutations, has_entry_points=bool(entry_points))

    def _enter_the_rest(
        self, modules: Sequence[Module], mutations: Sequence[Mutation], *, has_entry_points: bool
    ) -> None:
        tops = [module_frame(module) for module in modules if not module.fault]
        functions = [frame for top in tops for frame in _functions_in(top)]
        stops = (stop for frame in (*tops, *functions) for stop in self._stops(frame))
        referenced = {frame for stop in stops for frame in stop.leads_to}
        for frame in (
            () if has_entry_points else _possible_entry_points(tops, functions, referenced)
        ):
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
        function = hook.expression and graph.frame_called(
            self._index, hook.expression, hook.site.frame
        )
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
        for site, leads_to in self._stops(frame):
            inner = way.then(self._conditions.of(site, arguments))
            if site in self._mutating:
                self._ways[site].append(inner)
                if not (inner.is_late or inner.never):
                    self.order.setdefault(site, len(self.order))
            for callee in leads_to:
                self._enter(callee, inner, _arguments(site.node, callee))
            progress[end_of(site.statement)] = len(self.order)

    def _find_stops(self, frame: Frame) -> list[Stop]:
        own = (site for site in frame.sites if site.frame.functions[:1] == frame.functions[:1])
        stops = (Stop(site, list(self._leads_to(site))) for site in own)
        return [stop for stop in stops if stop.leads_to or stop.site in self._mutating]

    def _leads_to(self, site: Site) -> Iterator[Frame]:
        node, names = site.node, graph.imported_names(site)
        if isinstance(node, ast.Call) and last_name(node) == "import_module" and node.args:
            texts = literals.texts(self._tracer, node.args[0], site)
            names = list(map(site.frame.module.absolute, texts))
        elif isinstance(node, ast.Call):
            called = (
                literals.written(node.func, each) for each in literals.rounds(self._tracer, site)
            )
            callees = filter(None, (graph.frame_called(self._index, *each) for each in called))
            # Calling a generator or a coroutine runs none of it.
            yield from (f for f in callees if type(f.node) is ast.FunctionDef and not f.yields)
        # A module's own packages have been imported before it.
        frames = (frame for name in names for frame in self._imported(name))
        yield from (
            f for f in frames if not graph.leads_into(site.frame.module.name, f.module.name)
        )

    def _imported(self, name: str) -> Iterator[Frame]:
        return map(module_frame, graph.own_modules(self._index, name))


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
