"""Keep the platform class whole while vLLM is still being imported.

vLLM may use the platform at any moment after `register()`, and even during it: an implementation's
own imports can ask for it. No override may then fall back to upstream's member, or to
`Platform.__getattr__`, which answers None.
"""

import sys
from collections.abc import Callable
from typing import Any

from hpu_patches.loader import import_hook, sites, targets
from hpu_patches.loader.change import Change
from hpu_patches.loader.refusals import Refusal
from hpu_patches.loader.sites import ABSENT, Site
from hpu_patches.manifest import Patch, Reference


class Placeholder:
    """Stands for an override whose implementation is not imported yet, and fetches it on use."""

    def __init__(self, cls: type, name: str, apply_now: Callable[[], None]) -> None:
        self.cls, self.name, self.apply_now = cls, name, apply_now
        self.covered = sites.own_value(cls, name)
        setattr(cls, name, self)

    def __get__(self, instance: Any, owner: type) -> Any:
        self.apply_now()
        self.remove()
        return getattr(owner if instance is None else instance, self.name)

    def remove(self) -> None:
        if sites.own_value(self.cls, self.name) is not self:
            return
        if self.covered is ABSENT:
            delattr(self.cls, self.name)
        else:
            setattr(self.cls, self.name, self.covered)


def load_class(reference: Reference, base: Reference | None) -> type:
    """Import the platform class. `base` is upstream's class, if the manifest overrides it.

    If the class's module is what imported vLLM, its `class` statement has not run yet. vLLM then
    gets an empty subclass of that name, which takes the overrides until the real one is there.
    """
    __import__(reference.module)
    owner, name = targets.owner_of(reference)
    if base is not None and import_hook.is_importing(reference.module) and not hasattr(owner, name):
        __import__(base.module)
        bases = (targets.value_of(*targets.owner_of(base)),)
        setattr(owner, name, type(name, bases, {"__module__": reference.module}))
    cls = targets.value_of(owner, name)
    if not isinstance(cls, type):
        raise Refusal(f"{reference} is not a class.")
    return cls


def move_instance(old: type, new: type) -> None:
    instance = getattr(sys.modules.get("vllm.platforms"), "_current_platform", None)
    if instance is not None and type(instance) is old:
        instance.__class__ = new


def override_site(change: Change[Patch], cls: type) -> Site:
    upstream, name = targets.owner_of(change.target)
    if not isinstance(upstream, type) or not issubclass(cls, upstream):
        raise Refusal(f"the target is not a member of a class that {cls.__name__} inherits from.")
    site = sites.site_at(cls, name)
    declared = targets.is_declared(upstream, name)
    if change.entry.action == "add" and (declared or site.saved is not ABSENT):
        raise Refusal("the target exists, and `add` is for a new member. Use `replace` or `set`.")
    if change.entry.action != "add" and not declared and not site.layers:
        raise targets.missing(upstream, name)
    return site
