"""The plugin's functions that vLLM calls in place of its own: overrides and replacements."""

import ast
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from hpu_patches.analysis import Signature, Symbol
from hpu_patches.analysis.syntax import FUNCTIONS, dotted, last_name, string
from hpu_patches.analysis.tracing.frames import Frame, Site
from hpu_patches.analysis.tracing.tracer import Tracer
from hpu_patches.analysis.tracing.values import Instance, Method, Named


class Assignment(NamedTuple):
    """`owner.name = value`, however it is spelled."""

    site: Site
    owner: ast.expr
    name: str
    value: ast.expr | None


@dataclass(frozen=True)
class StandIn:
    """`ours` answers to `owner.name`, where vLLM has `theirs` (None if it has nothing there).

    `owner` is the plugin's class for an override, and vLLM's class or module for a replacement.
    """

    site: Site
    ours: Symbol
    owner: Symbol
    name: str
    theirs: Symbol | None
    is_override: bool
    #: Whether the first parameter of `ours` is `self` or `cls`.
    is_bound: bool

    @property
    def key(self) -> tuple[ast.AST, str]:
        """The same on every release. A mixin's method stands in once for each class."""
        return self.site.node, self.owner.target if self.is_override else ""

    @property
    def label(self) -> str:
        if self.theirs:
            return self.theirs.qualname
        return f"{self.owner.name}.{self.name}"

    def our_signature(self, tracer: Tracer) -> Signature | None:
        signature = tracer.index.signature(self.ours)
        return signature.bound() if signature and self.is_bound else signature

    def their_signature(self, tracer: Tracer) -> Signature | None:
        return caller_signature(tracer, self.theirs) if self.theirs else None


def caller_signature(tracer: Tracer, symbol: Symbol) -> Signature | None:
    """The parameters that a caller fills, on an instance if this is a method."""
    signature = tracer.index.signature(symbol)
    is_bound = (
        symbol.kind == "function" and symbol.owner and "staticmethod" not in symbol.decorators
    )
    return signature.bound() if signature and is_bound else signature


def assignments(sites: Iterable[Site]) -> Iterator[Assignment]:
    for site in sites:
        node = site.node
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            value = getattr(site.parent, "value", None)
            if dotted(node.value) != "self" and not isinstance(site.parent, ast.AugAssign):
                yield Assignment(site, node.value, node.attr, value)
        elif isinstance(node, ast.Call) and len(node.args) >= 2:
            callee = dotted(node.func) or ""
            sets = last_name(node) == "setattr" or callee.endswith("patch.object")
            if sets and (name := string(node.args[1])) and dotted(node.args[0]) != "self":
                yield Assignment(site, node.args[0], name, next(iter(node.args[2:]), None))


def find_stand_ins(
    tracer: Tracer,
    assigned: Iterable[Assignment],
    classes: Iterable[tuple[Frame, Symbol]],
    live: Collection[ast.AST],
) -> Iterator[StandIn]:
    for assignment in assigned:
        yield from _replacement(tracer, assignment)
    for frame, cls in classes:
        if any(base.package == "vllm" for base in tracer.index.mro(cls)):
            yield from _overrides(tracer, frame, cls, live)


def _replacement(tracer: Tracer, assignment: Assignment) -> Iterator[StandIn]:
    site, owner_node, name, value_node = assignment
    if value_node is None or isinstance(value_node, ast.Constant):
        return
    to_bind = last_name(value_node) == "MethodType" and getattr(value_node, "args", None)
    value = tracer.value(to_bind[0] if to_bind else value_node, site.frame)
    if not isinstance(value, (Named, Method)) or value.symbol.kind not in ("function", "class"):
        return
    owner, ours = tracer.value(owner_node, site.frame), value.symbol
    if not isinstance(owner, (Named, Instance)) or ours.package == "vllm":
        return
    if owner.symbol.package != "vllm" or tracer.guards.exposure(site) == "guarded":
        return
    theirs = tracer.index.member(owner.symbol, name)
    is_static = "staticmethod" in (last_name(value_node), *ours.decorators)
    is_static |= (
        bool(theirs and "staticmethod" in theirs.decorators)
        and last_name(value_node) != "classmethod"
    )
    on_class = isinstance(owner, Named) and owner.symbol.kind == "class" and not is_static
    has_receiver = on_class or bool(to_bind) or (isinstance(value, Method) and value.bound)
    is_bound = ours.kind == "function" and has_receiver
    if to_bind or not isinstance(owner, Instance):
        tracer.definitions.stand_ins.setdefault(ours, (owner.symbol, name))
    yield StandIn(site, ours, owner.symbol, name, theirs, False, is_bound)


def _overrides(
    tracer: Tracer, frame: Frame, cls: Symbol, live: Collection[ast.AST]
) -> Iterator[StandIn]:
    index = tracer.index
    # Methods that come from a mixin of the plugin's stand in for vLLM's too.
    lineage = index.mro(cls)
    mixins = [
        base
        for base in lineage[1:]
        if base.binding and not any(other.package == "vllm" for other in index.mro(base))
    ]
    upstream = [base for base in lineage if base.package == "vllm" or base.kind == "unknown"]
    for definer in (cls, *mixins):
        assert definer.module is not None and definer.binding is not None
        body = tracer.scans.definition(definer.module, definer.binding.line) or frame
        for site in body.sites:
            if (
                site.frame is not body
                or not isinstance(site.node, FUNCTIONS)
                or site.node not in live
            ):
                continue
            name = site.node.name
            ours = index.member(cls, name)
            if (
                ours
                and ours.module is body.module
                and ours.binding
                and ours.binding.line == site.line
            ):
                theirs = (
                    index.constructor(upstream)
                    if name == "__init__"
                    else index.inherited(upstream, name)
                )
                yield StandIn(
                    site, ours, cls, name, theirs, True, "staticmethod" not in ours.decorators
                )
