"""One function for each action. Each adds a layer to the site of a target that has been checked."""

import copy
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

from hpu_patches.contracts import Member, Sort
from hpu_patches.loader import callables, fields, rebind, sites
from hpu_patches.loader.adapt import keyword_translator
from hpu_patches.loader.callables import CACHED, Function
from hpu_patches.loader.change import Change
from hpu_patches.loader.extend import extend
from hpu_patches.loader.refusals import Needless
from hpu_patches.loader.sites import Site
from hpu_patches.manifest import Patch


def replace(change: Change[Patch], site: Site, target: Member) -> None:
    impl = change.impl
    if target.is_field:
        fields.set_default(change, site, lambda: impl)
    elif target.sort is Sort.CLASS:
        _replace_class(change, site)
    elif target.sort is Sort.PROPERTY and not callable(impl):
        change.decide(site, lambda _: callables.named(change.impl, site.owner, site.name))
    elif target.sort in (Sort.FUNCTION, Sort.PROPERTY):
        _replace_function(change, site)
    else:
        change.decide(site, lambda _: _new_member(change.impl, site))
        _warn_of_copies(change, site)


def wrap(change: Change[Patch], site: Site, target: Member) -> None:
    def make(inner: Function) -> Function:
        return callables.around(inner, callables.function_in(change.impl))

    change.surround(site, rebuilding(site, make))


def add(change: Change[Patch], site: Site, target: Member) -> None:
    if change.entry.impl is None:
        value = change.value
        change.decide(site, lambda _: value)
    else:
        change.decide(site, lambda _: _new_member(change.impl, site))


def set_value(change: Change[Patch], site: Site, target: Member) -> None:
    original = site.underlying
    value: Any = change.value
    if target.is_field:
        fields.set_default(change, site, lambda: copy.deepcopy(value))
        return
    if isinstance(original, tuple | set | frozenset) and isinstance(change.entry.value, list):
        # YAML has only lists.
        value = next(t for t in (tuple, set, frozenset) if isinstance(original, t))(value)
    change.decide(site, lambda _: value)
    _warn_of_copies(change, site)


def edit(change: Change[Patch], site: Site, target: Member) -> None:
    from hpu_patches.loader import edits  # Only a process with an edit pays for loading it.

    edits.edit(change, site, target)


def remove(change: Change[Patch], site: Site, target: Member) -> None:
    if site.saved is sites.ABSENT:
        raise Needless("upstream has removed it from this class too")
    change.decide(site, lambda _: sites.ABSENT)


def noop(change: Change[Patch], site: Site, target: Member) -> None:
    change.decide(site, rebuilding(site, callables.doing_nothing))


def uncompile(change: Change[Patch], site: Site, target: Member) -> None:
    change.decide(site, rebuilding(site, _uncompiled))


def adapt(change: Change[Patch], site: Site, target: Member) -> None:
    called = site.underlying
    if target.sort is Sort.CLASS:
        # Adapting the constructor, not the class, leaves the class's identity alone.
        site = sites.site_at(called, str(callables.constructor_name(called)))
    else:
        called = callables.split(called, site.owner, site.name).function
    translator = keyword_translator(change.entry, called)
    change.surround(site, rebuilding(site, lambda inner: callables.around(inner, translator)))


ACTIONS: dict[str, Callable[[Change[Patch], Site, Member], None]] = {
    "replace": replace,
    "wrap": wrap,
    "edit": edit,
    "add": add,
    "set": set_value,
    "remove": remove,
    "noop": noop,
    "uncompile": uncompile,
    "adapt": adapt,
    "extend": extend,
}


def rebuilding(site: Site, make: Callable[[Function], Function]) -> Callable[[Any], Any]:
    """A layer that swaps the function inside a member, and keeps its binding and its names."""

    def build(member: Any) -> Any:
        parts = callables.split(member, site.owner, site.name)
        function = make(parts.function)
        if inspect.isfunction(function) or isinstance(function, CACHED):
            callables.disguise(function, parts.function, _home(site))
        return parts.bind(function)

    return build


def _home(site: Site) -> tuple[str, str] | None:
    """Where pickle will find the member. An inherited one's own names lead to the base class."""
    if isinstance(site.owner, type):
        return site.owner.__module__, f"{site.owner.__qualname__}.{site.name}"
    return (site.owner.__name__, site.name) if isinstance(site.owner, ModuleType) else None


def _replace_function(change: Change[Patch], site: Site) -> None:
    def make(original: Function) -> Function:
        function = callables.copy_of(callables.function_in(change.impl))
        if inspect.isfunction(function):
            callables.annotate_like(function, original)
        if isinstance(original, CACHED) and not isinstance(function, CACHED):
            return callables.cached_like(original, function)
        return function

    change.decide(site, rebuilding(site, make))


def _replace_class(change: Change[Patch], site: Site) -> None:
    original, impl = site.underlying, change.impl
    if site.versions is not None:
        # By name, since an import that ran into a cycle may have left a first copy of ours behind.
        ours = {(c.__module__, c.__qualname__) for c in impl.__mro__}
        heirs: list[type] = type.__subclasses__(original)
        left = [c.__name__ for c in heirs if (c.__module__, c.__qualname__) not in ours]
        if left:
            change.warnings.append(f"{', '.join(left)} will still inherit from the original class.")
    change.decide(site, lambda _: change.impl)


def _new_member(impl: Any, site: Site) -> Any:
    """With no binding to follow, a function whose first parameter is `cls` is a class method."""
    if isinstance(site.owner, type) and inspect.isfunction(impl):
        signature = callables.signature_of(impl)
        if signature and next(iter(signature.parameters), None) == "cls":
            return classmethod(impl)
    return callables.named(impl, site.owner, site.name)


def _warn_of_copies(change: Change[Patch], site: Site) -> None:
    if site.versions is None and site.installed is not site.saved:
        change.warnings += rebind.copy_warnings(site.owner, site.name, site.saved)


def _uncompiled(function: Any) -> Function:
    if isinstance(function, CACHED):
        return callables.cached_like(function, _uncompiled(function.__wrapped__))
    return callables.copy_of(callables.beneath_compiler(function))
