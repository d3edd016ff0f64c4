"""The entry points that a project declares for vLLM, read from its files without building it."""

import ast
import configparser
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from hpu_patches.sources.packages import SourcePackage

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

PLATFORM_GROUP = "vllm.platform_plugins"
GENERAL_GROUP = "vllm.general_plugins"


class EntryPoint(NamedTuple):
    """`value` is `module:function`, and `file` declares it."""

    group: str
    name: str
    value: str
    file: Path


def declared_entry_points(folder: Path) -> list[EntryPoint]:
    """Those in vLLM's groups, from a project's folder or one that wheels were unpacked into.

    A file that does not parse declares none: judging it is the build's job.
    """
    files = [folder / name for name in ("pyproject.toml", "setup.cfg", "setup.py")]
    found: dict[tuple[str, str], EntryPoint] = {}
    for file in (*files, *sorted(folder.glob("*.*-info/entry_points.txt"))):
        with suppress(OSError, ValueError, SyntaxError, AttributeError, configparser.Error):
            for group, rows in _groups(file):
                for name, value in _rows(rows) if group.startswith("vllm.") else ():
                    found.setdefault((group, name), EntryPoint(group, name, value, file))
    return list(found.values())


def entry_points_of(packages: Sequence[SourcePackage]) -> list[EntryPoint]:
    """Those that lead into these packages, from the nearest folder above each that has any."""
    found = []
    for package in packages:
        for folder in package.path.parents:
            declared = declared_entry_points(folder)
            own = [p for p in declared if re.split("[.:]", p.value)[0] == package.name]
            found += own
            if own or (folder / ".git").exists():
                break
    return found


def _groups(file: Path) -> Iterator[tuple[str, Any]]:
    if file.suffix == ".py":
        yield from _literal_groups(ast.parse(file.read_bytes()))
        return
    text = file.read_text("utf-8-sig")
    if file.suffix == ".toml":
        table = tomllib.loads(text)
        yield from table.get("project", {}).get("entry-points", {}).items()
        yield from table.get("tool", {}).get("poetry", {}).get("plugins", {}).items()
        return
    parser = configparser.RawConfigParser(delimiters=["="])
    parser.optionxform = str  # type: ignore[assignment, method-assign]
    parser.read_string(text)
    if file.suffix == ".txt":
        yield from parser.items()
    elif parser.has_section("options.entry_points"):
        yield from parser.items("options.entry_points")


def _literal_groups(script: ast.Module) -> Iterator[tuple[str, Any]]:
    """The items of every dict in `setup.py` that are written out in full."""
    for table in (node for node in ast.walk(script) if isinstance(node, ast.Dict)):
        for key, value in zip(table.keys, table.values, strict=True):
            if isinstance(key, ast.Constant) and isinstance(key.value, str):
                with suppress(ValueError, TypeError):
                    yield key.value, ast.literal_eval(value)


def _rows(rows: Any) -> Iterator[tuple[str, str]]:
    """A group is a mapping, a list of `name = value`, or lines of that."""
    if isinstance(rows, Mapping):
        rows = [f"{name}={value}" for name, value in rows.items()]
    for row in rows if isinstance(rows, (list, tuple)) else str(rows).splitlines():
        name, equals, value = row.partition("=")
        if equals:
            yield name.strip(), value.partition("[")[0].replace(" ", "")
