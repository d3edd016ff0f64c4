"""Methods that vLLM expects of a subclass: abstract ones, hooks, and those it calls over RPC."""

import ast
from collections.abc import Iterator
from functools import partial

from hpu_patches.analysis import Symbol
from hpu_patches.analysis.outline import ANY_NAME
from hpu_patches.analysis.syntax import effective_body, keyword, last_name
from hpu_patches.analysis.tracing.frames import Frame, Site
from hpu_patches.analysis.tracing.tracer import Tracer
from hpu_patches.rules.code.analysis import Analysis, is_upstream, listed, upstream_bases
from hpu_patches.rules.code.callers import is_worker
from hpu_patches.rules.code.upstream_uses import note_at, rpc_calls, upstream_sites
from hpu_patches.rules.findings import Finding, Note

_UNBOUND = {"staticmethod", "classmethod"}


def missing_abstract_methods(analysis: Analysis) -> Iterator[Finding]:
    for site, frame, cls in _concrete_classes(analysis):
        missing = _abstract(analysis.now, cls)
        earlier = analysis.earlier_class(frame)
        known = _abstract(analysis.before, earlier) if analysis.before and earlier else {}
        # Backends are never instantiated, so an abstract static method fails only when called.
        blocks = _is_abc(analysis.now, cls) and any(
            not _UNBOUND.intersection(method.decorators)
            for base in upstream_bases(analysis.now, cls)
            for method in _abstract(analysis.now, base).values()
        )
        if missing and not analysis.only_new and not analysis.is_named_as_value(cls):
            blocks = False
        if analysis.only_new or not blocks:
            is_comparable = earlier is not None or (blocks and analysis.only_new)
            missing = {n: m for n, m in missing.items() if is_comparable and n not in known}
        if missing:
            consequence = (
                "so it cannot be instantiated" if blocks else "so calling it finds no code"
            )
            message = (
                f"{cls.name} does not implement {listed(list(missing))}, abstract in "
                f"{analysis.release}, {consequence}."
            )
            finding = Finding(
                "error" if blocks else "warning",
                "abstract-method-missing",
                message,
                symbol=next(iter(missing.values())).target,
                notes=tuple(_declaration(analysis, method) for method in missing.values()),
            )
            yield analysis.at(site, finding)


def missing_hooks(analysis: Analysis) -> Iterator[Finding]:
    before = analysis.before
    for site, frame, cls in _concrete_classes(analysis) if before else ():
        earlier = analysis.earlier_class(frame)
        if before is None or earlier is None:
            continue
        hooks = {}
        for name, hook in _inherited(analysis.now, cls).items():
            if "abstractmethod" in hook.decorators or not _only_raises(hook):
                continue
            old = before.index.member(earlier, name)
            if old and _only_raises(old) and _is_mentioned(before, name):
                continue
            if caller := _caller(analysis.now, cls, hook):
                hooks[name] = hook, caller
        if hooks:
            message = (
                f"{analysis.release} newly calls {listed(list(hooks))}, which {cls.name} does not "
                "implement. The default raises NotImplementedError."
            )
            notes = [
                n
                for hook, caller in hooks.values()
                for n in (_declaration(analysis, hook), note_at("caller", caller))
            ]
            symbol = next(iter(hooks.values()))[0].target
            yield analysis.at(
                site, Finding("warning", "hook-missing", message, symbol=symbol, notes=tuple(notes))
            )


def missing_rpc_methods(analysis: Analysis) -> Iterator[Finding]:
    workers = [found for found in _concrete_classes(analysis) if is_worker(analysis.now, found[2])]
    if not (workers and analysis.before):
        return
    known = {name for name, _, _ in rpc_calls(analysis.before)}
    new = {name: site for name, site, _ in rpc_calls(analysis.now) if name not in known}
    for site, _, cls in workers:
        provides = partial(_provides, analysis.now, cls)
        if missing := [name for name in new if not provides(name)]:
            message = (
                f"{analysis.release} newly calls {listed(missing)} on its workers by name, which "
                f"{cls.name} does not have."
            )
            notes = tuple(note_at("caller", new[name]) for name in missing)
            symbol = upstream_bases(analysis.now, cls)[0].child_target(missing[0])
            yield analysis.at(
                site, Finding("warning", "rpc-method-missing", message, symbol=symbol, notes=notes)
            )


def _concrete_classes(analysis: Analysis) -> Iterator[tuple[Site, Frame, Symbol]]:
    index = analysis.now.index
    for site, frame, cls in analysis.subclasses:
        is_broken = any(base.target.startswith(ANY_NAME) for base in index.mro(cls))
        declares = any("abstractmethod" in b.decorators for bs in cls.scope.values() for b in bs)
        is_base = cls in analysis.extended or any(
            b.name in ("ABC", "Protocol") for b in index.bases(cls)
        )
        if not (is_broken or declares or (is_base and not analysis.is_named_as_value(cls))):
            yield site, frame, cls


def _inherited(tracer: Tracer, cls: Symbol) -> dict[str, Symbol]:
    """The methods that the class takes from vLLM as they are."""
    names = dict.fromkeys(name for base in upstream_bases(tracer, cls) for name in base.scope)
    members = ((name, tracer.index.member(cls, name)) for name in names)
    return {
        name: member
        for name, member in members
        if member
        and member.kind == "function"
        and is_upstream(member)
        and not tracer.index.patches(member)
    }


def _abstract(tracer: Tracer, cls: Symbol) -> dict[str, Symbol]:
    lineage = tracer.index.mro(cls)
    return {
        name: method
        for name, method in _inherited(tracer, cls).items()
        if "abstractmethod" in method.decorators
        and method.owner in lineage
        # A base from another package, such as torch.nn.Module, may come first and define it.
        and not tracer.index.inherited(
            [b for b in lineage[: lineage.index(method.owner)] if b.kind == "unknown"], name
        )
    }


def _is_abc(tracer: Tracer, cls: Symbol) -> bool:
    return any(
        base.name in ("ABC", "Protocol")
        or ("ABCMeta" in base.source and last_name(keyword(base.node, "metaclass")) == "ABCMeta")
        for base in tracer.index.mro(cls)
    )


def _only_raises(method: Symbol) -> bool:
    if "NotImplementedError" not in method.source or method.function is None:
        return False
    body = effective_body(method.function)
    return len(body) == 1 and isinstance(body[0], ast.Raise)


def _is_mentioned(tracer: Tracer, name: str) -> bool:
    return bool(tracer.vllm.matching(name, rf"""\.{name}\b|["']{name}["']"""))


def _caller(tracer: Tracer, cls: Symbol, hook: Symbol) -> Site | None:
    name, lineage = hook.name, tracer.index.mro(cls)
    for site in upstream_sites(tracer, f".{name}", rf"\.{name}\b", hook):
        if isinstance(site.node, ast.Attribute) and site.node.attr == name:
            receiver = getattr(tracer.value(site.node.value, site.frame), "symbol", None)
            if last_name(site.node.value) != "super" and (receiver is None or receiver in lineage):
                return site
    if is_worker(tracer, cls):
        return next((site for _, site, _ in rpc_calls(tracer, name)), None)
    return None


def _provides(tracer: Tracer, cls: Symbol, name: str) -> bool:
    # A call by name goes to the wrapper around the worker first.
    wrapper = tracer.index.resolve("vllm.v1.worker.worker_base:WorkerWrapperBase")
    found = tracer.index.member(cls, name)
    return bool(found) or bool(wrapper and name in wrapper.scope)


def _declaration(analysis: Analysis, method: Symbol) -> Note:
    return Note.at("upstream", method, f"{method.name}{analysis.now.index.signature(method)}")
