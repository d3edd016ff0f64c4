"""`alias` for symbols and attributes. The other name is looked up at each use, never copied."""

import importlib
import inspect
import sys
from collections.abc import Iterator
from functools import reduce
from types import CodeType, ModuleType
from typing import Any

from hpu_patches.loader import callables, sites, targets
from hpu_patches.loader.change import Change
from hpu_patches.loader.refusals import Refusal
from hpu_patches.loader.sites import ABSENT
from hpu_patches.manifest import Patch, Reference


class Alias(targets.Redirect):
    """Forwards reading, writing and deleting: along `path` from the instance, or else to `to`."""

    def __init__(self, to: Reference, path: list[str] | None) -> None:
        self.to, self.path = to, path

    def _holder(self, instance: Any) -> Any:
        if self.path is None:
            module = sys.modules.get(self.to.module) or importlib.import_module(self.to.module)
            return reduce(getattr, self.to.path[:-1], module)
        return reduce(getattr, self.path[:-1], instance)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return getattr(self._holder(owner if instance is None else instance), self.to.path[-1])

    def __set__(self, instance: Any, value: Any) -> None:
        setattr(self._holder(instance), self.to.path[-1], value)

    def __delete__(self, instance: Any) -> None:
        delattr(self._holder(instance), self.to.path[-1])


def alias_member(change: Change[Patch]) -> None:
    assert change.other is not None
    owner, name = targets.owner_of(change.target)
    if isinstance(owner, ModuleType):
        exists = name in vars(owner)
        site = sites.site_at(_own_class(owner, change), name)
        path = None
    elif isinstance(owner, type):
        site = sites.site_at(owner, name)
        exists = site.original is not ABSENT or (
            not site.layers and targets.is_declared(owner, name)
        )
        path = _path_from_instance(owner, change.other)
    else:
        raise Refusal("only modules and classes can hold an alias. Target the object's class.")
    if exists:
        raise Refusal("the target exists, and `alias` is for a missing name. Narrow the range.")
    alias = Alias(change.other, path)
    change.decide(site, lambda _: alias)
    if path is not None and inspect.isfunction(owner.__setattr__):
        _route_assignments(change, owner, name, alias)


def check_destination(to: Reference) -> None:
    """Raise Missing unless `to` exists. Its module has loaded."""
    value: Any = sys.modules[to.module]
    for step in to.path:
        found = getattr(value, step, ABSENT)
        per_instance = found is ABSENT or inspect.isdatadescriptor(found)
        if isinstance(value, type) and per_instance and _may_have(value, step):
            # Only an instance could tell us more.
            return
        if found is ABSENT:
            raise targets.missing(value, step)
        value = found


def _path_from_instance(cls: type, to: Reference) -> list[str] | None:
    """The rest of `to`, if it leads through the class or one of its bases."""
    value: Any = sys.modules.get(to.module)
    for index, step in enumerate(to.path[:-1]):
        value = getattr(value, step, None)
        if isinstance(value, type) and (value in cls.__mro__ or cls in value.__mro__):
            return to.path[index + 1 :]
    return None


def _own_class(module: ModuleType, change: Change[Patch]) -> type:
    """Give a module a class of its own: only a descriptor there sees assignments."""
    plain = type(module)
    if "_holds_aliases" not in vars(plain):
        namespace = {
            "_holds_aliases": True,
            # cloudpickle, and so Ray, knows only the exact type of ordinary modules.
            "__reduce__": lambda self: (importlib.import_module, (self.__name__,)),
        }
        module.__class__ = type(plain.__name__, (plain,), namespace)

    def restore() -> None:
        cls = type(module)
        in_use = any(isinstance(member, Alias) for member in vars(cls).values())
        if "_holds_aliases" in vars(cls) and not in_use:
            module.__class__ = cls.__bases__[0]

    change.undo.append(restore)
    return type(module)


def _route_assignments(change: Change[Patch], cls: type, name: str, alias: Alias) -> None:
    """torch.nn.Module stores parameters and submodules without asking descriptors."""

    def assign(original: Any, instance: Any, attribute: str, value: Any) -> None:
        if attribute == name:
            alias.__set__(instance, value)
        else:
            original(instance, attribute, value)

    def build(original: Any) -> Any:
        return callables.disguise(callables.around(original, assign), original)

    change.surround(sites.site_at(cls, "__setattr__"), build)


def _may_have(cls: type, name: str) -> bool:
    return targets.is_declared(cls, name) or name in _names_used_by(cls)


def _names_used_by(cls: type) -> Iterator[object]:
    """Every name and string in the class's methods, which include its instances' attributes."""
    for base in cls.__mro__:
        for member in vars(base).values():
            function = getattr(member, "fget", None) or getattr(member, "__func__", member)
            if inspect.isfunction(function) and hasattr(
                inner := inspect.unwrap(function), "__code__"
            ):
                yield from _names_in(inner.__code__)


def _names_in(code: CodeType) -> Iterator[object]:
    yield from code.co_names
    for constant in code.co_consts:
        yield from _names_in(constant) if isinstance(constant, CodeType) else (constant,)
