"""What the code of vLLM's that a module runs newly demands, for the rules that report it."""

import ast
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from hpu_patches.analysis import Symbol
from hpu_patches.analysis.frames import Site
from hpu_patches.analysis.memo import remembered
from hpu_patches.analysis.relations.demands import DEPTH, Demand, demands_from, is_met_by_plugin
from hpu_patches.analysis.relations.reach import runs
from hpu_patches.analysis.scanner import opened_by
from hpu_patches.analysis.tracing.definitions import defined_by
from hpu_patches.analysis.tracing.guards import Chance
from hpu_patches.analysis.tracing.tracer import Tracer
from hpu_patches.analysis.tracing.values import Instance, Method, Named
from hpu_patches.analysis.vllm_ways import OTHER_DEVICES_METHOD
from hpu_patches.rules.findings import Finding
from hpu_patches.rules.inheritance import inherited_methods
from hpu_patches.rules.kinds import Kind
from hpu_patches.rules.subject import Subject, note_at

_RUN_BY_USE = ("__init__", "__post_init__", "forward", "forward_native", "__call__")
_MAX_LISTED = 6


class _Root(NamedTuple):
    """Functions of vLLM's that the plugin runs, and the class that their `self` is of."""

    functions: tuple[Symbol, ...]
    cls: Symbol | None
    #: Whether the plugin makes the call itself, and does not just inherit the functions.
    is_called: bool


def report_demands(subject: Subject, kind: Kind, risk: str) -> Iterator[Finding]:
    """One finding for each function of vLLM's that newly needs a context, or else a device."""
    for site, demands in _new_demands(subject):
        by_function: dict[Symbol, list[Demand]] = {}
        for demand in demands:
            if demand.is_context == (kind == Kind.CONTEXT_NEEDED):
                by_function.setdefault(demand.function, []).append(demand)
        for function, found in by_function.items():
            way = [*found[0].path, function]
            through = f", through {way[1].qualname}" if len(way) > 2 else ""
            inside = f" in {function.qualname}" if len(way) > 1 else ""
            rest = f" and {len(found) - _MAX_LISTED} more" * (len(found) > _MAX_LISTED)
            whats = ", ".join(demand.what for demand in found[:_MAX_LISTED])
            finding = Finding(
                "warning",
                kind,
                f"In {subject.release}, {way[0].qualname} newly reaches "
                f"{whats}{rest}{inside}{through}. {risk}",
                symbol=function.target,
                notes=tuple(note_at("upstream", demand.site) for demand in found[:_MAX_LISTED]),
                cause=function.target,
            )
            yield from subject.report(site, finding)


@remembered()
def _new_demands(subject: Subject) -> list[tuple[Site, list[Demand]]]:
    now, before = subject.now, subject.before
    if before is None or before is now:
        return []
    seen, found = set(), []
    for site in (*subject.sites(ast.Call), *(subclass.site for subclass in subject.subclasses)):
        root = _root_at(now, site)
        if root is None or root in seen:
            continue
        seen.add(root)
        earlier = _root_at(before, site) if _demands(now, root, 0) else None
        if earlier is None:
            continue
        fresh = (d for d in _fresh(now, root, before, earlier) if _is_run(now, root, d))
        unmet = [demand for demand in fresh if not is_met_by_plugin(now, demand)]
        if unmet and subject.ran_before(site):
            found.append((site, unmet))
    return found


def _fresh(now: Tracer, root: _Root, before: Tracer, earlier: _Root) -> list[Demand]:
    # A new method that is only inherited belongs to a new feature, unless an old one calls it.
    names = {function.name for function in earlier.functions}
    kept = tuple(f for f in root.functions if root.is_called or f.name in names)
    fresh = {d.what: d for d in reversed(_demands(now, root._replace(functions=kept), 0))}
    # What was there before may have been a call further down.
    for deeper in (0, 1):
        known = {demand.what for demand in _demands(before, earlier, deeper)} if fresh else set()
        known |= {what.removesuffix("(dynamic=True)") for what in known}
        fresh = {what: demand for what, demand in fresh.items() if what not in known}
    return list(reversed(fresh.values()))


def _is_run(tracer: Tracer, root: _Root, demand: Demand) -> bool:
    """A method that is only inherited counts if something that runs calls it."""
    first = (*demand.path, demand.function)[0]
    return root.is_called or runs(tracer, first, root.cls) == Chance.SURELY


@remembered(())
def _demands(tracer: Tracer, root: _Root, deeper: int) -> tuple[Demand, ...]:
    def concerns_plugin(demand: Demand) -> bool:
        # A config or a group is missing only where the plugin itself makes the call.
        is_near = (
            root.is_called and len(demand.path) <= deeper and demand.function.name != "forward"
        )
        return is_near or not demand.is_context

    return tuple(
        filter(concerns_plugin, demands_from(tracer, root.functions, root.cls, DEPTH + deeper))
    )


def _root_at(tracer: Tracer, site: Site) -> _Root | None:
    if isinstance(site.node, ast.ClassDef):
        cls = defined_by(tracer, opened_by(site.frame.module, site.node))
        methods = inherited_methods(tracer, cls) if cls else {}
        public = [name for name in methods if name == "__init__" or not name.startswith("_")]
        return _Root(_methods(tracer, cls, public), cls, False) if cls else None
    callee = tracer.value(getattr(site.node, "func", site.node), site.frame)
    if not isinstance(callee, (Named, Instance, Method)) or not callee.symbol.is_upstream:
        return None
    if isinstance(callee, Method):
        return _Root((callee.symbol,), callee.receiver.symbol, True)
    if callee.symbol.kind == "class":
        return _Root(_methods(tracer, callee.symbol, _RUN_BY_USE), callee.symbol, True)
    return _Root((callee.symbol,), None, True) if callee.symbol.kind == "function" else None


def _methods(tracer: Tracer, cls: Symbol, names: Iterable[str]) -> tuple[Symbol, ...]:
    found = (tracer.index.member(cls, n) for n in names if not OTHER_DEVICES_METHOD.match(n))
    return tuple(each for each in found if each and each.kind == "function" and each.is_upstream)
