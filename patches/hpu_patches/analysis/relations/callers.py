"""Search vLLM for the calls that end up in one of the plugin's overrides or replacements."""

import ast
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from hpu_patches.analysis import Arguments, Module, Signature, Symbol, graph, uses
from hpu_patches.analysis.frames import Site
from hpu_patches.analysis.relations.callees import call_shape
from hpu_patches.analysis.relations.handovers import replaced_modules
from hpu_patches.analysis.relations.links import DISTINCTIVE, UNNAMED, family_of, link_of
from hpu_patches.analysis.relations.reach import is_worker, reach
from hpu_patches.analysis.relations.rpc import remote_calls
from hpu_patches.analysis.relations.stand_ins import StandIn, upstream_bases
from hpu_patches.analysis.tracing.assignments import assignments_of, is_switched_off
from hpu_patches.analysis.tracing.base import Tracing
from hpu_patches.analysis.tracing.guards import Chance
from hpu_patches.analysis.tracing.values import holder_of

# One class that upstream has let go stale does not make a call an exception.
_MOST = 0.8
_OWN_CLASS = ("self.__class__", "type(self)", "cls")


class Caller(NamedTuple):
    """`link` says whether the call goes to the stand-in, if it runs at all."""

    site: Site
    arguments: Arguments
    link: Chance


def callers(
    tracer: Tracing,
    stand_in: StandIn,
    parameters: Sequence[str],
    wanted: uses.Filter | None = None,
) -> Iterator[Caller]:
    """Calls by the function's name, and calls through variables that pass one of `parameters`."""
    if stand_in.owner.kind == "class" and is_worker(tracer, stand_in.owner):
        for _, site, arguments in remote_calls(tracer, stand_in.name):
            if wanted is None or wanted(arguments):
                yield Caller(site, arguments, Chance.SURELY)
    signature = stand_in.their_signature(tracer)
    if signature is None:
        return

    mismatch = cache(signature.check)

    def suits(arguments: Arguments) -> bool:
        return not mismatch(arguments) and (wanted is None or wanted(arguments))

    seen = set()
    for site in _candidates(tracer, stand_in, signature, parameters, suits):
        if site not in seen and isinstance(site.node, ast.Call):
            seen.add(site)
            arguments = call_shape(tracer, site.node, site.frame)
            if suits(arguments) and (link := link_of(tracer, stand_in, site, signature, arguments)):
                yield Caller(site, arguments, link)


def call_shapes(tracer: Tracing, stand_in: StandIn, parameters: Sequence[str]) -> set[Arguments]:
    """The shapes of all the calls that `callers` would look at. Hardly anything is parsed."""
    shapes: set[Arguments] = set()

    def collect(arguments: Arguments) -> bool:
        shapes.add(arguments)
        return False

    if signature := stand_in.their_signature(tracer):
        for site in _candidates(tracer, stand_in, signature, parameters, collect):
            shapes.add(call_shape(tracer, site.node, site.frame))  # type: ignore[arg-type]
    if stand_in.owner.kind == "class" and is_worker(tracer, stand_in.owner):
        shapes.update(call.arguments for call in remote_calls(tracer, stand_in.name))
    return shapes


def caller_runs(tracer: Tracing, stand_in: StandIn, site: Site) -> Chance:
    """Whether a call that is linked to a stand-in is made, and sees the stand-in."""
    owner, theirs = stand_in.owner, stand_in.theirs
    if stand_in.is_of_look_alike and theirs and site.frame.module is theirs.module:
        # What stands in for a whole module also stands in for the callers in it.
        is_replaced = stand_in.ours.module and replaced_modules(tracer, stand_in.ours.module)
        return Chance.NEVER if is_replaced else reach(tracer, site)
    if owner.kind == "class":
        is_off = any(is_switched_off(tracer, guard) for guard in site.guards)
        return min(reach(tracer, site, owner), Chance.MAYBE if is_off else Chance.SURELY)
    # Assigning over a name that a module imported changes that module's calls alone.
    is_import = theirs is not None and theirs.module is not owner.module
    is_package = owner.module is not None and owner.module.is_package
    if site.frame.module is owner.module:
        return Chance.SURELY if is_import else reach(tracer, site)
    if is_import and not is_package:
        return Chance.NEVER
    # A module that took the name on its own import does not see a swap that is undone again.
    has_copy = isinstance(getattr(site.node, "func", None), ast.Name)
    has_copy &= stand_in.name in site.frame.module.scope
    is_missed = has_copy and _is_undone(tracer, stand_in)
    return min(reach(tracer, site), Chance.MAYBE if is_missed else Chance.SURELY)


def is_meant_for_all(tracer: Tracing, stand_in: StandIn, call: Arguments) -> bool:
    """Whether every subclass has to take a call. Where vLLM's own refuse it, it is for a few."""
    index, name = tracer.index, stand_in.name
    parent = upstream_bases(tracer, stand_in.owner)[0]
    if is_worker(tracer, parent):
        return True
    methods = (index.own_member(cls, name) for cls in index.children(parent) if cls.is_upstream)
    signatures = filter(
        None, (tracer.index.caller_signature(method) for method in methods if method)
    )
    verdicts = [signature.check(call) is None for signature in signatures]
    return sum(verdicts) >= _MOST * len(verdicts)


def _is_undone(tracer: Tracing, stand_in: StandIn) -> bool:
    """Whether the function that makes a replacement assigns to the same name again."""
    frame, line = stand_in.site.frame, stand_in.site.line
    return bool(frame.function) and any(
        made.site.frame is frame and made.site.line > line
        for made in assignments_of(tracer, stand_in.name)
        if holder_of(made.owner) == stand_in.owner
    )


def _candidates(
    tracer: Tracing,
    stand_in: StandIn,
    signature: Signature,
    parameters: Sequence[str],
    suits: uses.Filter,
) -> Iterator[Site]:
    theirs, vllm = stand_in.theirs, tracer.vllm
    assert theirs is not None
    family = family_of(tracer, stand_in)
    names = [stand_in.name]
    if stand_in.name == "__init__":
        names = [cls.name for cls in family[: family.index(theirs.owner or theirs) + 1]]
    for name in names:
        modules = _nearest_first(vllm.holding(name), theirs)
        yield from uses.calls(modules, name, suits)
        for module, other in [] if name in UNNAMED else uses.other_names(modules, name):
            yield from uses.calls([module], other, suits)
    if stand_in.name in UNNAMED or theirs.kind == "class":
        yield from _through_variables(tracer, stand_in, signature, parameters, suits)


def _through_variables(
    tracer: Tracing,
    stand_in: StandIn,
    signature: Signature,
    parameters: Sequence[str],
    suits: uses.Filter,
) -> Iterator[Site]:
    theirs, vllm, family = stand_in.theirs, tracer.vllm, family_of(tracer, stand_in)
    assert theirs is not None
    # An object or a class is called through a variable. That can be traced or recognised only in
    # a file that names the class, or else enough of the parameters.
    counts = Counter(name for word in signature.names for name in vllm.words.holders(word))
    related = {name for name, count in counts.items() if count >= DISTINCTIVE}
    related.update(name for cls in family for name in vllm.words.holders(cls.name))
    # A class of another name leads here only by inheriting a constructor that is replaced.
    by_name = stand_in.name == "__init__" and not stand_in.is_override
    for word in parameters:
        modules = [vllm.module(name) for name in vllm.words.holders(word) if name in related]
        yield from uses.calls_passing(_nearest_first(modules, theirs), word, suits, by_name)


def _nearest_first(modules: Sequence[Module | None], near: Symbol) -> list[Module]:
    return sorted(filter(None, modules), key=lambda module: module is not near.module)


def own_class_builders(tracer: Tracing, cls: Symbol) -> Iterator[tuple[Symbol, Site]]:
    """The calls of `self.__class__`, `type(self)` or `cls` in the methods that a class inherits."""
    for base in upstream_bases(tracer, cls):
        methods = (
            (tracer.index.member(cls, name) for name in base.scope) if _builds_itself(base) else ()
        )
        for method in (m for m in methods if m and m.owner == base and _builds_itself(m)):
            calls = graph.calls_in(method) if method.kind == "function" else ()
            built = (s for s in calls if ast.unparse(s.node.func) in _OWN_CLASS)  # type: ignore[attr-defined]
            yield from ((method, site) for site in built)


def _builds_itself(symbol: Symbol) -> bool:
    return any(symbol.spells(f"{lead}{name}(") for name in _OWN_CLASS for lead in " (")
