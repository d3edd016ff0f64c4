"""Take callables apart and put them together, so that a patched one looks like its original.

Everything built here is a plain function. Proxy objects do not pickle, and torch.compile cannot
trace them.
"""

import contextlib
import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Generator
from inspect import Signature
from types import FunctionType
from typing import Any, NamedTuple

from hpu_patches.contracts import Nature
from hpu_patches.loader.refusals import Refusal

POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)

Function = Callable[..., Any]
PROPERTIES = (property, functools.cached_property)
DESCRIPTORS = (staticmethod, classmethod, *PROPERTIES)
CACHED: Any = type(functools.cache(len))

_NOT_INHERITED = ("_torchdynamo", "_dynamo", "__wrapped__", "__signature__", "__isabstractmethod__")
_CACHE_METHODS = ("cache_clear", "cache_info", "cache_parameters")


class Parts(NamedTuple):
    function: Function
    # Gives another function the member's binding.
    bind: Callable[[Function], Any]
    # Whether Python itself passes the first argument.
    has_receiver: bool


def split(member: Any, owner: Any, name: str) -> Parts:
    in_class = isinstance(owner, type)
    if isinstance(member, staticmethod | classmethod):
        inner = split(member.__func__, None, name)
        has_receiver = isinstance(member, classmethod) or name == "__new__"
        return Parts(inner.function, lambda new: type(member)(inner.bind(new)), has_receiver)
    if isinstance(member, property) and member.fget is not None:
        return Parts(member.fget, member.getter, True)
    if isinstance(member, functools.cached_property):
        return Parts(member.func, lambda new: named(type(member)(new), owner, name), True)
    if isinstance(member, functools.partialmethod | functools.singledispatchmethod):
        return Parts(_through_descriptor(member, owner, name), lambda new: new, True)
    if not callable(member):
        # The contracts saw a function here, so another entry has put this in its place.
        raise Refusal("the target has been given a value that is not a function.")
    if in_class and not binds(member):
        return Parts(member, staticmethod, False)
    return Parts(member, lambda new: new, in_class)


def is_kernel(value: Any) -> bool:
    """Triton's `autotune` and `heuristics` give an object that is launched, and never called."""
    return hasattr(type(value), "run") and "fn" in getattr(value, "__dict__", ())


def binds(function: Any) -> bool:
    return hasattr(type(function), "__get__") and not (
        inspect.ismethod(function) or isinstance(function, functools.partial)
    )


def named(descriptor: Any, owner: Any, name: str) -> Any:
    """Do what a class body does for a cached property, without changing the one we were given."""
    if not isinstance(descriptor, functools.cached_property):
        return descriptor
    copy = type(descriptor)(descriptor.func)
    copy.__set_name__(owner, name)
    return copy


def function_in(member: Any) -> Any:
    return member.__func__ if isinstance(member, staticmethod | classmethod) else member


def constructor_name(cls: type) -> str | None:
    """The method that takes a class's arguments, if it is written in Python."""
    return next((n for n in ("__init__", "__new__") if inspect.isfunction(getattr(cls, n))), None)


def beneath_compiler(function: Any) -> Any:
    """What torch.compile was given, or else the function itself."""
    while hasattr(function, "__wrapped__") and _module_of(function).startswith("torch._dynamo"):
        function = function.__wrapped__
    return function


def _module_of(function: Any) -> str:
    """Where a function's code is from. Decorators overwrite `__module__`."""
    return getattr(function, "__globals__", {}).get("__name__", "")


def signature_of(function: Any) -> Signature | None:
    """The signature that calls meet. Decorators that pass everything on are looked through."""
    try:
        signature = inspect.signature(function, follow_wrapped=False)
        passes_on = set(VARIADIC) <= {p.kind for p in signature.parameters.values()}
    except (TypeError, ValueError):
        # Many functions that are written in C do not say.
        signature, passes_on = None, True
    if passes_on and isinstance(function, type) and inspect.isfunction(init := function.__init__):  # type: ignore[misc]
        inner = signature_of(init)
        return inner and inner.replace(parameters=list(inner.parameters.values())[1:])
    if passes_on and not isinstance(function, type) and hasattr(function, "__wrapped__"):
        return signature_of(function.__wrapped__)
    return signature


def _through_descriptor(member: Any, owner: type, name: str) -> Function:
    def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return member.__get__(self, type(self))(*args, **kwargs)

    if isinstance(member.func, staticmethod | classmethod):
        raise Refusal("the target dispatches to a static or class method. Patch that function.")
    if isinstance(member, functools.singledispatchmethod):
        functools.update_wrapper(method, member.func)
        vars(method)["register"] = member.register
    else:
        vars(method)["__signature__"] = inspect.signature(member.__get__(None, owner))
    method.__module__, method.__name__ = owner.__module__, name
    method.__qualname__ = f"{owner.__qualname__}.{name}"
    return method


def _outer_nature(function: Any) -> Nature:
    if inspect.iscoroutinefunction(function):
        return Nature.COROUTINE
    if inspect.isasyncgenfunction(function):
        return Nature.ASYNC_GENERATOR
    return Nature.GENERATOR if inspect.isgeneratorfunction(function) else Nature.PLAIN


def nature_of(function: Any) -> Nature:
    """What a call gives back, seen through decorators."""
    function = inspect.unwrap(
        function, stop=lambda f: _outer_nature(f) != Nature.PLAIN or _is_helper(f)
    )
    if _is_helper(function) and hasattr(function, "__wrapped__"):
        is_async = inspect.isasyncgenfunction(inspect.unwrap(function))
        return Nature.ASYNC_CONTEXT_MANAGER if is_async else Nature.CONTEXT_MANAGER
    return _outer_nature(function)


def _is_helper(function: Any) -> bool:
    """Whether this is what contextlib's decorators turn a generator into."""
    return _module_of(function) == "contextlib" and function.__code__.co_name == "helper"


def disguise(function: Any, original: Any, home: tuple[str, str] | None = None) -> Any:
    """Give a function of our own the original's names and attributes. Pickle goes by the names."""
    for attribute in ("__module__", "__name__", "__qualname__", "__doc__"):
        if (value := getattr(original, attribute, None)) is not None:
            setattr(function, attribute, value)
    if home is not None:
        function.__module__, function.__qualname__ = home
    # With its marks, torch.compile would go straight to the function that it compiled before.
    uncompiled = getattr(original, "_torchdynamo_orig_callable", original)
    inherited = dict(getattr(uncompiled, "__dict__", {}))
    inherited.update((m, getattr(original, m)) for m in _CACHE_METHODS if hasattr(original, m))
    for attribute, value in inherited.items():
        if not attribute.startswith(_NOT_INHERITED) and not hasattr(function, attribute):
            setattr(function, attribute, value)
    return function


def copy_of(function: Any) -> Any:
    """A second function with the same code, to be renamed. Any other callable stays as it is."""
    if isinstance(function, CACHED):
        return cached_like(function, copy_of(function.__wrapped__))
    if not isinstance(function, FunctionType):
        return function
    copy = FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    copy.__annotations__ = function.__annotations__
    copy.__doc__ = function.__doc__
    vars(copy).update(vars(function))
    return copy


def annotate_like(function: FunctionType, original: Any) -> None:
    """Lend the original's type to each parameter that has none, or only that type's name.

    vLLM's engine decodes the arguments of a call from another process by these types, and passes
    over one that `from __future__ import annotations` has left as text.
    """
    own = dict(function.__annotations__)  # A copy shares them with the implementation.
    for name, theirs in getattr(original, "__annotations__", {}).items():
        if name != "return" and isinstance(theirs, type):
            ours = own.get(name, theirs.__name__)
            if isinstance(ours, str) and ours.rpartition(".")[2] == theirs.__name__:
                own[name] = theirs
    function.__annotations__ = own


def cached_like(original: Any, function: Function) -> Function:
    return functools.lru_cache(**original.cache_parameters())(function)


def around(original: Function, impl: Function) -> Function:
    """A function of the original's kind that calls `impl(original, ...)`."""

    def plain(*args: Any, **kwargs: Any) -> Any:
        return impl(original, *args, **kwargs)

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        result = impl(original, *args, **kwargs)
        return await result if inspect.isawaitable(result) else result

    def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        return (yield from impl(original, *args, **kwargs))

    async def async_generator(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        # There is no `yield from` here. Cancelling a stream relies on aclose() getting through.
        inner = impl(original, *args, **kwargs)
        step = anext(inner)
        while True:
            try:
                item = await step
            except StopAsyncIteration:
                return
            try:
                sent = yield item
            except GeneratorExit:
                await inner.aclose()
                raise
            except BaseException as error:
                step = inner.athrow(error)
            else:
                step = anext(inner) if sent is None else inner.asend(sent)

    by_nature: dict[Nature, Any] = {
        Nature.PLAIN: plain,
        Nature.COROUTINE: coroutine,
        Nature.GENERATOR: generator,
        Nature.ASYNC_GENERATOR: async_generator,
    }
    wrapper = by_nature[_outer_nature(original)]
    wrapper.__wrapped__ = original
    wrapper.__annotations__ = getattr(original, "__annotations__", {})
    return _with_own_code(wrapper, getattr(original, "__name__", "call"))


def _with_own_code(wrapper: Any, name: str) -> Function:
    """torch.compile caches and counts recompilations for each code object, so share none."""
    wrapper.__code__ = wrapper.__code__.replace(co_name=f"patched_{name}")
    return wrapper


def doing_nothing(original: Function) -> Function:
    """A function of the original's kind, so that `await`, `for` and `with` keep working."""

    def plain(*args: Any, **kwargs: Any) -> None:
        return None

    async def coroutine(*args: Any, **kwargs: Any) -> None:
        return None

    def generator(*args: Any, **kwargs: Any) -> Generator[None, None, None]:
        yield from ()

    async def async_generator(*args: Any, **kwargs: Any) -> AsyncGenerator[None, None]:
        return
        yield

    def context(*args: Any, **kwargs: Any) -> Generator[None, None, None]:
        yield

    async def async_context(*args: Any, **kwargs: Any) -> AsyncGenerator[None, None]:
        yield

    by_nature: dict[Nature, Any] = {
        Nature.PLAIN: plain,
        Nature.COROUTINE: coroutine,
        Nature.GENERATOR: generator,
        Nature.ASYNC_GENERATOR: async_generator,
        Nature.CONTEXT_MANAGER: contextlib.contextmanager(context),
        Nature.ASYNC_CONTEXT_MANAGER: contextlib.asynccontextmanager(async_context),
    }
    nothing = by_nature[nature_of(original)]
    nothing.__wrapped__ = original
    return nothing
