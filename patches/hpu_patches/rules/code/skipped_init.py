"""Attributes that inherited code needs, where the plugin does not run the constructor."""

import ast
import re
from collections.abc import Iterator

from hpu_patches.analysis import Symbol
from hpu_patches.analysis.records import is_record
from hpu_patches.analysis.syntax import dotted, last_name
from hpu_patches.analysis.tracing.frames import Site
from hpu_patches.analysis.tracing.tracer import Tracer
from hpu_patches.analysis.tracing.values import Method, Super
from hpu_patches.rules.code.analysis import Analysis, is_upstream, listed, upstream_bases
from hpu_patches.rules.code.upstream_uses import note_at, upstream_sites
from hpu_patches.rules.evidence import Unset
from hpu_patches.rules.findings import Finding, Note


def unset_attributes(analysis: Analysis) -> Iterator[Finding]:
    before = analysis.before
    if before is None:
        return
    for site, cls, old_cls, constructor in _constructed_classes(analysis):
        unset = _unset(analysis.now, cls, constructor)
        was_unset = _unset(before, old_cls, constructor) if unset else {}
        needed = {}
        for name, attribute in unset.items():
            if name in analysis.stored_names or (
                name in was_unset and _inherited_reader(before, old_cls, name)
            ):
                continue
            reader = _inherited_reader(analysis.now, cls, name)
            if reader := reader or (
                None if name in was_unset else _outside_reader(analysis.now, cls, attribute)
            ):
                needed[name] = attribute, reader
        if needed:
            yield analysis.at(site, _describe(analysis, cls, needed))


def _constructed_classes(
    analysis: Analysis,
) -> Iterator[tuple[Site, Symbol, Symbol, Symbol | None]]:
    """Each class whose construction the plugin decides: now, before, and an assigned `__init__`."""
    for site, frame, cls in analysis.subclasses:
        inherits_ours = any(
            base.package != "vllm" and "__init__" in base.scope
            for base in analysis.now.index.mro(cls)[1:]
        )
        if (earlier := analysis.earlier_class(frame)) and (
            "__init__" in cls.scope or not inherits_ours
        ):
            yield site, cls, earlier, None
    for stand_in in analysis.stand_ins:
        earlier_one = analysis.earlier_stand_ins.get(stand_in.key)
        if earlier_one and stand_in.name == "__init__" and not stand_in.is_override:
            yield stand_in.site, stand_in.owner, earlier_one.owner, stand_in.ours


def _constructors_run(tracer: Tracer, cls: Symbol, assigned: Symbol | None) -> list[Symbol] | None:
    """The constructors that building `cls` goes through. None if that cannot be followed."""
    index, lineage = tracer.index, tracer.index.mro(cls)
    run = list(filter(None, [assigned or index.constructor(lineage)]))
    for constructor in run:
        frame = tracer.scans.function(constructor)
        if frame is None or index.patches(constructor):
            return None
        for site in frame.sites:
            if not isinstance(site.node, ast.Call) or "init" not in last_name(site.node).lower():
                continue
            func = site.node.func
            callee = tracer.value(func, site.frame)
            holder = func.value if isinstance(func, ast.Attribute) else None
            owner = tracer.value(holder, site.frame) if holder else None
            if isinstance(owner, Super) and last_name(func) == "__init__":
                rest = [base for base in lineage if base in owner.lineage[:1]]
                if constructor.owner in lineage and not getattr(holder, "args", None):
                    start = lineage.index(constructor.owner) + 1
                else:
                    start = lineage.index(rest[0]) if rest else len(lineage)
                following = index.constructor(lineage[start:])
                run += [following] if following and following not in run else []
            elif isinstance(callee, Method) and callee.symbol not in run:
                run.append(callee.symbol)
            elif (
                callee is None
                and not is_upstream(constructor)
                and "self" in map(dotted, site.node.args[:1])
            ):
                return None
    return run


def _unset(tracer: Tracer, cls: Symbol, assigned: Symbol | None) -> dict[str, Symbol]:
    """Attributes that only a skipped constructor sets, or that a base declares and none sets."""
    index, run = tracer.index, _constructors_run(tracer, cls, assigned)
    if run is None or is_record(index.mro(cls)):
        return {}
    frames = [frame for frame in map(tracer.scans.function, run) if frame]
    provided = {name.partition(".")[2] for frame in frames for name in frame.locals}
    skipped: dict[str, Symbol] = {}
    for base in index.mro(cls):
        was_run = any(
            constructor.owner == base and constructor.name == "__init__" for constructor in run
        )
        for name, bindings in base.scope.items():
            sources = {
                binding.detail if binding.kind == "attribute" else binding.kind
                for binding in bindings
            }
            if (
                not is_upstream(base)
                or sources - {"annotation", "__init__"}
                or (was_run and "__init__" in sources)
            ):
                provided.add(name)
            elif member := index.own_member(base, name):
                skipped.setdefault(name, member)
    if "?" in provided:
        return {}
    return {
        name: member
        for name, member in skipped.items()
        if name not in provided and is_upstream(index.member(cls, name))
    }


def _inherited_reader(tracer: Tracer, cls: Symbol, name: str) -> Site | None:
    """A read of `self.name` in a method of vLLM's that the class runs."""
    reads = re.compile(rf"self\.{name}\b")
    for base in upstream_bases(tracer, cls):
        if not (base.module and reads.search(base.module.text)):
            continue
        for method in filter(None, (tracer.index.own_member(base, other) for other in base.scope)):
            if (
                method.kind != "function"
                or method.name == "__init__"
                or not reads.search(method.source)
            ):
                continue
            current = tracer.index.member(cls, method.name)
            is_run = current == method or (current and f"super().{method.name}(" in current.source)
            frame = tracer.scans.function(method) if is_run else None
            for site in frame.sites if frame and name not in frame.probed else ():
                if dotted(site.node) == f"self.{name}":
                    return site
    return None


def _outside_reader(tracer: Tracer, cls: Symbol, attribute: Symbol) -> Site | None:
    name, lineage = attribute.name, tracer.index.mro(cls)
    sites = [
        site
        for site in upstream_sites(tracer, f".{name}", rf"(?<!\bself)\.{name}\b", attribute)
        if isinstance(site.node, ast.Attribute) and site.node.attr == name
    ]
    reader = None
    for site in sites:
        assert isinstance(site.node, ast.Attribute)
        if getattr(tracer.value(site.node.value, site.frame), "symbol", None) in lineage:
            if isinstance(site.node.ctx, ast.Store) and dotted(site.node.value) != "self":
                return None
            is_read = dotted(site.node.value) != "self" and name not in site.frame.probed
            reader = reader or (site if is_read else None)
    return reader


def _describe(analysis: Analysis, cls: Symbol, needed: dict[str, tuple[Symbol, Site]]) -> Finding:
    attributes = [attribute for attribute, _ in needed.values()]
    readers = {site.frame.qualname.rpartition(".")[2] for _, site in needed.values()}
    is_certain = "forward" in readers or any(
        f"self.{name}(" in cls.source for name in readers if not is_upstream(cls)
    )
    skips = any(b.kind == "attribute" for attribute in attributes for b in attribute.bindings)
    owner = attributes[0].owner.name if attributes[0].owner else "its base"
    cause = (
        f"The plugin does not run {owner}.__init__, which sets it"
        if skips
        else f"{owner} declares it for subclasses to set"
    )
    return Finding(
        "error" if is_certain else "warning",
        "attribute-unset",
        f"{analysis.release} newly reads {listed(list(needed))} on {cls.name}, "
        f"where nothing sets it. {cause}.",
        symbol=attributes[0].target,
        evidence=tuple(Unset(cls.target, attribute.target) for attribute in attributes),
        notes=tuple(
            note
            for attribute, site in needed.values()
            for note in (Note.at("set at", attribute, attribute.name), note_at("read at", site))
        ),
    )
