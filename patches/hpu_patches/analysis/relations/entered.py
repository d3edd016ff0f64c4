"""Whether the plugin's code is entered at all, going by the guards around whatever leads to it.

A function that is only called under a version test is guarded by that test, and so is a module
that is only imported under one.
"""

import ast
from collections.abc import Iterable

from hpu_patches.analysis import Module, Symbol
from hpu_patches.analysis.frames import Frame, Site
from hpu_patches.analysis.graph import imported_names, leads_into
from hpu_patches.analysis.memo import remembered
from hpu_patches.analysis.relations.handovers import is_registered
from hpu_patches.analysis.relations.stand_ins import upstream_bases
from hpu_patches.analysis.syntax import last_name
from hpu_patches.analysis.tracing import guards
from hpu_patches.analysis.tracing.base import Tracing
from hpu_patches.analysis.tracing.definitions import defined_by, references
from hpu_patches.analysis.tracing.guards import Chance, Failure


def exposure(tracer: Tracing, site: Site, failure: Failure | None = None) -> Chance:
    """Whether a site runs on this release, and a failure there would stop the plugin."""
    chance = guards.exposure(tracer, site.guards, failure)
    if chance and site.frame.functions:
        chance = min(chance, _function(tracer, site.frame.functions[-1], failure))
        failure = None
    return chance and min(chance, _module(tracer, site.frame.module, failure))


@remembered(False)
def runs_on_import(tracer: Tracing, frame: Frame) -> bool:
    """Whether code is at a module's top level, or in a function that is plainly called there."""
    if not frame.functions:
        return True
    function = defined_by(tracer, frame.functions[0])
    if function is None or function.owner:
        return False
    calls = (site for site in references(tracer, function) if site.is_called and not site.guards)
    return any(runs_on_import(tracer, site.frame) for site in calls)


@remembered(Chance.SURELY)
def _function(tracer: Tracing, frame: Frame, failure: Failure | None) -> Chance:
    function = defined_by(tracer, frame)
    if function is None:
        return Chance.SURELY
    cls = function.owner
    if cls is None:
        return _definition(tracer, function, frame, failure)
    body = frame.parent
    chance = _definition(tracer, cls, body, None) if body else Chance.SURELY
    is_helper = function.name.startswith("_") and not function.name.endswith("__")
    if is_helper and not tracer.index.inherited(upstream_bases(tracer, cls), function.name):
        return min(chance, _definition(tracer, function, frame, failure))
    return chance


def _definition(tracer: Tracing, symbol: Symbol, frame: Frame, failure: Failure | None) -> Chance:
    is_named = tracer.index.implements(symbol) or any(tracer.own_sites("spells", symbol.name))
    if is_named or is_registered(tracer, symbol):
        return Chance.SURELY
    sites = [site for site in references(tracer, symbol) if frame not in site.frame.chain]
    if symbol.kind == "class" and upstream_bases(tracer, symbol):
        # vLLM may be told of such a class from outside, so only building it or handing it over
        # shows how it is entered.
        sites = [site for site in sites if not _only_looks_at(site)]
    # An attribute of this name on an object that is not known may be the same method.
    named = tracer.own_sites("reads", symbol.name) if symbol.owner else ()
    sites += [site for site in named if tracer.value(site.node, site.frame) is None]
    return _best(tracer, [(site, failure if site.is_called else None) for site in sites])


def _only_looks_at(site: Site) -> bool:
    is_tested = not site.is_called and last_name(site.parent) in ("isinstance", "issubclass")
    return is_tested or isinstance(site.parent, ast.Attribute)


@remembered(Chance.SURELY)
def _module(tracer: Tracing, module: Module, failure: Failure | None) -> Chance:
    last = module.name.rpartition(".")[2]
    if module.is_package or any(tracer.own_sites("spells", last)):
        return Chance.SURELY
    named = (getattr(entry, "impl", None) or "" for entry in tracer.setting.entries)
    if any(name.partition(":")[0] == module.name for name in named):
        return Chance.SURELY
    # One sure import is enough, so the other importers are not parsed.
    imports = (
        (site, failure)
        for site in tracer.own_sites("reads", last)
        if any(leads_into(name, module.name) for name in imported_names(site))
        if not any(last_name(guard.node) == "TYPE_CHECKING" for guard in site.guards)
    )
    return _best(tracer, imports)


def _best(tracer: Tracing, ways_in: Iterable[tuple[Site, Failure | None]]) -> Chance:
    """With no way in, somebody outside is taken to use the code."""
    best = None
    for site, failure in ways_in:
        chance = exposure(tracer, site)
        if chance and failure:
            # A caller that catches the failure hides it, which is still worth a warning.
            chance = min(chance, max(Chance.MAYBE, exposure(tracer, site, failure)))
        best = max(best or Chance.NEVER, chance)
        if best == Chance.SURELY:
            break
    return Chance.SURELY if best is None else best
