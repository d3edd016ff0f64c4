"""Translate a call's keyword arguments to the signature that the target has."""

import copy
from typing import Any

from hpu_patches.loader.callables import POSITIONAL, Function, signature_of
from hpu_patches.manifest import Patch


def keyword_translator(entry: Patch, called: Any) -> Function:
    """Return a function for `callables.around`. `called` is the function, or the class."""
    signature = signature_of(called)
    parameters = list(signature.parameters.values()) if signature else []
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
