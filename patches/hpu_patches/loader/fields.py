"""Change the default of a dataclass's field, which its class was built around."""

import copy
import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

from hpu_patches.contracts.signatures import POSITIONAL
from hpu_patches.loader import callables, sites
from hpu_patches.loader.callables import signature_of
from hpu_patches.loader.change import Change
from hpu_patches.loader.refusals import Refusal
from hpu_patches.loader.sites import Site
from hpu_patches.manifest import Patch


def set_default(change: Change[Patch], site: Site, make: Callable[[], Any]) -> None:
    """Change a dataclass field's default, also in the subclasses that inherit the field."""
    old = site.owner.__dataclass_fields__[site.name]
    new = _with_default(old, make)
    classes = [
        cls
        for cls in dict.fromkeys([site.owner, *sites.subclasses(site.owner)])
        if vars(cls).get("__dataclass_fields__", {}).get(site.name) is old
    ]
    if not inspect.ismemberdescriptor(site.original):
        change.decide(site, lambda _: make())
    for cls in classes:
        _put_field(cls, new)
        change.undo.append(lambda cls=cls: _put_field(cls, old))  # type: ignore[misc]
        if not _is_pydantic(cls):
            _pass_default(change, cls, site.name, make, required=cls is site.owner)


def _with_default(old: Any, make: Callable[[], Any]) -> Any:
    is_pydantic_field = hasattr(old.default, "is_required")
    new = copy.copy(old)
    value = make()
    is_mutable = type(value).__hash__ is None
    if is_pydantic_field:
        # Its constraints stay. pydantic copies a mutable default itself.
        new.default = copy.copy(old.default)
        new.default.default, new.default.default_factory = value, None
        given = {**new.default._attributes_set, "default": value}
        given.pop("default_factory", None)
        new.default._attributes_set = given
    elif is_mutable:
        new.default, new.default_factory = dataclasses.MISSING, make
    else:
        new.default, new.default_factory = value, dataclasses.MISSING
    return new


def _is_pydantic(cls: type) -> bool:
    return "__pydantic_validator__" in vars(cls)


def _put_field(cls: Any, field: Any) -> None:
    cls.__dataclass_fields__[field.name] = field
    if _is_pydantic(cls):
        from pydantic.dataclasses import rebuild_dataclass

        rebuild_dataclass(cls, force=True, raise_errors=False, _parent_namespace_depth=0)


def _pass_default(
    change: Change[Patch], cls: type, name: str, make: Callable[[], Any], *, required: bool
) -> None:
    """The generated `__init__` has the old default compiled in, so pass the new one to it."""
    site = sites.site_at(cls, "__init__")
    signature = signature_of(site.original)
    if signature is None or name not in signature.parameters:
        if required:
            raise Refusal(f"{cls.__name__}.__init__ is hand-written, and takes no `{name}`.")
        return
    positional = [p.name for p in signature.parameters.values() if p.kind in POSITIONAL]

    def with_default(init: Any, /, *args: Any, **kwargs: Any) -> Any:
        if name not in kwargs and name not in positional[: len(args)]:
            kwargs[name] = make()
        return init(*args, **kwargs)

    def build(init: Any) -> Any:
        return callables.disguise(callables.around(init, with_default), init)

    change.surround(site, build, innermost=True)
