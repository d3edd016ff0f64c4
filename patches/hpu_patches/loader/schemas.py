"""Keep the schemas of pydantic and msgspec in step with the classes that they were built from."""

import copy
import dataclasses
import gc
from collections.abc import Callable, Iterator
from functools import partial
from typing import Annotated, Any

import pydantic
from pydantic.dataclasses import rebuild_dataclass
from pydantic.fields import FieldInfo

from hpu_patches.loader import sites
from hpu_patches.loader.module_source import package_modules
from hpu_patches.loader.rebind import globals_of

_SCHEMA = "__pydantic_core_schema__"


def is_record(cls: Any) -> bool:
    """Whether a schema can be built from a class's annotations."""
    tables = ("__pydantic_fields__", "__struct_fields__", "_fields", "__required_keys__")
    return dataclasses.is_dataclass(cls) or any(hasattr(cls, table) for table in tables)


def is_model(cls: Any) -> bool:
    return isinstance(cls, type) and issubclass(cls, pydantic.BaseModel)


def change_default(model: Any, name: str, key: str, value: Any) -> list[Callable[[], object]]:
    """Set the `default` or `default_factory` of a model's field. Returns the reversals."""
    reversals: list[Callable[[], object]] = []
    for heir in _heirs(model, name):
        info = vars(heir)["__pydantic_fields__"][name]
        reversals.append(partial(setattr, info, key, getattr(info, key)))
        setattr(info, key, value)
    return reversals


def in_place_of(old: type, new: type, holder: type) -> Any:
    """The annotation for a replaced class, in a field of `holder`.

    pydantic goes on taking instances of the original, which may exist already, and so may
    subclasses of it.
    """
    if not hasattr(holder, "__pydantic_fields__"):
        return new

    def passing_originals(value: Any, handler: Callable[[Any], Any]) -> Any:
        return value if isinstance(value, old) and not isinstance(value, new) else handler(value)

    validator = pydantic.WrapValidator(passing_originals)
    return Annotated[new, validator, pydantic.WrapSerializer(passing_originals)]


def annotate(cls: type, name: str, annotation: Any) -> list[Callable[[], object]]:
    """Change a field's type, also in the subclasses that inherit it. Returns the reversals."""
    tables: list[tuple[dict[str, Any], Any]] = [(cls.__annotations__, annotation)]
    # Subclasses share their base's field, and must go on sharing it.
    field = copy.copy(getattr(cls, "__dataclass_fields__", {}).get(name))
    for heir in _heirs(cls, name):
        if field and name in (table := vars(heir).get("__dataclass_fields__", ())):
            field.type = annotation
            tables.append((table, field))
        if name in (table := vars(heir).get("__pydantic_fields__", ())):
            tables.append((table, _retyped(table[name], annotation)))
    reversals: list[Callable[[], object]] = []
    for table, value in tables:
        reversals.append(partial(table.__setitem__, name, table[name]))
        table[name] = value
    return reversals


def rebuild_around(changed: list[type], package: str) -> list[str]:
    """Rebuild each pydantic schema that holds a changed class. Returns what cannot be rebuilt."""
    inside: dict[int, frozenset[type]] = {}
    built = [(item, _classes_in(schema, inside)) for item, schema in _built_schemas(package)]
    stale = [(item, classes) for item, classes in built if not classes.isdisjoint(changed)]
    # A schema is put together from those of the classes in it, so the smallest goes first.
    for item, _ in sorted(stale, key=lambda pair: (len(pair[1]), not isinstance(pair[0], type))):
        _rebuild(item)
    return [
        f"msgspec has already built a decoder for {cls.__name__}, which keeps the original. "
        "Use `phase: register`, or patch the code that creates the decoder."
        for cls in dict.fromkeys(changed)
        if _has_decoder(cls)
    ]


def _heirs(cls: type, name: str) -> Iterator[type]:
    """A class, and the subclasses that do not declare its field again."""
    for heir in dict.fromkeys([cls, *sites.subclasses(cls)]):
        declaring = (c for c in heir.__mro__ if name in vars(c).get("__annotations__", ()))
        if next(declaring, None) is cls:
            yield heir


def _retyped(info: FieldInfo, annotation: Any) -> FieldInfo:
    fresh, retyped = FieldInfo.from_annotation(annotation), copy.copy(info)
    kinds = set(map(type, fresh.metadata))
    retyped.annotation = fresh.annotation
    retyped.metadata = [*(m for m in info.metadata if type(m) not in kinds), *fresh.metadata]
    return retyped


def _built_schemas(package: str) -> Iterator[tuple[Any, Any]]:
    """Every model, and the package's dataclasses and adapters, each with its schema."""
    found = {id(model): model for model in sites.subclasses(pydantic.BaseModel)}
    for module in package_modules(package):
        found.update((id(value), value) for value in tuple(globals_of(module).values()))
    for item in found.values():
        if issubclass(type(item), type) and type(schema := vars(item).get(_SCHEMA)) is dict:
            yield item, schema
            # Other packages' subclasses of a dataclass have no other list that holds them.
            for heir in sites.subclasses(item):
                if id(heir) not in found and type(vars(heir).get(_SCHEMA)) is dict:
                    yield heir, vars(heir)[_SCHEMA]
        elif type(item) is pydantic.TypeAdapter and hasattr(item, "rebuild"):
            yield item, item.core_schema


def _classes_in(schema: Any, known: dict[int, frozenset[type]]) -> frozenset[type]:
    """`known` has the parts that were seen before: schemas share most of theirs."""
    if type(schema) not in (dict, list, tuple):
        return frozenset()
    if id(schema) not in known:
        known[id(schema)] = frozenset()
        parts = schema.values() if type(schema) is dict else schema
        cls = schema.get("cls") if type(schema) is dict else None
        own = frozenset([cls] if isinstance(cls, type) else [])
        known[id(schema)] = own.union(*(_classes_in(part, known) for part in parts))
    return known[id(schema)]


def _rebuild(item: Any) -> None:
    options: dict[str, Any] = {"force": True, "raise_errors": False, "_parent_namespace_depth": 0}
    if not isinstance(item, type):
        item.rebuild(force=True, raise_errors=False)
    elif issubclass(item, pydantic.BaseModel):
        item.model_rebuild(**options)
    elif dataclasses.is_dataclass(item):
        rebuild_dataclass(item, **options)  # type: ignore[arg-type]


def _has_decoder(cls: type) -> bool:
    """A struct keeps what msgspec has compiled for it in a slot that only the collector shows."""
    is_compiled = any(type(part).__name__ == "StructInfo" for part in gc.get_referents(cls))
    return is_compiled or "__msgspec_cache__" in vars(cls)
