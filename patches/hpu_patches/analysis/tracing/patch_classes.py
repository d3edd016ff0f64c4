"""Classes whose members are copied onto one of vLLM's: `class Fix(Patch[Cls])` or `@patch(Cls)`."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from hpu_patches.analysis import Symbol
from hpu_patches.analysis.frames import Frame
from hpu_patches.analysis.memo import remembered
from hpu_patches.analysis.scanner import frame_of
from hpu_patches.analysis.tracing import setters
from hpu_patches.analysis.tracing.base import Tracing
from hpu_patches.analysis.tracing.definitions import defined_by
from hpu_patches.analysis.tracing.values import Named, Value


class Patched(NamedTuple):
    """`target` is None if it could not be traced. It `is_guess` if the copying was not seen."""

    target: Named | None
    is_guess: bool = False


@remembered()
def patched_by(tracer: Tracing, body: Frame) -> Patched | None:
    """What gets the members of the class with this body, if anything does."""
    cls = body.node
    if not isinstance(cls, ast.ClassDef) or body.parent is None:
        return None
    found = [*_by_bases(tracer, cls, body.parent), *_by_decorators(tracer, cls, body)]
    return next((each for each in found if each.target is None or each.target.symbol.module), None)


def _by_bases(tracer: Tracing, cls: ast.ClassDef, outer: Frame) -> Iterator[Patched]:
    for base in cls.bases:
        generic = tracer.value(base.value, outer) if isinstance(base, ast.Subscript) else None
        if not isinstance(generic, Named) or not isinstance(base, ast.Subscript):
            continue
        if copies_members(tracer, generic.symbol):
            yield Patched(_holder(tracer.value(base.slice, outer)))
        elif generic.symbol.kind == "unknown" and "patch" in generic.symbol.name.lower():
            # The base is another package's, so only its name suggests what it does.
            yield Patched(_holder(tracer.value(base.slice, outer)), is_guess=True)


def _by_decorators(tracer: Tracing, cls: ast.ClassDef, body: Frame) -> Iterator[Patched]:
    """A decorator that sets names which its arguments do not give takes them from the class."""
    assert body.parent is not None
    calls = [each for each in cls.decorator_list if isinstance(each, ast.Call)]
    symbol = defined_by(tracer, body) if calls else None
    for call in calls:
        effects = (
            setters.effects_of_decorator(tracer, call, symbol, body.parent) if symbol else None
        )
        for effect in effects or ():
            target = _holder(effect.owner)
            if effect.name is None and target and target.symbol != symbol:
                yield Patched(target)


@remembered(False)
def copies_members(tracer: Tracing, cls: Symbol) -> bool:
    """Whether a class of the plugin's goes through a class's members, and sets computed names."""
    own = (base for base in tracer.index.mro(cls) if base.kind == "class" and not base.is_upstream)
    for base in own:
        frame = frame_of(base)
        lists_members = not base.words.isdisjoint(("__dict__", "vars", "dir", "getmembers"))
        if frame and lists_members and any(map(setters.sets_computed_name, frame.sites)):
            return True
    return False


def _holder(value: Value) -> Named | None:
    return value if isinstance(value, Named) and value.symbol.kind != "function" else None
