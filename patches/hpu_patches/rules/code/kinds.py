"""Members that keep their name, but can no longer be used as the plugin uses them."""

import ast
from collections.abc import Iterator

from hpu_patches.analysis import Symbol
from hpu_patches.analysis.tracing.frames import Site
from hpu_patches.rules.code.analysis import Analysis, is_upstream
from hpu_patches.rules.findings import Finding, Note, Severity

_CACHES = {"cache", "lru_cache"}
_CACHE_METHODS = {"cache_clear", "cache_info"}
Change = tuple[Severity, str, str] | None  # What the member is now, and what the plugin does.


def changed_kinds(analysis: Analysis) -> Iterator[Finding]:
    before = analysis.before
    for site in analysis.sites(ast.Attribute) if before else ():
        node = site.node
        assert before is not None and isinstance(node, ast.Attribute)
        if node.attr in _CACHE_METHODS:
            subject, judge = node.value, _uncached
        else:
            subject, judge = node, _read_only if isinstance(node.ctx, ast.Store) else _called
        new = analysis.now.symbol(subject, site.frame)
        old = before.symbol(subject, site.frame) if is_upstream(new) else None
        if not (old and new and is_upstream(old)) or analysis.now.index.patches(new):
            continue
        if (change := judge(site, old, new)) and analysis.runs_on_both(site):
            severity, state, use = change
            message = f"{new.qualname} is {state} in {analysis.release}, and the plugin {use}."
            notes = Note.at("before", old), Note.at("now", new)
            finding = Finding(severity, "kind-changed", message, symbol=new.target, notes=notes)
            yield analysis.at(site, finding, "TypeError" if judge is _called else "AttributeError")


def _called(site: Site, old: Symbol, new: Symbol) -> Change:
    is_called = isinstance(site.parent, ast.Call) and site.parent.func is site.node
    if not new.owner or not _is_method(old) == is_called != _is_method(new):
        return None
    if not is_called:
        return "error", "now a method", "does not call it"
    if new.kind == "attribute":
        return None
    # A field may hold something callable, but a property that was a method rarely does.
    return "error" if new.is_property else "warning", "no longer a method", "calls it"


def _read_only(site: Site, old: Symbol, new: Symbol) -> Change:
    receiver = getattr(getattr(site.node, "value", None), "id", "self")
    is_on_class = receiver == "cls" or receiver.lstrip("_")[:1].isupper()
    if is_on_class or _is_read_only(old) or not _is_read_only(new):
        return None
    return "error", "a read-only property", "assigns to it"


def _uncached(site: Site, old: Symbol, new: Symbol) -> Change:
    if _CACHES.isdisjoint(old.decorators) or new.kind != "function" or new.decorators:
        return None
    return "error", "no longer cached", f"uses its `{getattr(site.node, 'attr', '')}`"


def _is_method(symbol: Symbol) -> bool:
    return symbol.kind == "function" and not symbol.is_property


def _is_read_only(symbol: Symbol) -> bool:
    decorators = {name for binding in symbol.bindings for name in binding.decorators}
    return "property" in decorators and "setter" not in decorators
