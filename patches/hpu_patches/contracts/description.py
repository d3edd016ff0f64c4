"""A plain description of a target or an implementation."""

from collections.abc import Collection, Hashable
from enum import Enum
from typing import NamedTuple

from hpu_patches.contracts.calls import Signature


class Sort(Enum):
    """What a name stands for. Each value finishes the sentence "the target is ..."."""

    MODULE = "a module"
    CLASS = "a class"
    FUNCTION = "a function"
    PROPERTY = "a property"
    CALLABLE = "a callable object"
    DICT = "a dict"
    LIST = "a list"
    SET = "a set"
    # A tuple or a frozen set.
    FROZEN = "an immutable collection"
    DATA = "a value"
    ANNOTATION = "only an annotation"
    # The source does not say. No demand fails on it.
    UNKNOWN = "not known"


class Nature(Enum):
    """What calling a function gives back."""

    PLAIN = "a plain function"
    COROUTINE = "a coroutine function"
    GENERATOR = "a generator function"
    ASYNC_GENERATOR = "an async generator function"
    CONTEXT_MANAGER = "a context manager"
    ASYNC_CONTEXT_MANAGER = "an async context manager"


class Holding(Enum):
    """How a class holds a member, where that is more than as an attribute."""

    PYDANTIC_HOOK = "pydantic hook"
    STRUCT_HOOK = "msgspec hook"
    ENUM_MEMBER = "enum member"
    # A slot, or a field of a pydantic model, a struct or a named tuple.
    BUILT_IN_FIELD = "built-in field"
    # The rest are the fields of dataclasses.
    FIELD = "field"
    REQUIRED_FIELD = "field without a default"
    COMPUTED_FIELD = "field with init=False"
    INHERITED_FIELD = "field of a base class"


class Compiled(Enum):
    NO = "no"
    YES = "yes"
    UNDER_DECORATOR = "under another decorator"


class Member(NamedTuple):
    """A function, class or value. None stands for what the describer cannot tell."""

    sort: Sort
    name: str = ""
    # Equal for two descriptions of one thing.
    identity: Hashable = None
    holding: Holding | None = None
    # Of a function or a property's getter. A class's signature is that of calling it.
    nature: Nature | None = None
    signature: Signature | None = None
    # Whether Python passes it `self` or `cls`, and whether it would if it were put in a class.
    has_receiver: bool = False
    binds: bool | None = None
    has_setter: bool = False
    compiled: Compiled | None = None
    # Of a class: the identities of itself and its ancestors, and whether Python code builds it.
    lineage: Collection[Hashable] | None = None
    has_python_constructor: bool | None = None
    # The names of its attributes.
    members: Collection[str] | None = None
    # Of a function that registers kernels: the kernel types that it takes.
    choices: Collection[str] | None = None

    @property
    def is_field(self) -> bool:
        """Whether it is a field of a dataclass, which an entry changes through its default."""
        return self.holding in _DATACLASS_FIELDS


_DATACLASS_FIELDS = (
    Holding.FIELD,
    Holding.REQUIRED_FIELD,
    Holding.COMPUTED_FIELD,
    Holding.INHERITED_FIELD,
)
_CONTAINERS = (
    (dict, Sort.DICT),
    (list, Sort.LIST),
    (set, Sort.SET),
    (tuple, Sort.FROZEN),
    (frozenset, Sort.FROZEN),
)


def sort_of_data(kind: type) -> Sort:
    """The sort of a value of this type, which is not callable."""
    return next((sort for base, sort in _CONTAINERS if issubclass(kind, base)), Sort.DATA)
