"""Attributes of vLLM's modules, classes and objects that are gone."""

import ast
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from hpu_patches.analysis import Symbol
from hpu_patches.analysis.foreign import foreign_members
from hpu_patches.analysis.outline import ANY_NAME
from hpu_patches.analysis.syntax import dotted, string
from hpu_patches.analysis.tracing.frames import Site
from hpu_patches.analysis.tracing.tracer import Tracer
from hpu_patches.analysis.tracing.values import Instance, Named, Super, Value, options
from hpu_patches.errors import did_you_mean
from hpu_patches.rules.code.analysis import Analysis, is_upstream, upstream_bases
from hpu_patches.rules.code.imports import missing_name
from hpu_patches.rules.evidence import Gone, Use
from hpu_patches.rules.findings import Finding


class _Access(NamedTuple):
    site: Site
    owner: ast.expr
    name: str
    is_write: bool


def missing_attributes(analysis: Analysis) -> Iterator[Finding]:
    for access in _accesses(analysis):
        site, owner_node, name, is_write = access
        value = analysis.now.value(owner_node, site.frame)
        owners = _lacking(analysis.now, value, name)
        if not owners or any(name in frame.probed for frame in site.frame.chain):
            continue
        if analysis.now.guards.exposure(site, None if is_write else "AttributeError") == "guarded":
            continue
        old = None
        if before := analysis.before:
            old = before.lookup(before.value(owner_node, site.frame), name)
        if old and is_upstream(old):
            finding = _removed(analysis, access, owners[0], old)
        elif not is_write and analysis.new_fault(site, partial(_never_there, analysis, access)):
            finding = _describe(analysis, owners[0], name, None)
        else:
            continue
        if finding:
            yield analysis.at(site, finding, None if is_write else "AttributeError")


def missing_member(
    analysis: Analysis, cls: Symbol, name: str, old_target: str | None, use: Use = "read"
) -> Finding:
    """The finding for a member that `cls` lacks. `old_target` is how the earlier release had it."""
    target = cls.child_target(name)
    members = {name for base in analysis.now.index.mro(cls) for name in base.scope}
    hint = "" if old_target else did_you_mean(name, members)
    return Finding(
        "error",
        "attribute-missing",
        f"{cls.name} has no `{name}` in {analysis.release}." + hint,
        symbol=target,
        evidence=(Gone(target, old_target, use=use),),
    )


def _accesses(analysis: Analysis) -> Iterator[_Access]:
    for site in analysis.sites(ast.Attribute):
        node = site.node
        assert isinstance(node, ast.Attribute)
        if not isinstance(node.ctx, ast.Store) or isinstance(site.parent, ast.AugAssign):
            yield _Access(site, node.value, node.attr, False)
    for site in analysis.sites(ast.Call):
        call = site.node
        assert isinstance(call, ast.Call)
        is_read = dotted(call.func) == "getattr" and len(call.args) == 2
        if is_read and (name := string(call.args[1])):
            yield _Access(site, call.args[0], name, False)
    for site, owner, name, _ in analysis.assignments:
        yield _Access(site, owner, name, True)


def _lacking(tracer: Tracer, value: Value, name: str) -> list[Symbol]:
    """What the value may be, if all of it is vLLM's and none of it visibly defines the name."""
    owners = []
    for option in options(value):
        if not isinstance(option, (Named, Instance, Super)):
            return []
        found = tracer.lookup(option, name)
        owner = (option.receiver if isinstance(option, Super) else option).symbol
        if found and (found.kind != "unknown" or owner.kind != "class" or name.startswith("__")):
            return []
        if found and tracer.index.is_created(found):
            return []
        if owner.kind == "class":
            lineage = tracer.index.mro(owner)
            known = (foreign_members(base.target) for base in lineage if base.kind == "unknown")
            is_broken = any(base.target.startswith(ANY_NAME) for base in lineage)
            if is_broken or any(members and name in members for members in known):
                return []
        if not (upstream_bases(tracer, owner) if owner.kind == "class" else is_upstream(owner)):
            return []
        owners.append(owner)
    return owners


def _removed(analysis: Analysis, access: _Access, owner: Symbol, old: Symbol) -> Finding | None:
    assert analysis.before is not None
    site, owner_node, name, is_write = access
    if not is_write and owner.kind == "class" and _plugin_provides(analysis, owner, name):
        return None
    if old.kind == "attribute" and _is_set_from_outside(analysis.now, old):
        return None
    earlier = options(analysis.before.value(owner_node, site.frame))
    old_owner = next(o for o in earlier if analysis.before.lookup(o, name))
    old_cls = (old_owner.receiver if isinstance(old_owner, Super) else old_owner).symbol  # type: ignore[union-attr]
    if old_cls.kind == "class":
        old_cls = next(
            (
                c
                for c in upstream_bases(analysis.before, old_cls)
                if analysis.before.index.member(c, name)
            ),
            old_cls,
        )
    finding = _describe(analysis, owner, name, old_cls)
    if is_write:
        advice = "Assigning to it succeeds, but vLLM never looks there."
        written = tuple(replace(e, use="write") for e in finding.evidence if isinstance(e, Gone))
        finding = replace(finding, advice=advice, evidence=written)
    if owner.kind == "class" and analysis.now.index.member(owner, name):
        # The class also has computed members. If vLLM still spells the name, it may be one.
        lineage = analysis.now.index.mro(owner)
        had_hook = {c.name for c in analysis.before.index.mro(old_cls) if "__getattr__" in c.scope}
        hooks = [c for c in lineage if "__getattr__" in c.scope or ANY_NAME in c.scope]
        if any(c.module and re.search(rf"""["']{name}["']""", c.module.text) for c in hooks):
            return None
        is_new_hook = any("__getattr__" in c.scope and c.name not in had_hook for c in lineage)
        is_foreign = any(c.kind == "unknown" and foreign_members(c.target) is None for c in lineage)
        if is_new_hook or (is_foreign and (old.kind != "function" or "super()" in old.source)):
            finding = replace(finding, severity="warning")
    return finding


def _describe(analysis: Analysis, owner: Symbol, name: str, old_owner: Symbol | None) -> Finding:
    if owner.kind == "module":
        return missing_name(analysis, owner.child_target(name), use="read")
    bases = upstream_bases(analysis.now, owner)
    cls = next((base for base in bases if old_owner and base.name == old_owner.name), bases[0])
    return missing_member(analysis, cls, name, old_owner.child_target(name) if old_owner else None)


def _never_there(analysis: Analysis, access: _Access, tracer: Tracer) -> bool:
    """With no earlier definition to go by, an attribute is missing only if nobody could set it."""
    site, owner_node, name, _ = access
    value = tracer.value(owner_node, site.frame)
    owners = _lacking(tracer, value, name)
    if not owners or tracer.lookup(value, name) or name in analysis.stored_names:
        return False
    if owners[0].kind == "module" or isinstance(value, Super):
        return True
    sets = rf"""(?<!\bself)\.{name}\b *(:[^=\n]+)?=(?!=)|(setattr|register_\w+)\(.*["']{name}["']"""
    if tracer.vllm.matching(name, sets):
        return False
    is_exact = all(getattr(option, "exact", False) for option in options(value))
    return is_exact or not any(_subclass_defines(tracer, owner, name) for owner in owners)


def _subclass_defines(tracer: Tracer, cls: Symbol, name: str) -> bool:
    # Any class may be the one that meets a protocol.
    is_protocol = any(base.name == "Protocol" for base in tracer.index.bases(cls))
    defines = rf"""def {name}\(|(self\.|^    ){name}\b *[:=,]|["']{name}["']"""
    for package in tracer.index.packages.values():
        if package.name == "vllm" and cls.package != "vllm":
            continue
        for module in package.matching(name, defines):
            for other, bindings in module.scope.items():
                if name in module.members(bindings[-1]):
                    found = tracer.index.name_in(module, other)
                    if is_protocol or (found and cls in tracer.index.mro(found)):
                        return True
    return False


def _is_set_from_outside(tracer: Tracer, old: Symbol) -> bool:
    """Whether other code fills the attribute in, as quantization methods do with weights."""
    pattern = rf"""(?<!self)\.register_(parameter|buffer)\(["']{old.name}["']"""
    if all(binding.detail != "__init__" for binding in old.bindings):
        pattern += rf"|(?<!self)\.{old.name} = "
    return bool(tracer.vllm.matching(old.name, pattern))


def _plugin_provides(analysis: Analysis, cls: Symbol, name: str) -> bool:
    index = analysis.now.index
    for site, owner, stored, _ in analysis.assignments:
        if stored == name:
            target = getattr(analysis.now.value(owner, site.frame), "symbol", None)
            if target and (target in index.mro(cls) or cls in index.mro(target)):
                return True
    return any(
        cls in index.mro(subclass)[1:] and name in subclass.scope
        for _, _, subclass in analysis.subclasses
    )
