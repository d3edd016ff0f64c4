"""`hpu-patches matrix`: each entry against each release."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from itertools import chain, groupby

from packaging.version import Version
from pydantic import BaseModel, Field
from rich.text import Text

from hpu_patches.cli import common
from hpu_patches.errors import InputError
from hpu_patches.lock import read_lock
from hpu_patches.manifest import Manifest
from hpu_patches.manifest.model import Section
from hpu_patches.rules.context import Context
from hpu_patches.rules.entry_history import FIRST_RELEASE, State, resolvers, standings
from hpu_patches.sources import (
    Release,
    Repository,
    cached_versions,
    open_release,
    published_versions,
)

_LOOKS: dict[State, tuple[str, str]] = {
    "applies": ("+", "green"),
    "drifted": ("~", "yellow"),
    "broken": ("x", "bold red"),
    "not needed": ("=", "cyan"),
    "out of range": (".", "dim"),
}
_SIGNS: dict[State, str] = {
    "applies": "✓",
    "drifted": "~",
    "broken": "✗",
    "not needed": "=",
    "out of range": "·",
}
_UNCHECKED = "The target is outside vLLM and the plugin, so only the loader checks it."


class MatrixEntry(BaseModel):
    id: str
    section: Section
    target: str
    vllm: str = Field(description="The entry's range.")
    checked: bool = Field(description="False if the target has no source to check, as in torch.")
    states: dict[str, State] = Field(description="By release.")


class Matrix(BaseModel):
    """The output of `hpu-patches matrix --format json`."""

    releases: list[str]
    entries: list[MatrixEntry]


SCHEMA = Matrix
EXAMPLES = """
hpu-patches matrix                                # every published release
hpu-patches matrix --vllm 0.26.0 --vllm 0.35.0 --format markdown
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--vllm",
        metavar="V",
        action="append",
        help="a release to show, given as for `verify` (repeatable; default: every published "
        f"release from {FIRST_RELEASE} on)",
    )
    common.add_repository_argument(parser)
    common.add_common_arguments(parser, formats=("text", "json", "markdown"))


def run(args: argparse.Namespace) -> int:
    matrix = _matrix(common.manifest_from(args), args.vllm, common.repository_from(args))
    if args.format == "json":
        common.print_json(matrix)
    elif args.format == "markdown":
        print("\n".join(_markdown(matrix)))
    else:
        _print(matrix)
    return 0


def _matrix(manifest: Manifest, specs: list[str] | None, repository: Repository) -> Matrix:
    lock = read_lock(manifest.path)
    rows = [
        MatrixEntry(
            id=e.id, section=e.section, target=e.target, vllm=e.vllm, checked=True, states={}
        )
        for e in manifest.entries
    ]
    releases, names = _opened(specs or _every_release(), repository), []
    first = next(releases)
    for resolver in resolvers(Context(manifest, first), chain([first], releases)):
        if (name := str(resolver.context.release.version)) in names:
            raise InputError(f"--vllm names {name} twice, and a release has one column.")
        names.append(name)
        found = standings(resolver, lock)
        for row in rows:
            row.states[name] = found[row.id].state if row.id in found else "out of range"
            row.checked &= row.id not in found or found[row.id].checked
    return Matrix(releases=sorted(names, key=Version), entries=rows)


def _every_release() -> list[str]:
    cached = [v for v in cached_versions() if v >= FIRST_RELEASE and not v.is_prerelease]
    try:
        versions = [version for version in published_versions() if version >= FIRST_RELEASE]
    except InputError as error:
        if not cached:
            raise
        _tell(f"note: showing the cached releases only, since {error}")
        versions = cached
    if not versions:
        raise InputError(f"the package index lists no release of vLLM from {FIRST_RELEASE} on")
    if count := len(set(versions) - set(cached)):
        _tell(f"note: downloading {count} releases, up to 60 MB each, once. --vllm names fewer.")
    return [str(version) for version in versions]


def _opened(specs: Sequence[str], repository: Repository) -> Iterator[Release]:
    cached = set(map(str, cached_versions()))
    for number, spec in enumerate(specs, 1):
        if sys.stderr.isatty() or (spec not in cached and spec[:1].isdigit()):
            _tell(f"[{number}/{len(specs)}] vLLM {spec}")
        yield open_release(spec, repository)


def _tell(line: str) -> None:
    common.console(stderr=True).print(common.safe_text(line, "dim"), soft_wrap=True)


def _label(row: MatrixEntry) -> str:
    return row.id if row.checked else f"{row.id} *"


def _print(matrix: Matrix) -> None:
    """In words if they fit. Otherwise a column for each minor version, with a sign per release."""
    console = common.console()
    indent = max((len(_label(row)) for row in matrix.entries), default=5) + 1
    in_words = indent + len(matrix.releases) * (len("out of range") + 2) <= console.width
    columns = {name: [name] for name in matrix.releases}
    if not in_words:
        grouped = groupby(matrix.releases, lambda name: name.rpartition(".")[0].removeprefix("0."))
        columns = {minor: list(names) for minor, names in grouped}
    widths = [13 if in_words else max(len(title), len(names)) for title, names in columns.items()]
    lines = [Text(" ".join(["ENTRY".ljust(indent), *map(str.ljust, columns, widths)]), "bold")]
    for row in matrix.entries:
        cells = [Text(_label(row).ljust(indent))]
        for names, width in zip(columns.values(), widths, strict=True):
            states = [row.states[name] for name in names]
            cell = Text.assemble(*((s if in_words else _LOOKS[s][0], _LOOKS[s][1]) for s in states))
            cells.append(cell + " " * (width - len(cell)))
        lines.append(Text(" ").join(cells))
    lines.append(Text())
    if not in_words:
        lines.append(Text("A column is a minor version, with a sign for each of its releases:"))
        lines.append(Text("   ".join(f"{sign} {state}" for state, (sign, _) in _LOOKS.items())))
    if not all(row.checked for row in matrix.entries):
        lines.append(Text(f"* {_UNCHECKED}"))
    for line in lines if lines[-1] else lines[:-1]:
        line.rstrip()
        console.print(line, soft_wrap=True)


def _markdown(matrix: Matrix) -> Iterator[str]:
    yield f"| Entry | {' | '.join(matrix.releases)} |"
    yield "|---|" + ":-:|" * len(matrix.releases)
    for row in matrix.entries:
        signs = (_SIGNS[row.states[name]] for name in matrix.releases)
        yield f"| `{row.id}`{'' if row.checked else ' †'} | {' | '.join(signs)} |"
    yield ""
    yield ", ".join(f"{sign} {state}" for state, sign in _SIGNS.items()) + "."
    if not all(row.checked for row in matrix.entries):
        yield f"† {_UNCHECKED}"
