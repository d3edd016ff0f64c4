"""The attributes that stay unset where the plugin does not run a constructor, and their readers."""

import ast
import re
from collections.abc import Iterator
from typing import Any

from hpu_patches.analysis import Symbol, graph, uses
from hpu_patches.analysis.frames import Site
from hpu_patches.analysis.outline import ANY_NAME
from hpu_patches.analysis.records import is_record
from hpu_patches.analysis.relations.reach import is_for_other_devices, reach
from hpu_patches.analysis.relations.stand_ins import is_original, upstream_bases
from hpu_patches.analysis.scanner import frame_of
from hpu_patches.analysis.syntax import dotted, last_name, receiver_of
from hpu_patches.analysis.tracing.base import Tracing
from hpu_patches.analysis.tracing.values import Method, Named, Super, holder_of
from hpu_patches.analysis.vllm_ways import PLUGGABLE


def unset(tracer: Tracing, cls: Symbol, assigned: Symbol | None) -> dict[str, Symbol]:
    """Attributes that only a skipped constructor sets, or that a base declares and none sets.

    `assigned` is a function that the plugin has put in place of the class's `__init__`.
    """
    index, lineage = tracer.index, tracer.index.mro(cls)
    initialised = _initialised(tracer, cls, assigned)
    if initialised is None or is_record(lineage):
        return {}
    provided, skipped = _provided_and_skipped(lineage, initialised)
    if ANY_NAME in provided or any("__getattr__" in c.scope for c in lineage if not c.is_upstream):
        return {}
    # An `add` entry for the name makes it something other than vLLM's attribute.
    found = {name: index.member(cls, name) for name in skipped if name not in provided}
    return {name: member for name, member in found.items() if member and member.is_upstream}


def _provided_and_skipped(
    lineage: list[Symbol], initialised: set[Symbol]
) -> tuple[set[str], list[str]]:
    provided: set[str] = set()
    skipped: list[str] = []
    for base in lineage:
        for name, bindings in base.scope.items():
            sources = {b.detail if b.kind == "attribute" else b.kind for b in bindings}
            is_set = base in initialised and "__init__" in sources
            if not base.is_upstream or is_set or sources - {"annotation", "__init__"}:
                provided.add(name)
            else:
                skipped.append(name)
    return provided, skipped


def inherited_readers(tracer: Tracing, cls: Symbol, name: str) -> Iterator[Site]:
    """The reads of `self.name` in the methods of vLLM's that a class runs."""
    lineage = upstream_bases(tracer, cls)
    inherited = {(base.module, base.qualname) for base in lineage}
    modules = dict.fromkeys(base.module for base in lineage if base.module)
    for site in uses.sites(modules, "reads", name):
        method = site.frame.functions[-1] if site.frame.functions else None
        owner, _, method_name = method.qualname.rpartition(".") if method else ("", "", "")
        if method is None or (method.module, owner) not in inherited or name in method.probed:
            continue
        is_read = dotted(site.node) == f"self.{name}" and method_name != "__init__"
        if is_read and reach(tracer, site, cls):
            yield site


def methods_naming(tracer: Tracing, cls: Symbol, name: str) -> set[str]:
    """The methods of a class's bases that have a word in them. Nothing is parsed for this."""
    found = set()
    for base in upstream_bases(tracer, cls):
        if base.module is None or base.binding is None:
            continue
        file = base.module.searched_for(name)
        for method, (first, *_) in file.members(base.binding).items():
            body = file.between(first.line + 1, first.end) if first.kind == "function" else ""
            if name in body and re.search(rf"\b{re.escape(name)}\b", body):
                found.add(method)
    return found


def outside_reader(tracer: Tracing, cls: Symbol, name: str) -> Site | None:
    """A read of the attribute in a file that names the class, unless one there sets it too."""
    lineage = tracer.index.mro(cls)
    bases = (base.name for base in upstream_bases(tracer, cls) if base.name not in PLUGGABLE)
    naming = {module for base in bases for module in tracer.vllm.words.holders(base)}
    holding = filter(naming.__contains__, tracer.vllm.words.holders(name))
    live = (module for module in holding if not is_for_other_devices(tracer, module))
    modules = list(filter(None, map(tracer.vllm.module, live)))

    def is_on_class(site: Site) -> bool:
        owner = getattr(site.node, "value", None)
        return owner is not None and holder_of(tracer.value(owner, site.frame)) in lineage

    reads = filter(is_on_class, uses.sites(modules, "reads", name, on_self=False))
    reader = next((s for s in reads if name not in s.frame.probed and reach(tracer, s)), None)
    is_set = reader and any(map(is_on_class, uses.sites(modules, "sets", name, on_self=False)))
    return None if is_set else reader


def _initialised(tracer: Tracing, cls: Symbol, assigned: Symbol | None) -> set[Symbol] | None:
    """The classes whose constructors run when `cls` is built. None if that cannot be followed."""
    index, lineage = tracer.index, tracer.index.mro(cls)
    run = list(filter(None, [assigned or index.constructor(lineage)]))
    done: set[Symbol] = set()
    for function in run:
        if any(entry.action not in ("adapt", "uncompile") for entry in index.patches(function)):
            return None
        if function.is_upstream:
            # vLLM's constructor sees to its own bases, and `super()` leads it to later ones.
            owner = function.owner or function
            is_cooperative = function.spells("super(") and owner in lineage
            done.update(lineage[lineage.index(owner) :] if is_cooperative else index.mro(owner))
            continue
        following = _onward(tracer, function, lineage)
        if following is None:
            return None
        run += [each for each in following if each not in run]
    return done


def _onward(tracer: Tracing, function: Symbol, lineage: list[Symbol]) -> list[Symbol] | None:
    """The constructors, and the helpers of the plugin's, that one of its constructors calls."""
    if frame_of(function) is None:
        return None
    found: list[Symbol | None] = []
    for site in graph.calls_in(function):
        call: Any = site.node
        callee, holder = tracer.value(call.func, site.frame), receiver_of(call)
        passes_self = "self" in map(dotted, call.args[:1])
        if (
            last_name(call) == "__init__"
            and holder
            and isinstance(owner := tracer.value(holder, site.frame), Super)
        ):
            found.append(_next_constructor(tracer, function, lineage, holder, owner))
        elif isinstance(callee, (Method, Named)) and callee.symbol.kind == "function":
            is_on_self = passes_self or dotted(holder) == "self"
            found += [callee.symbol] if _may_construct(callee.symbol, is_on_self) else []
        elif callee is None and (passes_self or is_original(tracer, function, site, "__init__")):
            return None
    return list(filter(None, found))


def _next_constructor(
    tracer: Tracing, function: Symbol, lineage: list[Symbol], written: ast.expr, owner: Super
) -> Symbol | None:
    """A bare `super()` goes on along the lineage of the class that is being built."""
    if function.owner in lineage and not getattr(written, "args", None):
        return tracer.index.constructor(lineage[lineage.index(function.owner) + 1 :])
    return tracer.index.constructor(list(owner.lineage))


def _may_construct(callee: Symbol, is_on_self: bool) -> bool:
    return callee.name == "__init__" or (is_on_self and not callee.is_upstream)
