"""When a line runs, in the terms that an entry has: a phase, a `when` and a range."""

import ast
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from hpu_patches.analysis import Module, graph
from hpu_patches.analysis.frames import Guard, Site, start_of
from hpu_patches.analysis.scanner import module_frame
from hpu_patches.analysis.syntax import statements, string
from hpu_patches.analysis.tracing import literals
from hpu_patches.analysis.tracing.tracer import Tracer
from hpu_patches.manifest import Phase
from hpu_patches.manifest.conditions import OFF, ON, Condition
from hpu_patches.repair.scan.predicates import Predicates

_ANY_TEXT = "some/text"
_SAMPLES = (*ON, *OFF, "2", _ANY_TEXT)
_MAX_QUOTED = 100


@dataclass(frozen=True)
class Circumstances:
    """`obstacle` says why no entry can stand for the line, if none can."""

    phase: Phase = "load_general_plugins"
    when: str | None = None
    obstacle: str = ""
    never: bool = False
    #: Whether it runs after start-up, if at all.
    is_late: bool = False
    #: Whether a test of vLLM's version leads to it, which fails on later releases.
    only_this_release: bool = False
    #: Whether a test of what vLLM has leads to it.
    is_probed: bool = False
    review: tuple[str, ...] = ()

    def then(self, inner: "Circumstances") -> "Circumstances":
        """Those of a line that is reached under these, and has `inner` of its own."""
        obstacle = self.obstacle or inner.obstacle
        if self.when and inner.when and self.when != inner.when and not obstacle:
            obstacle = f"it needs {self.when} and {inner.when}, and `when` tests one variable"
        return replace(
            self,
            when=self.when or inner.when,
            obstacle=inner.obstacle if inner.never and not self.never else obstacle,
            never=self.never or inner.never,
            only_this_release=self.only_this_release or inner.only_this_release,
            is_probed=inner.is_probed,
            review=(*self.review, *inner.review),
        )


def any_of(ways: Sequence[Circumstances]) -> Circumstances:
    """Those of a line that is reached in several ways."""
    ways = [way for way in ways if not way.never] or ways[-1:]
    ways = sorted(ways, key=lambda way: (way.is_late, way.phase != "register"))
    for way in ways:
        if not (way.obstacle or way.when or way.only_this_release):
            return way
    if blocked := next((way for way in ways if way.obstacle), None):
        return replace(blocked, is_late=ways[0].is_late)
    if len({(way.when, way.only_this_release) for way in ways}) > 1:
        return replace(ways[0], obstacle="it is reached under several conditions")
    return ways[0]


class Conditions:
    """Reads the guards of a site. `later` are tracers that take this vLLM for later releases."""

    def __init__(self, tracer: Tracer, later: Sequence[Tracer]) -> None:
        self._tracer, self._later = tracer, later
        self._known: dict[tuple[Site, str], Circumstances] = {}

    def of(self, site: Site, arguments: Mapping[str, Any]) -> Circumstances:
        """What it takes for a site to run, once its function or its module does."""
        if (key := (site, repr(arguments))) not in self._known:
            self._known[key] = self._work_out(site, arguments)
        return self._known[key]

    def _work_out(self, site: Site, arguments: Mapping[str, Any]) -> Circumstances:
        unset = Predicates(self._tracer, arguments)
        runs, decisive = _runs(site, unset)
        if unset.variables and runs is not None:
            found = self._as_when(site, unset, runs)
        elif runs:
            found = Circumstances()
        elif runs is None:
            found = Circumstances(obstacle=f"it runs only {_describe(decisive)}")
        else:
            why = f"it runs only {_describe(decisive)}, which is not so on this vLLM"
            return Circumstances(obstacle=why, never=True)
        if found.obstacle or not unset.asks_release:
            return found
        outcomes = {
            tuple(_runs(site, Predicates(tracer, arguments, value))[0] for value in (None, *ON))
            for tracer in (self._tracer, *self._later)
        }
        return replace(found, only_this_release=len(outcomes) > 1, is_probed=len(outcomes) == 1)

    def _as_when(self, site: Site, unset: Predicates, if_unset: bool) -> Circumstances:
        """Find the `when` that agrees with the tests, by trying values of the variable."""
        outcomes: dict[str | None, bool | None] = {None: if_unset}
        # A test may get further with a value than without, and meet more values and variables.
        while untried := [v for v in (*_SAMPLES, *sorted(unset.compared)) if v not in outcomes]:
            outcomes[untried[0]], decisive = _runs(site, replace(unset, setting=untried[0]))
            if outcomes[ON[0]] is None:
                return Circumstances(obstacle=f"it runs only {_describe(decisive)}")
        variable, *others = sorted(unset.variables)
        if others:
            why = f"it depends on {variable} and {others[0]}, and `when` tests one variable"
            return Circumstances(obstacle=why)
        if outcomes[_ANY_TEXT] and not if_unset and self._is_read_twice(variable):
            why = f"it runs if {variable} holds any text, and `when` takes a switch or one value"
            return Circumstances(obstacle=why)
        texts = [text for text in sorted(unset.compared) if text not in (*ON, *OFF)]
        for when in (variable, f"{variable}=0", *(f"{variable}={text}" for text in texts)):
            agrees = {v: outcome is _would_hold(when, v) for v, outcome in outcomes.items()}
            shared = {outcomes[value] for value in outcomes if agrees[value]}
            if all(agrees[value] for value in (None, *unset.compared)) and {True, False} <= shared:
                odd = [repr(v) for v in outcomes if not agrees[v] and v in (*ON, *OFF)]
                note = f"`when` reads {variable} differently if it is {', '.join(odd)}"
                return Circumstances(when=when, review=(note,) if odd else ())
        return Circumstances(obstacle=f"it tests {variable} in a way that `when` cannot")

    def _is_read_twice(self, variable: str) -> bool:
        """A variable that is only tested for being set is a switch. Otherwise it holds data."""
        packages = (p for p in self._tracer.index.packages.values() if p.name != "vllm")
        modules = (m for package in packages for m in package.modules if variable in m.text)
        sites = (site for module in modules for site in module_frame(module).sites)
        return sum(string(site.node) == variable for site in sites) > 1


def _would_hold(when: str, value: str | None) -> bool | None:
    try:
        expected = Condition.parse(when).expected
    except ValueError:
        return None
    if isinstance(expected, str):
        return value == expected
    return value in (ON if expected else (None, *OFF))


def _runs(site: Site, predicates: Predicates) -> tuple[bool | None, Guard | None]:
    """Whether a site runs, and the guard that stands in the way."""
    runs, decisive = _all_hold(site, predicates)
    function = site.frame.functions[:1]
    for earlier in function[0].returns if function and runs is not False else ():
        if start_of(earlier.node) < start_of(site.statement):
            returns, guard = _all_hold(earlier, predicates)
            last = guard or next(reversed(_own_guards(earlier)), None)
            if returns or (returns is None and runs):
                runs, decisive = returns and False, last and last._replace(taken=not last.taken)
    return runs, decisive


def _all_hold(site: Site, predicates: Predicates) -> tuple[bool | None, Guard | None]:
    outcomes = {_holds(guard, predicates): guard for guard in reversed(_own_guards(site))}
    return next(((o, outcomes[o]) for o in (False, None) if o in outcomes), (True, None))


def _own_guards(site: Site) -> list[Guard]:
    """Those within its function, less the tests that it passes by not raising."""
    function = site.frame.functions[:1]
    guards = [guard for guard in site.guards if guard.frame.functions[:1] == function]
    passed = _tests_that_raise(site.frame.module) if guards else set()
    return [guard for guard in guards if (guard.node, guard.taken) not in passed]


def _tests_that_raise(module: Module) -> set[tuple[ast.AST, bool]]:
    """Each test that has a `raise` on one side, with its other outcome."""
    if _tests_that_raise not in module.derived:
        sites = module_frame(module).sites
        last = [
            site.guards[-1] for site in sites if isinstance(site.node, ast.Raise) and site.guards
        ]
        module.derived[_tests_that_raise] = {(g.node, not g.taken) for g in last if g.kind == "if"}
    return module.derived[_tests_that_raise]


def _holds(guard: Guard, predicates: Predicates) -> bool | None:
    node = guard.node
    if guard.kind == "if":
        outcome = predicates.truth(node, guard.frame)
        return None if outcome is None else outcome == guard.taken
    if guard.kind == "block":
        is_unrolled = isinstance(node, ast.For) and literals.items(
            predicates.tracer, node.iter, guard.frame
        )
        breaks = any(isinstance(s, ast.Break) for s in statements(getattr(node, "body", [])))
        return True if is_unrolled and not breaks else None
    if isinstance(node, ast.Try) and all(isinstance(h.body[-1], ast.Raise) for h in node.handlers):
        return guard.kind == "try" or not guard.taken
    if not _imports_only_vllm(getattr(node, "body", []), guard.frame.module):
        return None
    predicates.asks_release = True
    return predicates.tracer.holds(guard)


def _imports_only_vllm(body: Iterable[ast.stmt], module: Module) -> bool:
    """Whether any other package is installed is not known."""
    names = (name for node in statements(body) for name in graph.imports_of(node, module))
    return all(graph.leads_into(name, "vllm") for name in names)


def _describe(guard: Guard | None) -> str:
    if guard is None:
        return "if an earlier `return` is not reached"
    place = f"{guard.frame.module.file}:{start_of(guard.node)[0]}"
    if guard.kind == "block":
        return f"inside the `{type(guard.node).__name__.lower()}` at {place}"
    if guard.kind != "if":
        fails = guard.kind == "except" and guard.taken
        return f"if the `try` at {place} {'fails' if fails else 'succeeds'}"
    test = " ".join(ast.unparse(guard.node).split())[:_MAX_QUOTED]
    return f"{'if' if guard.taken else 'unless'} `{test}` ({place})"
