"""What an expression can be traced to. None stands for "unknown".

A value is *proved*, by an import, an annotation or an assignment, unless `is_guess` says that it is
*guessed*. A guess makes no error by itself.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from hpu_patches.analysis import Arguments, Symbol


@dataclass(frozen=True)
class Named:
    """A module, a class, a function or a name in another package. `type[X]` is not `exact`."""

    symbol: Symbol
    exact: bool = True
    #: Whether it is what a `wrap` is given, which runs the definition's own code.
    is_original: bool = False


@dataclass(frozen=True)
class Instance:
    """An object of the class. Unless it is `exact`, it may be one of a subclass.

    If it `is_guess`, it may be something else altogether: a parameter's name suggested the class,
    say, or only some of the values that a field is given could be traced.
    """

    symbol: Symbol
    exact: bool = False
    is_guess: bool = False


@dataclass(frozen=True)
class Method:
    """A function looked up on `receiver`. If it is `bound`, its first parameter is given."""

    symbol: Symbol
    receiver: "Named | Instance"
    bound: bool
    #: Whether the plugin has kept the function under another name, before patching it.
    is_saved: bool = False


@dataclass(frozen=True)
class Returning:
    """A callable of which only the result is known, as in `Callable[[int], Request]`."""

    result: "Value"


@dataclass(frozen=True)
class Partial:
    """`functools.partial` of `function`, with the arguments that it has been given so far."""

    function: "Value"
    given: Arguments


@dataclass(frozen=True)
class Super:
    lineage: tuple[Symbol, ...]
    receiver: "Named | Instance"


@dataclass(frozen=True)
class Items:
    """A container. Iterating over it gives `each`, and indexing it gives `indexed`."""

    each: "Value"
    indexed: "Value"


@dataclass(frozen=True)
class Fixed:
    """A tuple of known length."""

    items: "tuple[Value, ...]"


@dataclass(frozen=True)
class OneOf:
    """One of several values. With no options it is `None`, which no attribute is read from."""

    options: "tuple[Value, ...]"


Value = Named | Instance | Method | Partial | Returning | Super | Items | Fixed | OneOf | None
NOTHING = OneOf(())


def options(value: Value) -> tuple[Value, ...]:
    return value.options if isinstance(value, OneOf) else (value,)


def either(values: Iterable[Value]) -> Value:
    """The value that may be any of these: unknown as soon as one of them is."""
    found: dict[Value, None] = {}
    for value in values:
        if value is None:
            return None
        found.update(dict.fromkeys(options(value)))
    return next(iter(found)) if len(found) == 1 else OneOf(tuple(found))


def some_of(values: Iterable[Value]) -> Value:
    """Like `either`, but the objects that are known outlive an unknown value, as guesses."""
    listed = list(values)
    if None not in listed:
        return either(listed) if listed else None
    guesses = [found for value in listed if (found := guessed(value)) and found != NOTHING]
    return either(guesses) if guesses else None


def guessed(value: Value) -> Value:
    if isinstance(value, OneOf):
        return either(map(guessed, value.options))
    return Instance(value.symbol, is_guess=True) if isinstance(value, Instance) else None


def is_guess(value: Value) -> bool:
    receivers = (getattr(option, "receiver", option) for option in options(value))
    return any(isinstance(receiver, Instance) and receiver.is_guess for receiver in receivers)


def holder_of(value: Value) -> Symbol | None:
    """The module or class in which an attribute of the value is looked up."""
    value = value.receiver if isinstance(value, Super) else value
    return value.symbol if isinstance(value, (Named, Instance)) else None


def instance_of(value: Value, exact: bool = False) -> Value:
    if isinstance(value, (OneOf, Fixed)):
        classes = value.options if isinstance(value, OneOf) else value.items
        return either(instance_of(option, exact) for option in classes)
    if isinstance(value, Named) and value.symbol.kind == "class":
        return Instance(value.symbol, exact and value.exact)
    return None


def class_of(value: Value) -> Value:
    if isinstance(value, OneOf):
        return either(map(class_of, value.options))
    return Named(value.symbol, value.exact) if isinstance(value, Instance) else None


def element_of(value: Value) -> Value:
    if isinstance(value, OneOf) and value.options:
        return some_of(map(element_of, value.options))
    if isinstance(value, Fixed):
        return either(value.items) if value.items else None
    return value.each if isinstance(value, Items) else None


def item_of(value: Value, position: int | None) -> Value:
    if isinstance(value, OneOf) and value.options:
        return some_of(item_of(option, position) for option in value.options)
    if isinstance(value, Fixed) and position is not None:
        return value.items[position] if -len(value.items) <= position < len(value.items) else None
    return value.indexed if isinstance(value, Items) else None


def foreign_path(value: Value) -> str:
    """`torch.ops.vllm` for a name in a package outside the index, else ""."""
    is_foreign = isinstance(value, Named) and value.symbol.kind == "unknown"
    return value.symbol.target.replace(":", ".") if is_foreign else ""  # type: ignore[union-attr]
