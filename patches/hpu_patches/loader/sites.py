"""The members that we have changed, each with its original and its layers.

A member's value is always built afresh from its original, in manifest order. That is why neither
the order of imports nor that of the phases matters, and why any entry can be taken out again. The
table is shared by every plugin in the process, so that their conflicts are found too.
"""

import abc
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, NamedTuple

from hpu_patches.loader.refusals import Refusal
from hpu_patches.manifest import Entry
from hpu_patches.manifest.conflicts import clash

ABSENT: Any = object()
Key = tuple[int, str]

# Never import while holding this.
lock = threading.RLock()
os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)

_sites: dict[Key, "Site"] = {}
_by_version: dict[int, "Site"] = {}
_dependents: dict[Key, list["Site"]] = defaultdict(list)
_changed: dict["Site", None] = {}


class Layer(NamedTuple):
    entry: Entry
    # The plugin's number and the entry's position in its manifest.
    order: tuple[int, int]
    build: Callable[[Any], Any]
    # Whether it decides the value, which one entry at most can do, or goes around it.
    decides: bool
    impl: tuple[Any, str] | None = None

    @property
    def is_claim(self) -> bool:
        return self.decides or self.entry.kind == "edit"


def own_value(owner: Any, name: str) -> Any:
    return getattr(owner, "__dict__", {}).get(name, ABSENT)


def subclasses(cls: type) -> Iterator[type]:
    subclass: type
    for subclass in type.__subclasses__(cls):
        yield subclass
        yield from subclasses(subclass)


class Site:
    def __init__(self, owner: Any, name: str) -> None:
        self.owner, self.name = owner, name
        self.layers: dict[tuple[int, int], Layer] = {}
        self.saved = self.installed = own_value(owner, name)
        # For a function or class of a module: each object that its other names may still hold.
        self.versions: dict[int, Any] | None = None
        self.borrowed: set[int] = set()
        self.rebound: set[tuple[str, str]] = set()
        self.impl_modules: set[str] = set()
        # Whether this is another plugin's code, which that plugin may have assigned over vLLM's.
        self.may_be_assigned = False
        self._lazy = ABSENT
        self._refreshing = False

    @property
    def original(self) -> Any:
        """The member without our layers: a descriptor as it is, not what it returns."""
        if self.saved is not ABSENT:
            return self.saved
        if isinstance(self.owner, type):
            inherited = (own_value(base, self.name) for base in self.owner.__mro__[1:])
            return next((value for value in inherited if value is not ABSENT), ABSENT)
        if not self.layers:
            self._lazy = getattr(self.owner, self.name, ABSENT)
        return self._lazy

    @property
    def underlying(self) -> Any:
        """What a new layer is checked against: the original, or else the member that we added."""
        return self.installed if self.original is ABSENT or self.is_added else self.original

    @property
    def is_added(self) -> bool:
        """Whether an entry made the member, which may override an inherited one."""
        return any(layer.entry.kind == "add" for layer in self.layers.values())

    def share(self, value: Any) -> None:
        """Have every module's name for `value` follow this site."""
        if self.versions is None:
            self.versions = {id(value): value}

    def add(self, layer: Layer) -> None:
        with lock:
            self._adopt_outside_change(layer)
            for other in self.layers.values():
                is_claimed = layer.is_claim and other.is_claim and other.order != layer.order
                if is_claimed and clash(layer.entry, other.entry):
                    raise Refusal(
                        f"conflicts with `{other.entry.id}` ({other.entry.location}): "
                        f"{layer.entry.target} and {other.entry.target} are the same thing. "
                        "Keep one, or make one a `wrap`."
                    )
            _sites[id(self.owner), self.name] = self
            before = self.layers
            self.layers = {**before, layer.order: layer}
            try:
                self._refresh()
            except Exception:
                self.layers = before
                if not before:
                    self._forget()
                raise
            for source in self._sources(layer):
                if self not in _dependents[source]:
                    _dependents[source].append(self)

    def remove(self, order: tuple[int, int]) -> None:
        with lock:
            if self.layers.pop(order, None) is None:
                return
            if own_value(self.owner, self.name) is self.installed:
                self._refresh()
            if not self.layers:
                self._forget()

    def _adopt_outside_change(self, layer: Layer) -> None:
        current = own_value(self.owner, self.name)
        if current is self.installed:
            return
        # A layer comes back only when its module has run again, and that made a new original.
        # Anything else is somebody's patch around ours, which already holds our layers.
        if layer.order not in self.layers:
            self.layers = {}
        self.saved = self.installed = current

    def _sources(self, layer: Layer) -> Iterator[Key]:
        """The members that this one is built from. They may be patched later."""
        if layer.impl is not None:
            yield id(layer.impl[0]), layer.impl[1]
        if isinstance(self.owner, type) and self.saved is ABSENT:
            yield from ((id(base), self.name) for base in self.owner.__mro__[1:])

    def _refresh(self) -> None:
        if self._refreshing:
            return
        self._refreshing = True
        try:
            value = self.original
            self._remember(value)
            for layer in sorted(self.layers.values(), key=lambda x: (not x.decides, x.order)):
                value = layer.build(value)
            self._install(value if self.layers else self.saved)
            self._remember(value)
            _changed[self] = None
            for dependent in _dependents.get((id(self.owner), self.name), ()):
                if own_value(dependent.owner, dependent.name) is dependent.installed:
                    dependent._refresh()
        finally:
            self._refreshing = False

    def _remember(self, value: Any) -> None:
        if self.versions is None or not callable(value):
            return
        self.versions[id(value)] = value
        impls = (layer.impl for layer in self.layers.values() if layer.impl)
        if any(getattr(*impl) is value for impl in impls):
            self.borrowed.add(id(value))
        _by_version.setdefault(id(value), self)

    def _install(self, value: Any) -> None:
        try:
            if value is not ABSENT:
                setattr(self.owner, self.name, value)
            elif own_value(self.owner, self.name) is not ABSENT:
                delattr(self.owner, self.name)
        except (AttributeError, TypeError, ValueError) as error:
            raise Refusal(f"the target cannot be patched: {error}.") from None
        if own_value(self.owner, self.name) is not value:
            raise Refusal("the target cannot be patched: its owner intercepts the assignment.")
        self.installed = value
        if isinstance(self.owner, abc.ABCMeta):
            for cls in (self.owner, *subclasses(self.owner)):
                abc.update_abstractmethods(cls)

    def _forget(self) -> None:
        _sites.pop((id(self.owner), self.name), None)
        for version in self.versions or ():
            if _by_version.get(version) is self:
                del _by_version[version]
        for source, dependents in list(_dependents.items()):
            if self in dependents:
                dependents.remove(self)
            if not dependents:
                del _dependents[source]


def site_at(owner: Any, name: str) -> Site:
    return _sites.get((id(owner), name)) or Site(owner, name)


def is_patched(owner: Any, name: str) -> bool:
    return (id(owner), name) in _sites


def site_holding(value: Any) -> Site | None:
    """The site of a function or class that we have patched, given any version of it."""
    return _by_version.get(id(value))


def take_changed() -> list[Site]:
    """The module members that changed since the last call."""
    with lock:
        changed = [site for site in _changed if isinstance(site.owner, ModuleType)]
        _changed.clear()
    return changed
