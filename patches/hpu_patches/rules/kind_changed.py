"""kind-changed: something keeps its name, but can no longer be used as the plugin uses it.

    isinstance(layer, FusedMoE)   # vLLM 0.24 made the class a function

That covers a class that became a function, a method that became a property or the reverse, a
function that became a coroutine or the reverse, a field that became read-only, and a function that
lost its cache. Each is an error, but for a method that became a field, which may be callable.
"""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from hpu_patches.analysis import Symbol
from hpu_patches.analysis.frames import Site
from hpu_patches.analysis.relations.stand_ins import upstream_bases
from hpu_patches.analysis.syntax import last_name
from hpu_patches.analysis.tracing.guards import Failure
from hpu_patches.analysis.tracing.tracer import Tracer
from hpu_patches.analysis.tracing.values import Method, Named
from hpu_patches.rules.findings import Finding, Note, Severity
from hpu_patches.rules.kinds import Kind
from hpu_patches.rules.subject import Subject

_CACHES = {"cache", "lru_cache"}
_CACHE_METHODS = {"cache_clear", "cache_info"}


class _Misuse(NamedTuple):
    state: str
    use: str
    failure: Failure = "TypeError"
    severity: Severity = "error"


def check(subject: Subject) -> Iterator[Finding]:
    now, before = subject.now, subject.before
    if before is None:
        return
    for site, new in subject.symbols.items():
        old = _upstream_member(before, site)
        if not (old and old.is_upstream) or now.index.patches(new):
            continue
        misuse = _misuse(subject, site, old, new) if _kind(old) != _kind(new) else None
        if misuse and subject.ran_before(site):
            finding = Finding(
                misuse.severity,
                Kind.KIND_CHANGED,
                f"{new.qualname} is {misuse.state} in {subject.release}, and the plugin "
                f"{misuse.use}.",
                symbol=new.target,
                notes=(Note.at("before", old), Note.at("now", new)),
                cause=new.target,
            )
            yield from subject.report(site, finding, misuse.failure)


def _kind(symbol: Symbol) -> tuple[object, ...]:
    is_cached = not _CACHES.isdisjoint(symbol.decorators)
    return symbol.kind, symbol.is_property, _is_read_only(symbol), is_cached, symbol.is_async


def _misuse(subject: Subject, site: Site, old: Symbol, new: Symbol) -> _Misuse | None:
    if old.kind == "class" and new.kind == "function":
        return _used_as_class(site)
    if isinstance(getattr(site.node, "ctx", None), ast.Store):
        return _assigned_wrongly(subject, site, old, new)
    taken = getattr(site.parent, "attr", None)
    if taken in _CACHE_METHODS and _CACHES.intersection(old.decorators) and not new.decorators:
        return _Misuse("no longer cached", f"uses its `{taken}`", "AttributeError")
    if site.is_called and _is_method(old) and _is_method(new):
        return _awaited_wrongly(subject, site, old, new)
    return _called_wrongly(subject, site, old, new)


def _assigned_wrongly(subject: Subject, site: Site, old: Symbol, new: Symbol) -> _Misuse | None:
    owner = subject.now.value(getattr(site.node, "value", site.node), site.frame)
    if not _is_read_only(new) or _is_read_only(old) or isinstance(owner, Named):
        return None
    state = "a read-only property" if new.is_property else "a field of a frozen class"
    return _Misuse(state, "assigns to it", "AttributeError")


def _called_wrongly(subject: Subject, site: Site, old: Symbol, new: Symbol) -> _Misuse | None:
    if not new.owner or not _is_method(old) == site.is_called != _is_method(new):
        return None
    if not site.is_called:
        return _Misuse("now a method", "does not call it")
    is_wrapped = last_name(getattr(new.node, "value", None)) in ("staticmethod", "classmethod")
    if (
        new.kind == "attribute"
        or is_wrapped
        or isinstance(subject.now.value(site.node, site.frame), Method)
    ):
        return None
    # A field may hold something callable, but a property that was a method rarely does.
    return _Misuse(
        "no longer a method", "calls it", severity="error" if new.is_property else "warning"
    )


def _used_as_class(site: Site) -> _Misuse | None:
    parent, state = site.parent, "a function, no longer a class,"
    if isinstance(parent, ast.ClassDef) and site.node in parent.bases:
        return _Misuse(state, "derives from it")
    if isinstance(parent, ast.Attribute) and not parent.attr.startswith(("__name", "__module")):
        if isinstance(parent.ctx, ast.Store):
            return _Misuse(state, f"patches its `{parent.attr}`, to no effect", "AttributeError")
        return _Misuse(state, f"reads its `{parent.attr}`", "AttributeError")
    calls = (s.node for s in site.frame.chain[-1].sites if s.statement is site.statement)
    for call in (node for node in calls if isinstance(node, ast.Call) and len(node.args) == 2):
        tested = call.args[1]
        if last_name(call) in ("isinstance", "issubclass") and site.node in (
            tested,
            *getattr(tested, "elts", ()),
        ):
            return _Misuse(state, f"gives it to `{last_name(call)}`")
    return None


def _awaited_wrongly(subject: Subject, site: Site, old: Symbol, new: Symbol) -> _Misuse | None:
    user = next(call.parent for call in subject.sites(ast.Call) if call.node is site.parent)
    if old.is_async and not new.is_async and isinstance(user, ast.Await):
        return _Misuse("no longer a coroutine", "awaits it")
    if new.is_async and not old.is_async and not isinstance(user, (ast.Await, ast.Call)):
        return _Misuse("now a coroutine", "does not await it")
    return None


def _is_method(symbol: Symbol) -> bool:
    return symbol.kind == "function" and not symbol.is_property


def _is_read_only(symbol: Symbol) -> bool:
    decorators = {name for binding in symbol.bindings for name in binding.decorators}
    return ("property" in decorators and "setter" not in decorators) or _is_frozen(symbol)


def _is_frozen(field: Symbol) -> bool:
    cls = field.owner if field.kind == "variable" else None
    if not (cls and cls.module and cls.binding):
        return False
    is_tuple = any(base.endswith("NamedTuple") for base in cls.binding.bases)
    header = cls.module.searched_for("frozen").between(cls.binding.start, cls.binding.line)
    return is_tuple or "frozen=True" in header


def _upstream_member(tracer: Tracer, site: Site) -> Symbol | None:
    """vLLM's definition, even of an attribute that the plugin's subclass assigns too."""
    found = tracer.symbol(site.node, site.frame)
    if found and found.owner and found.kind == "attribute" and not found.is_upstream:
        return tracer.index.inherited(upstream_bases(tracer, found.owner), found.name)
    return found
