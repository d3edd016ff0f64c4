"""Change the default of a dataclass's field, which its class was built around."""

import copy
import dataclasses
import inspect
import sys
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from pydantic_core import PydanticUndefined

from hpu_patches.loader import callables, sites
from hpu_patches.loader.callables import POSITIONAL, signature_of
from hpu_patches.loader.change import Change
from hpu_patches.loader.import_hook import is_loaded
from hpu_patches.loader.refusals import Refusal
from hpu_patches.loader.sites import ABSENT, Site
from hpu_patches.manifest import Patch, Reference

#: The module whose class body copies the defaults of vLLM's configs. Its first instance is also
#: what starts the second phase.
ENGINE_ARGS = "vllm.engine.arg_utils"
Maker = Callable[[], Any]


def set_default(change: Change[Patch], site: Site, make: Maker) -> None:
    """Change a dataclass field's default, also in the subclasses that inherit the field."""
    is_mutable = _is_mutable(make())
    will_be_copied = change.target.module.startswith("vllm.") and not is_loaded(ENGINE_ARGS)
    if is_mutable and will_be_copied:
        # A dataclass refuses a mutable default, so it must not find one to copy.
        change.repeat_after = ENGINE_ARGS
    elif not inspect.ismemberdescriptor(site.original):
        change.decide(site, lambda _: make())
    surround = partial(change.surround, innermost=True)
    _change_field(change, site, make, surround, is_factory=is_mutable)


def follow_default(change: Change[Patch], site: Site, make: Maker, *, is_factory: bool) -> None:
    """The same for a field that has copied an entry's target. An entry of its own goes over it."""
    if not is_factory and site.saved is not ABSENT and not inspect.ismemberdescriptor(site.saved):
        setattr(site.owner, site.name, make())
        change.undo.append(partial(setattr, site.owner, site.name, site.saved))
    is_factory = is_factory or _is_mutable(make())
    _change_field(change, site, make, change.underlay, is_factory=is_factory)


def adopt_default(change: Change[Patch], site: Site) -> None:
    """Make a field's default the function that an entry has put around it."""
    _change_field(change, site, lambda: site.installed, change.underlay, is_factory=False)


def default_maker(field: Any) -> tuple[Maker, bool]:
    """A function that gives a field's default, and whether it is the field's own factory."""
    spec = field.default if _is_pydantic_field(field) else field
    if spec.default_factory not in (None, dataclasses.MISSING):
        return spec.default_factory, True
    return (lambda: spec.default), False


def default_of(cls: Any, name: str) -> Any:
    """A field's default, or ABSENT if the class has no such field."""
    field = getattr(cls, "__dataclass_fields__", {}).get(name)
    return ABSENT if field is None else default_maker(field)[0]()


def is_field(reference: Reference) -> bool:
    """Whether a name in a loaded module is a field of a dataclass."""
    *path, name = reference.path
    cls = reduce(sites.own_value, path, sys.modules[reference.module])
    return name in getattr(cls, "__dataclass_fields__", ())


def _change_field(
    change: Change[Patch],
    site: Site,
    make: Maker,
    surround: Callable[..., None],
    *,
    is_factory: bool,
) -> None:
    old = site.owner.__dataclass_fields__[site.name]
    new = _with_default(old, make, is_factory=is_factory)
    heirs = [
        cls
        for cls in dict.fromkeys([site.owner, *sites.subclasses(site.owner)])
        if vars(cls).get("__dataclass_fields__", {}).get(site.name) is old
    ]
    for cls in heirs:
        _put_field(cls, new)
        change.undo.append(partial(_put_field, cls, old))
        if not _is_pydantic(cls):
            _pass_default(surround, cls, site.name, make, required=cls is site.owner)


def _with_default(old: Any, make: Maker, *, is_factory: bool) -> Any:
    new = copy.copy(old)
    key, value = ("default_factory", make) if is_factory else ("default", make())
    if not _is_pydantic_field(old):
        new.default = new.default_factory = dataclasses.MISSING
        setattr(new, key, value)
        return new
    # Its constraints stay.
    spec = new.default = copy.copy(old.default)
    spec.default, spec.default_factory = PydanticUndefined, None
    setattr(spec, key, value)
    kept = {
        k: v for k, v in spec._attributes_set.items() if k not in ("default", "default_factory")
    }
    spec._attributes_set = {**kept, key: value}
    return new


def _is_mutable(value: Any) -> bool:
    return type(value).__hash__ is None


def _is_pydantic_field(field: Any) -> bool:
    return hasattr(field.default, "is_required")


def _is_pydantic(cls: type) -> bool:
    return "__pydantic_validator__" in vars(cls)


def _put_field(cls: Any, field: Any) -> None:
    cls.__dataclass_fields__[field.name] = field
    if _is_pydantic(cls):
        from pydantic.dataclasses import rebuild_dataclass

        rebuild_dataclass(cls, force=True, raise_errors=False, _parent_namespace_depth=0)


def _pass_default(
    surround: Callable[..., None], cls: type, name: str, make: Maker, *, required: bool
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

    surround(site, build)
