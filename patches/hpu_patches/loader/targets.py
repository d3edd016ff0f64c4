"""Find the member that a reference names, among modules that are loaded."""

import inspect
import sys
from types import ModuleType
from typing import Any

from hpu_patches.errors import did_you_mean
from hpu_patches.loader import sites
from hpu_patches.loader.callables import DESCRIPTORS
from hpu_patches.loader.refusals import Missing
from hpu_patches.loader.sites import ABSENT, Site
from hpu_patches.manifest import Reference


class Redirect:
    """The base of what `alias` installs. An entry that targets one patches what it leads to."""

    to: Reference


def owner_of(reference: Reference) -> tuple[Any, str]:
    """Return the object that holds the member, and the member's name."""
    owner = sys.modules[reference.module]
    *path, name = reference.path
    for step in path:
        value = getattr(owner, step, ABSENT)
        if value is ABSENT:
            raise missing(owner, step)
        # A member of a replaced class is patched on upstream's class, whichever entry came first.
        site = _shared_site(owner, value)
        owner = value if site is None or site.original is ABSENT else site.original
    private = mangled(owner, name)
    return owner, private if private != name and private in vars(owner) else name


def mangled(owner: Any, name: str) -> str:
    """The name under which a class keeps a member that its source calls `__name`."""
    is_private = isinstance(owner, type) and name.startswith("__") and not name.endswith("__")
    return f"_{owner.__name__.lstrip('_')}{name}" if is_private else name


def value_of(owner: Any, name: str) -> Any:
    """A member as an implementation: a class's methods and properties come unbound."""
    if isinstance(owner, type):
        raw = inspect.getattr_static(owner, name, None)
        if isinstance(raw, DESCRIPTORS):
            return raw
    value = getattr(owner, name, ABSENT)
    if value is ABSENT:
        raise missing(owner, name)
    return value


def is_declared(owner: Any, name: str) -> bool:
    """Whether a class declares the member, if only by an annotation."""
    bases = owner.__mro__ if isinstance(owner, type) else ()
    return any(
        name in vars(base) or name in vars(base).get("__annotations__", ()) for base in bases
    )


def existing_site(reference: Reference) -> Site:
    owner, name = owner_of(reference)
    redirect = inspect.getattr_static(owner if isinstance(owner, type) else type(owner), name, None)
    if isinstance(redirect, Redirect):
        __import__(redirect.to.module)
        return existing_site(redirect.to)
    site = sites.site_at(owner, name)
    if site.underlying is ABSENT and not is_declared(owner, name):
        raise missing(owner, name)
    if site.layers or not isinstance(owner, ModuleType):
        return site
    value = site.original
    if not callable(value) or not hasattr(value, "__name__") or _is_local_name(owner, name, value):
        return site
    site = _shared_site(owner, value) or _home_site(value) or site
    site.share(value)
    return site


def missing(owner: Any, name: str) -> Missing:
    label = getattr(owner, "__name__", type(owner).__name__)
    return Missing(f"{label} has no `{name}`.{did_you_mean(name, dir(owner))}")


def _shared_site(owner: Any, value: Any) -> Site | None:
    site = sites.site_holding(value)
    if site and id(value) in site.borrowed and getattr(owner, "__name__", "") in site.impl_modules:
        return None
    return site


def _home_site(value: Any) -> Site | None:
    home = sys.modules.get(getattr(value, "__module__", None) or "")
    if home is not None and sites.own_value(home, value.__name__) is value:
        return sites.site_at(home, value.__name__)
    return None


def _is_local_name(module: ModuleType, name: str, value: Any) -> bool:
    """Whether the module merely uses another library's object, and does not re-export it."""
    home = _home_site(value)
    if home is None:
        return False
    package = home.owner.__name__.partition(".")[0]
    if package == module.__name__.partition(".")[0]:
        return False
    return package in sys.stdlib_module_names or name != value.__name__
