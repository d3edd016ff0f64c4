"""Translate a call's keyword arguments to the signature that the target has."""

import copy
import inspect
from typing import Any

from hpu_patches.errors import did_you_mean
from hpu_patches.loader import sites
from hpu_patches.loader.callables import Function
from hpu_patches.loader.refusals import Refusal
from hpu_patches.loader.signatures import NAMED, POSITIONAL, signature_of
from hpu_patches.loader.sites import Site
from hpu_patches.manifest import Patch


def constructor_site(cls: type) -> Site:
    """Adapting the constructor, not the class, leaves the class's identity alone."""
    for name in ("__init__", "__new__"):
        if inspect.isfunction(getattr(cls, name)):
            return sites.site_at(cls, name)
    raise Refusal(
        f"{cls.__name__}'s constructor is not written in Python, and cannot be patched. "
        "Patch the function that calls it."
    )


def keyword_translator(entry: Patch, called: Any) -> Function:
    """Return a function for `callables.around`. `called` is the function, or the class."""
    signature = signature_of(called)
    parameters = list(signature.parameters.values()) if signature else []
    names = [p.name for p in parameters if p.kind in NAMED]
    if signature and not any(p.kind is p.VAR_KEYWORD for p in parameters):
        for name in (*entry.rename.values(), *entry.defaults):
            if name not in names:
                raise Refusal(f"the target has no parameter `{name}`.{did_you_mean(name, names)}")
    first = 1 if isinstance(called, type) else 0
    positions = {p.name: i for i, p in enumerate(parameters, first) if p.kind in POSITIONAL}
    rename, drop, defaults, label = entry.rename, tuple(entry.drop), entry.defaults, entry.target
    mutable = [name for name, value in defaults.items() if isinstance(value, list | dict)]

    def translate(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        translated = {}
        for given, value in kwargs.items():
            name = rename.get(given, given)
            if name in translated:
                raise TypeError(f"{label} got `{name}` twice, under its old and its new name")
            if given not in drop:
                translated[name] = value
        for name, value in defaults.items():
            if name not in translated and positions.get(name, len(args)) >= len(args):
                translated[name] = copy.deepcopy(value) if name in mutable else value
        return original(*args, **translated)

    return translate
