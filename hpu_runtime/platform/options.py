"""Looks up vLLM's options in `options.yaml`, which says of each whether it is served."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, get_args, get_origin

import yaml
from pydantic.fields import FieldInfo

if TYPE_CHECKING:
    from vllm.sampling_params import SamplingParams

CONFIG, SAMPLING, ENVIRONMENT = "config", "sampling", "environment"


class Verdict(NamedTuple):
    kind: str  # A key of a table in the file, or "unknown".
    reason: str = ""


UNKNOWN = Verdict("unknown")


class Option(NamedTuple):
    name: str
    value: object
    default: object
    verdict: Verdict
    table: str = ""
    #: The values that vLLM's annotation lists, if it is a `Literal`.
    choices: tuple[object, ...] = ()
    #: The part of the configuration that has the field.
    section: object = None

    @property
    def unserved_choice(self) -> bool:
        """Whether a served option has a value that `values.yaml` does not list as served."""
        if self.verdict.kind != "served" or not self.changed or self.value not in self.choices:
            return False
        known = values().get(f"{self.table}.{self.name}", {})
        return "any" not in known and str(self.value) not in known.get("served", "").split()

    @property
    def changed(self) -> bool:
        if self.value is None or self.default is None:  # An array cannot be compared with None.
            return self.value is not self.default
        return bool(self.value != self.default)

    @property
    def asks_for_something(self) -> bool:
        """Whether it was changed, and not just switched off."""
        off = isinstance(self.value, type(None) | bool | int | float | str | list | dict)
        return self.changed and not (off and not self.value)

    def __str__(self) -> str:
        plain = isinstance(self.value, bool | int | float | str)
        return f"{self.name}={self.value}" if plain else self.name


@cache
def tables() -> dict[str, dict[str, Verdict]]:
    """For each table, such as `config.cache_config`, the verdict on each name."""
    text = Path(__file__).with_suffix(".yaml").read_text(encoding="utf-8")
    return {
        table: {
            name: Verdict(kind, reason)
            for kind, group in kinds.items()
            for reason, names in (group.items() if isinstance(group, dict) else [("", group)])
            for name in names.split()
        }
        for table, kinds in yaml.load(text, yaml.BaseLoader).items()
    }


@cache
def values() -> dict[str, dict[str, str]]:
    """For each served option with a fixed set of values, which are served and which refused."""
    text = Path(__file__).with_name("values.yaml").read_text(encoding="utf-8")
    return yaml.load(text, yaml.BaseLoader)


def choices_of(section: type, name: str) -> tuple[object, ...]:
    def within(annotation: object) -> Iterator[object]:
        for argument in get_args(annotation):
            yield from [argument] if get_origin(annotation) is Literal else within(argument)

    field = getattr(section, "__pydantic_fields__", {}).get(name)
    return tuple(within(field.annotation)) if field else ()


def verdict_on(table: str, name: str) -> Verdict:
    verdicts = tables()[table]
    return verdicts.get(name) or verdicts.get("*", UNKNOWN)


def config_options(section: object, table: str = CONFIG) -> Iterator[Option]:
    """Every option of a VllmConfig, with those of each section that has a table of its own."""
    for field in settable_fields(type(section)):
        value, inner = getattr(section, field.name), f"{table}.{field.name}"
        if inner not in tables():
            verdict, choices = verdict_on(table, field.name), choices_of(type(section), field.name)
            yield Option(field.name, value, _default(field), verdict, table, choices, section)
        elif value is not None:
            yield from config_options(value, inner)


def settable_fields(section: type) -> list[dataclasses.Field[object]]:
    """Without those that only vLLM can set."""
    return [each for each in dataclasses.fields(section) if each.init and each.name[0] != "_"]


def _default(field: dataclasses.Field[object]) -> object:
    if isinstance(field.default, FieldInfo):
        return field.default.get_default(call_default_factory=True)
    return (
        field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
    )


def sampling_options(params: SamplingParams) -> Iterator[Option]:
    """Those of a request that are not simply served."""
    for name, default, verdict in _sampling_fields(params.__class__):
        yield Option(name, getattr(params, name), default, verdict)


@cache
def _sampling_fields(params_class: type[SamplingParams]) -> list[tuple[str, object, Verdict]]:
    defaults = params_class()
    verdicts = {name: verdict_on(SAMPLING, name) for name in params_class.__struct_fields__}
    return [
        (name, getattr(defaults, name), verdict)
        for name, verdict in verdicts.items()
        if verdict.kind != "served" and name[0] != "_"
    ]


def environment_options() -> Iterator[Option]:
    """The variables of the table that are set, and not to a way of saying no."""
    for name, verdict in tables()[ENVIRONMENT].items():
        if os.environ.get(name, "").strip().lower() not in ("", "0", "false"):
            yield Option(name, os.environ[name], None, verdict)
