"""Take callables apart and put them together, so that a patched one looks like its original.

Everything built here is a plain function. Proxy objects do not pickle, and torch.compile cannot
trace them.
"""

import contextlib
import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Generator
from types import FunctionType
from typing import Any, NamedTuple

from hpu_patches.loader.refusals import Refusal

Function = Callable[..., Any]
PROPERTIES = (property, functools.cached_property)
DESCRIPTORS = (staticmethod, classmethod, *PROPERTIES)
CACHED: Any = type(functools.cache(len))

PLAIN = "a plain function"
COROUTINE = "a coroutine function"
GENERATOR = "a generator function"
ASYNC_GENERATOR = "an async generator function"
CONTEXT_MANAGER = "a context manager"
ASYNC_CONTEXT_MANAGER = "an async context manager"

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
    if isinstance(member, type):
        raise Refusal(
            "the target is a class, and must stay one. Target one of its methods, such as "
            "`__init__`, or `replace` it with a subclass."
        )
    if not callable(member):
        raise Refusal(f"the target is {describe(member)}, not a function, method or property.")
    if not inspect.isroutine(member) and not isinstance(member, CACHED | functools.partial):
        raise Refusal(
            f"the target is {describe(member)}, which a function cannot stand in for. "
            "Use `replace` with an object of the same kind."
        )
    if in_class and not binds(member):
        return Parts(member, staticmethod, False)
    return Parts(member, lambda new: new, in_class)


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


def describe(value: Any) -> str:
    return "None" if value is None else f"an object of type {type(value).__name__}"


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


def outer_kind(function: Any) -> str:
    if inspect.iscoroutinefunction(function):
        return COROUTINE
    if inspect.isasyncgenfunction(function):
        return ASYNC_GENERATOR
    return GENERATOR if inspect.isgeneratorfunction(function) else PLAIN


def kind_of(function: Any) -> str:
    """What a call gives back, seen through decorators."""
    function = inspect.unwrap(function, stop=lambda f: outer_kind(f) != PLAIN or _is_helper(f))
    if _is_helper(function) and hasattr(function, "__wrapped__"):
        is_async = inspect.isasyncgenfunction(inspect.unwrap(function))
        return ASYNC_CONTEXT_MANAGER if is_async else CONTEXT_MANAGER
    return outer_kind(function)


def _is_helper(function: Any) -> bool:
    """Whether this is what contextlib's decorators turn a generator into."""
    module = getattr(function, "__globals__", {}).get("__name__")
    return module == "contextlib" and function.__code__.co_name == "helper"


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

    by_kind: dict[str, Any] = {
        PLAIN: plain,
        COROUTINE: coroutine,
        GENERATOR: generator,
        ASYNC_GENERATOR: async_generator,
    }
    wrapper = by_kind[outer_kind(original)]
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

    by_kind: dict[str, Any] = {
        PLAIN: plain,
        COROUTINE: coroutine,
        GENERATOR: generator,
        ASYNC_GENERATOR: async_generator,
        CONTEXT_MANAGER: contextlib.contextmanager(context),
        ASYNC_CONTEXT_MANAGER: contextlib.asynccontextmanager(async_context),
    }
    nothing = by_kind[kind_of(original)]
    nothing.__wrapped__ = original
    return nothing
