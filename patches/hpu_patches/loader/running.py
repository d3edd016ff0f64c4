"""Find the calls that are under way, which no patch reaches any more."""

import inspect
import sys
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType
from typing import Any

from hpu_patches.loader import callables
from hpu_patches.loader.sites import Site

_CONSTRUCTORS = ("__init__", "__post_init__")


def is_running(site: Site) -> bool:
    """Whether this thread is inside the function or method that the site held."""
    member = site.underlying
    function = getattr(member, "fget", None) or getattr(member, "func", None) or member
    code = getattr(inspect.unwrap(callables.function_in(function)), "__code__", None)
    frames = [frame for frame in _frames() if frame.f_code is code]
    if not isinstance(site.owner, type) or isinstance(member, staticmethod):
        return bool(frames)
    # The code may be inherited, or shared by every class that a decorator has processed.
    receivers = map(_receiver, frames)
    return any(site.owner in getattr(r, "__mro__", type(r).__mro__) for r in receivers)


def is_inside(codes: Iterable[CodeType]) -> bool:
    """Whether this thread is running any of this code."""
    wanted = set(map(id, codes))
    return any(id(frame.f_code) in wanted for frame in _frames())


def being_built(cls: type) -> list[Any]:
    """The instances of a class whose constructor this thread is inside."""
    receivers = (_receiver(frame) for frame in _frames() if frame.f_code.co_name in _CONSTRUCTORS)
    return [receiver for receiver in receivers if cls in type(receiver).__mro__]


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        yield frame
        frame = frame.f_back


def _receiver(frame: FrameType) -> Any:
    code = frame.f_code
    return frame.f_locals.get(code.co_varnames[0]) if code.co_argcount else None
