"""Describe live objects for the contracts."""

import dataclasses
import enum
import functools
import inspect
import os
from collections.abc import MutableMapping
from types import ModuleType
from typing import Any

from hpu_patches.contracts import Compiled, Holding, Member, Sort
from hpu_patches.contracts.calls import Signature
from hpu_patches.contracts.description import sort_of_data
from hpu_patches.loader import callables
from hpu_patches.loader.sites import ABSENT, Site

_COMPUTED = (staticmethod, classmethod, functools.partialmethod, functools.singledispatchmethod)
_PYDANTIC_HOOKS = (
    "validators",
    "field_validators",
    "root_validators",
    "model_validators",
    "field_serializers",
    "model_serializers",
    "computed_fields",
)
_FIELD_TABLES = ("__pydantic_fields__", "__struct_fields__", "_fields")


def describe_site(site: Site) -> Member:
    """A target, as its module or class holds it."""
    value, holding = site.underlying, _holding(site)
    sort = sort_of(value)
    if sort is Sort.CLASS:
        member = describe(value)
        # Callers may know a class that is kept in an attribute by another signature.
        is_shared = site.versions is not None
        return member._replace(holding=holding, signature=member.signature if is_shared else None)
    if sort not in (Sort.FUNCTION, Sort.PROPERTY) or _has_no_getter(value):
        return Member(sort, site.name, id(value), holding, has_setter=_has_setter(value))
    parts = callables.split(value, site.owner, site.name)
    return Member(
        sort,
        site.name,
        id(value),
        holding,
        nature=callables.nature_of(parts.function),
        signature=_signature(parts.function),
        has_receiver=parts.has_receiver,
        has_setter=_has_setter(value),
        compiled=_compiled(parts.function),
    )


def describe(value: Any) -> Member:
    """An implementation, or a part of one of vLLM's registries."""
    sort, function = sort_of(value), callables.function_in(value)
    member = Member(sort, getattr(function, "__name__", ""), id(value))
    if not callable(function):
        return member._replace(has_setter=_has_setter(value))
    member = member._replace(
        nature=callables.nature_of(function),
        signature=_signature(function),
        binds=callables.binds(function),
    )
    if sort is not Sort.CLASS:
        return member
    return member._replace(
        lineage=[id(base) for base in value.__mro__],
        has_python_constructor=callables.constructor_name(value) is not None,
    )


def describe_registry(value: Any) -> Member:
    """A registry's class or object, with the names that it has."""
    return describe(value)._replace(members=[*dir(value), *getattr(value, "__members__", ())])


def sort_of(value: Any) -> Sort:
    if value is ABSENT:
        return Sort.ANNOTATION
    if isinstance(value, type):
        return Sort.CLASS
    if isinstance(value, callables.PROPERTIES):
        return Sort.PROPERTY
    if isinstance(value, (*_COMPUTED, callables.CACHED, functools.partial)):
        return Sort.FUNCTION
    if callable(value) or callables.is_kernel(value):
        return Sort.FUNCTION if inspect.isroutine(value) else Sort.CALLABLE
    if isinstance(value, ModuleType):
        return Sort.MODULE
    return Sort.DICT if isinstance(value, MutableMapping) else sort_of_data(type(value))


def _has_setter(value: Any) -> bool:
    return isinstance(value, property) and value.fset is not None


def _has_no_getter(value: Any) -> bool:
    return isinstance(value, property) and value.fget is None


def _holding(site: Site) -> Holding | None:
    cls, name = site.owner, site.name
    if not isinstance(cls, type):
        return None
    decorators = getattr(cls, "__pydantic_decorators__", None)
    if decorators and any(name in getattr(decorators, hook, ()) for hook in _PYDANTIC_HOOKS):
        return Holding.PYDANTIC_HOOK
    if name == "__post_init__" and hasattr(cls, "__struct_fields__"):
        return Holding.STRUCT_HOOK
    if isinstance(cls, enum.EnumMeta) and name in cls.__members__:
        return Holding.ENUM_MEMBER
    for field in dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ():
        if field.name == name:
            return _field_holding(cls, field)
    is_slot = inspect.ismemberdescriptor(site.original) or inspect.isgetsetdescriptor(site.original)
    tables = (getattr(cls, table, ()) for table in _FIELD_TABLES)
    if is_slot or any(isinstance(names, tuple | dict) and name in names for names in tables):
        return Holding.BUILT_IN_FIELD
    return None


def _field_holding(cls: type, field: Any) -> Holding:
    # Both are MISSING in a field without a default. pydantic's own `Field` is itself a default.
    is_required = field.default is field.default_factory
    if is_required or (hasattr(field.default, "is_required") and field.default.is_required()):
        return Holding.REQUIRED_FIELD
    if not field.init:
        return Holding.COMPUTED_FIELD
    return Holding.FIELD if "__dataclass_fields__" in vars(cls) else Holding.INHERITED_FIELD


def _compiled(function: Any) -> Compiled:
    if isinstance(function, callables.CACHED):
        return _compiled(function.__wrapped__)
    if callables.beneath_compiler(function) is not function:
        return Compiled.YES
    if hasattr(function, "_torchdynamo_orig_callable"):
        return Compiled.UNDER_DECORATOR
    # With the compiler switched off, torch.compile hands the function back untouched.
    return Compiled.YES if os.environ.get("TORCHDYNAMO_DISABLE") == "1" else Compiled.NO


def _signature(function: Any) -> Signature | None:
    live = callables.signature_of(function)
    return None if live is None else Signature.of_live(live)
