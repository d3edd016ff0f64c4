"""Build into a pydantic model what it looks for only once, when its class is created."""

from functools import partial
from typing import Any

from hpu_patches.loader import schemas, sites
from hpu_patches.loader.change import Change
from hpu_patches.manifest import Patch

# For each method, the flag with which pydantic records that validation has to call it.
_FLAGS: dict[str, tuple[str, object]] = {
    "__init__": ("__pydantic_custom_init__", True),
    "model_post_init": ("__pydantic_post_init__", "model_post_init"),
}


def build_in(change: Change[Patch], model: Any, name: str, before: Any) -> None:
    """Follow an entry on a model's member. `before` is what that member was."""
    if type(sites.own_value(model, name)).__name__ == "PydanticDescriptorProxy":
        change.warnings.append(
            "pydantic collects validators and serializers when it creates a class, so it will not "
            "run this one. `wrap` the model's `model_post_init`, or `replace` it with a subclass."
        )
    if name not in (*_FLAGS, "model_config"):
        return
    heirs: list[Any] = list(dict.fromkeys([model, *sites.subclasses(model)]))
    for heir in heirs if name in _FLAGS else ():
        _assign(change, heir, *_FLAGS[name])
    for heir in heirs[1:] if name == "model_config" else ():
        # Each subclass has a merged copy, in which only what differs is its own.
        own = {key: v for key, v in heir.model_config.items() if before.get(key, ()) != v}
        _assign(change, heir, name, {**model.model_config, **own})
    package = change.target.module.partition(".")[0]
    schemas.rebuild_around(heirs, package)
    change.undo.insert(0, partial(schemas.rebuild_around, heirs, package))


def _assign(change: Change[Patch], cls: type, name: str, value: object) -> None:
    change.undo.append(partial(setattr, cls, name, getattr(cls, name)))
    setattr(cls, name, value)
