"""Classes that are declared by their keys, and know where they were written.

pydantic's validator checks them, but they are not its models: every vLLM process reads the
manifest, and building the models took a third of the loader's time.
"""

from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, TypeVar

from pydantic_core import CoreSchema, SchemaValidator, core_schema

REQUIRED: Any = object()
Self = TypeVar("Self", bound="Located")


class Form(NamedTuple):
    """What a value must look like. `pattern` is for editors: `schema` words its errors better."""

    schema: CoreSchema
    pattern: str | None = None


class Key(NamedTuple):
    form: Form
    description: str
    default: Any

    @property
    def choices(self) -> list[str]:
        """The words that the key can hold, if it holds one of a few."""
        return self.form.schema.get("expected", [])


def declare(form: Form, description: str, default: Any = REQUIRED) -> Any:
    """Declare a key in the body of a `Located` class."""
    if default is None:
        form = form._replace(schema=core_schema.nullable_schema(form.schema))
    return Key(form, description, default)


def text(check: Callable[[str], object], pattern: str | None = None) -> Form:
    """Text, for which `check` raises a ValueError that says how to mend it."""

    def validate(value: str) -> str:
        check(value)
        return value

    plain = core_schema.str_schema(strict=True)
    return Form(core_schema.no_info_after_validator_function(validate, plain), pattern)


class Located:
    """An immutable mapping of a manifest, with its keys as attributes."""

    keys: ClassVar[dict[str, Key]] = {}
    file: Path
    line: int
    _written: dict[str, Any]
    _lines: Mapping[str, int]

    def __init_subclass__(cls) -> None:
        own = {name: value for name, value in vars(cls).items() if isinstance(value, Key)}
        cls.keys = {**cls.keys, **own}
        for name, declared in own.items():
            setattr(cls, name, declared.default)

    def __init__(
        self,
        data: Mapping[str, Any],
        file: Path = Path("<manifest>"),
        line: int = 1,
        key_lines: Mapping[str, int] | None = None,
    ) -> None:
        """Raises pydantic's ValidationError."""
        written = _validator(type(self)).validate_python(data)  # type: ignore[arg-type]
        vars(self).update(written, file=file, line=line, _written=written, _lines=key_lines or {})

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"{type(self).__name__} is immutable")

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash((self.file, self.line))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._written})"

    @property
    def location(self) -> str:
        return f"{self.file}:{self.line}"

    def line_of(self, name: str) -> int:
        return self._lines.get(name, self.line)

    def as_written(self) -> dict[str, Any]:
        """The keys that were given, in the order of their declaration."""
        return dict(self._written)

    def changed(self: Self, **values: Any) -> Self:
        """A copy with these keys."""
        return type(self)({**self._written, **values}, self.file, self.line, self._lines)


@cache
def _validator(cls: type[Located]) -> SchemaValidator:
    fields = {
        name: core_schema.typed_dict_field(form.schema, required=default is REQUIRED)
        for name, (form, _, default) in cls.keys.items()
    }
    return SchemaValidator(core_schema.typed_dict_schema(fields, extra_behavior="forbid"))
