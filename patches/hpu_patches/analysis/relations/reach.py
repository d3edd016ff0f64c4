"""Whether a function of vLLM's runs once the plugin is in place."""

import ast
import re
from collections.abc import Iterator

from hpu_patches.analysis import Module, Symbol, uses
from hpu_patches.analysis.frames import Site
from hpu_patches.analysis.memo import remembered
from hpu_patches.analysis.relations import operators
from hpu_patches.analysis.relations.stand_ins import (
    calls_original,
    derives_from,
    replacements_of,
)
from hpu_patches.analysis.syntax import dotted, last_name
from hpu_patches.analysis.tracing.base import Tracing
from hpu_patches.analysis.tracing.definitions import classes_defining, function_around, references
from hpu_patches.analysis.tracing.guards import Chance
from hpu_patches.analysis.tracing.values import holder_of, options
from hpu_patches.analysis.vllm_ways import (
    GPU_CODE,
    GPU_WORKER,
    OTHER_DEVICES_METHOD,
    OTHER_DEVICES_MODULE,
    WORKER_BASE,
)

# Python, torch or vLLM's dispatch calls these without naming them.
_CALLED_UNNAMED = re.compile(r"__\w+__|forward(_native|_oot)?")


def reach(tracer: Tracing, site: Site, cls: Symbol | None = None) -> Chance:
    """Whether a site in vLLM runs. In a method that `cls` inherits: whether it does so on `cls`."""
    function = function_around(tracer, site)
    if function is None:
        return Chance.SURELY
    is_inherited = cls is not None and function.owner in tracer.index.mro(cls)
    return runs(tracer, function, cls if is_inherited else None)


@remembered(Chance.NEVER)
def runs(tracer: Tracing, function: Symbol, cls: Symbol | None) -> Chance:
    """It does if the plugin has not taken its place, and something that runs refers to it."""
    is_ours = cls is not None and not cls.is_upstream
    if OTHER_DEVICES_METHOD.fullmatch(function.name):
        return Chance.NEVER
    if not is_ours and is_for_other_devices(tracer, function.target.partition(":")[0]):
        return Chance.NEVER
    left = _left_in_place(tracer, function, cls)
    if left == Chance.NEVER or _CALLED_UNNAMED.fullmatch(function.name):
        return left
    best = None
    for chance in _callers(tracer, function, cls):
        best = max(best or Chance.NEVER, chance)
        if best >= left:
            return left
    is_private = function.name.startswith("_") and not function.decorators
    return (Chance.NEVER if is_private else left) if best is None else best


def has_callers(tracer: Tracing, function: Symbol, cls: Symbol | None) -> bool:
    """Whether anything refers to a function. `runs` takes a public one for somebody's entry."""
    is_unnamed = _CALLED_UNNAMED.fullmatch(function.name)
    return bool(is_unnamed) or any(_callers(tracer, function, cls))


def is_worker(tracer: Tracing, cls: Symbol) -> bool:
    return derives_from(tracer, cls, WORKER_BASE)


def is_for_other_devices(tracer: Tracing, module: str) -> bool:
    """Whether a module belongs to a worker of vLLM's that the plugin's own replaces."""
    if OTHER_DEVICES_MODULE.search(module):
        return _has_own_worker(tracer)
    needed = next((c for prefix, c in GPU_CODE.items() if f"{module}.".startswith(prefix)), None)
    if needed is None or not _has_own_worker(tracer):
        return False
    return not any(_is_used(tracer, target) for target in {needed, GPU_WORKER})


@remembered(False)
def _has_own_worker(tracer: Tracing) -> bool:
    return any(is_worker(tracer, cls) for cls in classes_defining(tracer, "init_device"))


@remembered(False)
def _is_used(tracer: Tracing, target: str) -> bool:
    """Whether the plugin builds or derives from a class."""
    cls = tracer.index.resolve(target)
    sites = references(tracer, cls) if cls else ()
    return any(site.is_called or isinstance(site.parent, ast.ClassDef) for site in sites)


def _left_in_place(tracer: Tracing, function: Symbol, cls: Symbol | None) -> Chance:
    """Whether calls of a function end up in its own code, past whatever the plugin puts there."""
    index, name = tracer.index, function.name
    if index.is_replaced(function):
        return Chance.NEVER
    lineage = index.mro(cls) if cls else []
    chance = Chance.SURELY
    for stand_in in replacements_of(tracer, name):
        is_whole = stand_in.owner in (function.owner, *lineage) or function.owner is None
        if stand_in.theirs == function and is_whole:
            chance = min(chance, calls_original(tracer, stand_in.ours, name))
    if cls and not cls.is_upstream:
        heirs = [base for base in lineage if not base.is_upstream and name in base.scope]
        links = [_passes_on(tracer, heir, name) for heir in heirs]
        is_hidden = not heirs and index.member(cls, name) != function
        return min([chance, *links, *[Chance.MAYBE] * is_hidden])
    # vLLM is taken to get the plugin's subclass wherever it would have built the base.
    heirs = [
        heir
        for heir in (classes_defining(tracer, name) if function.owner else ())
        if index.inherited(index.mro(heir)[1:], name) == function
    ]
    return min(chance, max((_passes_on(tracer, h, name) for h in heirs), default=Chance.SURELY))


def _passes_on(tracer: Tracing, heir: Symbol, name: str) -> Chance:
    method = tracer.index.own_member(heir, name)
    return calls_original(tracer, method, name) if method else Chance.MAYBE


def _callers(tracer: Tracing, function: Symbol, cls: Symbol | None) -> Iterator[Chance]:
    """For each place that may refer to a function, whether that place runs."""
    name = function.name
    for site in tracer.own_sites("reads", name):
        is_super = last_name(getattr(site.node, "value", None)) == "super"
        if not is_super and _may_mean(tracer, site, function, cls):
            yield Chance.SURELY
    modules, idle = _running_and_idle(tracer, function, cls)
    if any(module is not function.module for module in idle):
        yield Chance.NEVER
    for site in uses.sites(modules, "reads", name):
        if _may_mean(tracer, site, function, cls) and function_around(tracer, site) != function:
            yield from _through_mention(tracer, site, function, cls)
    for site in uses.sites(modules, "spells", name):
        if not operators.registered_as(site) and isinstance(site.parent, ast.Call):
            yield reach(tracer, site, cls)


def _running_and_idle(
    tracer: Tracing, function: Symbol, cls: Symbol | None
) -> tuple[list[Module], list[Module]]:
    """The modules that name a function, its own first. The idle ones are for other devices."""
    modules = sorted(tracer.vllm.holding(function.name), key=lambda m: m is not function.module)
    own = {base.module for base in tracer.index.mro(cls)} if cls else set()
    idle = [m for m in modules if m not in own and is_for_other_devices(tracer, m.name)]
    return [module for module in modules if module not in idle], idle


def _through_mention(
    tracer: Tracing, site: Site, function: Symbol, cls: Symbol | None
) -> Iterator[Chance]:
    """A function that is only registered or kept at a site runs where that is used."""
    if operator := operators.registered_as(site):
        yield from _operator_callers(tracer, operator, cls)
    elif function.owner is None and (forward := _kept_for_forward(tracer, site)):
        yield runs(tracer, forward, None)
    elif function.owner and (readers := _readers_of_field(site)):
        yield from (reach(tracer, reader, cls) for reader in readers)
    else:
        yield reach(tracer, site, cls)


def _operator_callers(tracer: Tracing, name: str, cls: Symbol | None) -> Iterator[Chance]:
    for site in tracer.own_sites("reads", name):
        if operators.operator_name(tracer.value(site.node, site.frame)):
            yield Chance.SURELY
    for site in uses.sites(tracer.vllm.holding(name), "reads", name):
        if not operators.operator_name(tracer.value(site.node, site.frame)):
            continue
        if site.is_called:  # A compiler pass that matches the operator only names it.
            yield reach(tracer, site, cls)
        elif forward := _kept_for_forward(tracer, site):
            yield runs(tracer, forward, None)


def _kept_for_forward(tracer: Tracing, site: Site) -> Symbol | None:
    """A layer that picks a function without calling it calls it in its `forward`."""
    method = None if site.is_called else function_around(tracer, site)
    forward = tracer.index.member(method.owner, "forward") if method and method.owner else None
    return forward if forward and forward.is_upstream else None


def _readers_of_field(site: Site) -> list[Site]:
    """A method that `self._field = self.method` keeps runs only where that field is read."""
    targets = site.parent.targets if isinstance(site.parent, ast.Assign) else []
    field = dotted(targets[0]) or "" if targets else ""
    if not field.startswith("self._"):
        return []
    reads = uses.sites([site.frame.module], "reads", last_name(targets[0]))
    return [read for read in reads if dotted(read.node) == field]


def _may_mean(tracer: Tracing, site: Site, function: Symbol, cls: Symbol | None) -> bool:
    node, index = site.node, tracer.index
    if not isinstance(node, (ast.Name, ast.Attribute)) or not tracer.can_run(site.guards):
        return False
    if function.owner is None:
        return tracer.symbol(node, site.frame) == function
    if not isinstance(node, ast.Attribute):
        return False
    holders = [holder_of(option) for option in options(tracer.value(node.value, site.frame))]
    if not all(holders):
        return True
    lineage = index.mro(cls or function.owner)
    classes = (holder for holder in holders if holder and holder.kind == "class")
    return any(
        holder in lineage or (cls or function.owner) in index.mro(holder) for holder in classes
    )
