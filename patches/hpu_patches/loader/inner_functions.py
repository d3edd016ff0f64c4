"""Find the function objects that a `def` made, beneath whatever decorates them."""

import contextlib
import sys
from collections.abc import Iterator
from types import FunctionType
from typing import Any

from hpu_patches.loader.callables import CACHED, is_kernel
from hpu_patches.loader.refusals import Refusal

# Where descriptors, `functools`, Triton, Numba and torch's custom ops keep their function.
_HOLDERS = ("__func__", "fget", "fset", "fdel", "__wrapped__", "func", "fn", "py_func", "_init_fn")
_MAX_OBJECTS = 100


def functions_in(member: Any, owner: Any, name: str) -> list[FunctionType]:
    """One function, or for a property each of its accessors, in the order of the source."""
    module = sys.modules.get(owner.__module__) if isinstance(owner, type) else owner
    functions = [each for each in layers_of(member) if isinstance(each, FunctionType)]
    named = [f for f in functions if f.__code__.co_name == name]
    # A decorator's wrapper may have the same name, but not in the same module.
    own = [f for f in named if f.__globals__ is getattr(module, "__dict__", None)]
    if own and isinstance(member, property):
        return sorted(own, key=lambda function: function.__code__.co_firstlineno)
    innermost = [f for f in functions if not hasattr(f, "__wrapped__")]
    if found := own[-1:] or named[-1:] or innermost[:1]:
        return found
    raise Refusal("the target is not written in Python, so it has no source to edit.")


def clear_caches(member: Any) -> None:
    """A cache would go on giving the old code's results."""
    for each in layers_of(member):
        if isinstance(each, CACHED):
            each.cache_clear()


def layers_of(member: Any) -> list[Any]:
    """A member and what it wraps, outermost first."""
    found = [member]
    for each in found:
        for inner in _held_by(each):
            if len(found) < _MAX_OBJECTS and not any(inner is known for known in found):
                found.append(inner)
    return found


def _held_by(wrapper: Any) -> Iterator[Any]:
    held = [getattr(wrapper, name, None) for name in _HOLDERS]
    if isinstance(wrapper, FunctionType) and not hasattr(wrapper, "__wrapped__"):
        # A decorator that does without `functools.wraps` keeps the function in its closure.
        for cell in wrapper.__closure__ or ():
            with contextlib.suppress(ValueError):
                held.append(cell.cell_contents)
    elif all(each is None for each in held):
        held += getattr(wrapper, "__dict__", {}).values()
    inner = (each for each in held if callable(each) or is_kernel(each))
    return (each for each in inner if not isinstance(each, type))
