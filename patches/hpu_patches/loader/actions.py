"""One function for each action. Each checks first, and then adds a layer to its target's site."""

import copy
import functools
import inspect
import os
from collections.abc import Callable
from types import ModuleType
from typing import Any

from hpu_patches.loader import callables, fields, rebind
from hpu_patches.loader.adapt import constructor_site, keyword_translator
from hpu_patches.loader.callables import CACHED, DESCRIPTORS, PLAIN, PROPERTIES, Function, Parts
from hpu_patches.loader.change import Change
from hpu_patches.loader.refusals import Refusal
from hpu_patches.loader.signatures import check_accepts, signature_of
from hpu_patches.loader.sites import ABSENT, Site
from hpu_patches.manifest import Patch

_COMPUTED = (*DESCRIPTORS, functools.partialmethod, functools.singledispatchmethod)


def replace(change: Change[Patch], site: Site) -> None:
    original, impl = site.underlying, change.impl
    if impl is original or change.impl_at == (site.owner, site.name):
        raise Refusal("the implementation is the target itself.")
    if fields.is_field(site):
        fields.set_default(change, site, lambda: impl)
    elif isinstance(original, type):
        _replace_class(change, site)
    elif isinstance(original, PROPERTIES) and not callable(impl):
        _check_property(original, impl)
        change.decide(site, lambda _: callables.named(change.impl, site.owner, site.name))
    elif _is_function(original):
        _replace_function(change, site)
    else:
        change.decide(site, lambda _: _new_member(change.impl, site))
        _warn_of_copies(change, site)


def wrap(change: Change[Patch], site: Site) -> None:
    parts, impl = _parts(site), _function_in(change.impl)
    if callables.kind_of(impl) != PLAIN:
        _check_kind(parts.function, impl)
    check_accepts(
        parts.function,
        impl,
        has_receiver=parts.has_receiver,
        takes_original=True,
        adapted=change.adapted,
    )
    build = rebuilding(site, lambda inner: callables.around(inner, _function_in(change.impl)))
    change.surround(site, build)


def add(change: Change[Patch], site: Site) -> None:
    fields.check_addable(site)
    if change.entry.impl is None:
        value = copy.deepcopy(change.entry.value)
        change.decide(site, lambda _: value)
    else:
        change.decide(site, lambda _: _new_member(change.impl, site))


def set_value(change: Change[Patch], site: Site) -> None:
    original = site.underlying
    value: Any = copy.deepcopy(change.entry.value)
    if fields.is_field(site):
        fields.set_default(change, site, lambda: copy.deepcopy(value))
        return
    is_code = _is_function(original) or isinstance(original, type)
    if is_code and not isinstance(original, PROPERTIES) and value is not None:
        raise Refusal("the target is called, and a value cannot be. Use `replace` or `noop`.")
    _check_property(original, value)
    if isinstance(original, tuple | set | frozenset) and isinstance(value, list):
        # YAML has only lists.
        value = next(t for t in (tuple, set, frozenset) if isinstance(original, t))(value)
    change.decide(site, lambda _: value)
    _warn_of_copies(change, site)


def noop(change: Change[Patch], site: Site) -> None:
    change.decide(site, rebuilding(site, callables.doing_nothing))


def uncompile(change: Change[Patch], site: Site) -> None:
    change.decide(site, rebuilding(site, _uncompiled))


def adapt(change: Change[Patch], site: Site) -> None:
    called = site.underlying
    if isinstance(called, type):
        site = constructor_site(called)
    else:
        called = _parts(site).function
    translator = keyword_translator(change.entry, called)
    change.surround(site, rebuilding(site, lambda inner: callables.around(inner, translator)))


ACTIONS: dict[str, Callable[[Change[Patch], Site], None]] = {
    "replace": replace,
    "wrap": wrap,
    "add": add,
    "set": set_value,
    "noop": noop,
    "uncompile": uncompile,
    "adapt": adapt,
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


def _parts(site: Site) -> Parts:
    if site.underlying is ABSENT:
        raise Refusal("the target is only an annotation, not a function, method or property.")
    return callables.split(site.underlying, site.owner, site.name)


def _is_function(member: Any) -> bool:
    is_routine = callable(member) and inspect.isroutine(member)
    return is_routine or isinstance(member, (*_COMPUTED, CACHED, functools.partial))


def _function_in(impl: Any) -> Function:
    function = impl.__func__ if isinstance(impl, staticmethod | classmethod) else impl
    if not callable(function):
        raise Refusal(f"the implementation is {callables.describe(impl)}, not a function.")
    return function


def _replace_function(change: Change[Patch], site: Site) -> None:
    parts, impl = _parts(site), _function_in(change.impl)
    _check_kind(parts.function, impl)
    check_accepts(parts.function, impl, has_receiver=parts.has_receiver, adapted=change.adapted)
    if parts.has_receiver and not callables.binds(impl):
        raise Refusal(f"the implementation is {callables.describe(impl)}, which takes no `self`.")

    def make(original: Function) -> Function:
        function = callables.copy_of(_function_in(change.impl))
        if isinstance(original, CACHED) and not isinstance(function, CACHED):
            return callables.cached_like(original, function)
        return function

    change.decide(site, rebuilding(site, make))


def _replace_class(change: Change[Patch], site: Site) -> None:
    original, impl = site.underlying, change.impl
    if not isinstance(impl, type):
        raise Refusal("the target is a class, so the implementation must be one.")
    if site.versions is not None:
        check_accepts(original, impl, adapted=change.adapted)
        left = [c.__name__ for c in type.__subclasses__(original) if c not in impl.__mro__]
        if left:
            change.warnings.append(f"{', '.join(left)} will still inherit from the original class.")
    change.decide(site, lambda _: change.impl)


def _check_kind(original: Function, impl: Function) -> None:
    theirs, ours = callables.kind_of(original), callables.kind_of(impl)
    # A plain function may well return a context manager, and there is no telling.
    managers = {callables.CONTEXT_MANAGER, callables.ASYNC_CONTEXT_MANAGER}
    if theirs != ours and not (PLAIN in (theirs, ours) and managers & {theirs, ours}):
        raise Refusal(f"the target is {theirs}, but the implementation is {ours}.")


def _check_property(original: Any, new: Any) -> None:
    has_setter = isinstance(original, property) and original.fset is not None
    if has_setter and getattr(new, "fset", None) is None:
        raise Refusal("the property has a setter, which would be lost. `replace` just its getter.")


def _new_member(impl: Any, site: Site) -> Any:
    """With no binding to follow, a function whose first parameter is `cls` is a class method."""
    if isinstance(site.owner, type) and inspect.isfunction(impl):
        signature = signature_of(impl)
        if signature and next(iter(signature.parameters), None) == "cls":
            return classmethod(impl)
    return callables.named(impl, site.owner, site.name)


def _warn_of_copies(change: Change[Patch], site: Site) -> None:
    if site.versions is None and site.installed is not site.saved:
        for module in rebind.stale_copies(site):
            change.warnings.append(
                f"{module} has its own `{site.name}`, which keeps the old value. "
                "If it is a copy, give it an entry too."
            )


def _uncompiled(function: Any) -> Function:
    if isinstance(function, CACHED):
        return callables.cached_like(function, _uncompiled(function.__wrapped__))
    body = function
    while _is_from_compiler(body) and hasattr(body, "__wrapped__"):
        body = body.__wrapped__
    if body is function and hasattr(function, "_torchdynamo_orig_callable"):
        raise Refusal("another decorator lies around torch.compile, and would go with it.")
    # With the compiler switched off, torch.compile hands the function back untouched.
    if body is function and os.environ.get("TORCHDYNAMO_DISABLE") != "1":
        raise Refusal("the target is not compiled with torch.compile. Narrow the entry's range.")
    return callables.copy_of(body)


def _is_from_compiler(function: Any) -> bool:
    return getattr(function, "__globals__", {}).get("__name__", "").startswith("torch._dynamo")
