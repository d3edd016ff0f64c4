"""The baseline file: findings that a project knows of, so that CI fails only on new ones.

A row holds no line number and no release, so it still fits when code moves.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, PositiveInt, ValidationError

from hpu_patches.errors import Fault, InputError
from hpu_patches.paths import STANDARD_OUTPUT
from hpu_patches.repair.files import holds_earlier_content, write_atomically
from hpu_patches.repair.places import Place, places_of, without
from hpu_patches.rules.findings import Finding, Severity
from hpu_patches.sources.plugin import PluginSources

_NO_FILE = ""


class Cause(NamedTuple):
    """`names` are those in the message, so a call that loses one more keyword is a new finding."""

    kind: str
    symbol: str | None
    entry: str | None
    names: tuple[str, ...]


class Row(BaseModel):
    model_config = ConfigDict(extra="forbid")

    severity: Severity
    kind: str
    symbol: str | None = None
    entry: str | None = None
    names: list[str] = []
    #: The number of places in each file.
    files: dict[str, PositiveInt]
    #: The project's own remark, which an update keeps.
    note: str | None = None

    @property
    def cause(self) -> Cause:
        return Cause(self.kind, self.symbol, self.entry, tuple(sorted(self.names)))


class BaselineFile(BaseModel):
    model_config = ConfigDict(extra="forbid")

    version: Literal[1]
    findings: list[Row]


class Comparison(NamedTuple):
    new: list[Finding]
    #: The rows that list more than was found, each with just the surplus in its `files`.
    stale: list[Row]


def read_baseline(path: Path, *, may_be_missing: bool = False) -> list[Row]:
    if may_be_missing and not holds_earlier_content(path):
        return []
    if path == STANDARD_OUTPUT:
        raise InputError("--baseline - is standard output, which only --update-baseline can use.")
    try:
        content = path.read_bytes()
        if may_be_missing and not content.strip():
            return []
        return BaselineFile.model_validate(json.loads(content)).findings
    except FileNotFoundError:
        raise InputError(f"there is no baseline {path}. --update-baseline writes it.") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error
    except ValidationError as error:
        faults = [f"{path}: {_where(fault['loc'])}: {fault['msg']}." for fault in error.errors()]
        raise InputError("\n".join(faults)) from None
    except (ValueError, RecursionError) as error:
        message = f"this is not a baseline, which is JSON: {getattr(error, 'msg', error)}."
        raise InputError(Fault(path, getattr(error, "lineno", None), message)) from None


def update_baseline(
    path: Path, earlier: Sequence[Row], findings: Iterable[Finding], plugin: PluginSources
) -> list[Row]:
    """Write a row for each cause, one to a line and sorted, so that the file merges well."""
    files: dict[tuple[Severity, Cause], Counter[str]] = defaultdict(Counter)
    for finding in findings:
        for name, places in _by_file(finding, plugin).items():
            files[finding.severity, _cause(finding)][name] += len(places) or 1
    notes = {row.cause: row.note for row in earlier if row.note}
    rows = [
        Row(severity=severity, **cause._asdict(), files=counts, note=notes.get(cause))
        for (severity, cause), counts in files.items()
    ]
    lines = sorted(f"\n    {json.dumps(row.model_dump(exclude_defaults=True))}" for row in rows)
    text = f'{{\n  "version": 1,\n  "findings": [{",".join(lines)}\n  ]\n}}\n'
    write_atomically(path, text.encode())
    return rows


def compare(rows: Sequence[Row], findings: Iterable[Finding], plugin: PluginSources) -> Comparison:
    """Leave out what the rows list. A file with more places than its row keeps them all."""
    unused = [Counter(row.files) for row in rows]
    by_cause = defaultdict(list)
    for row, counts in zip(rows, unused, strict=True):
        by_cause[row.cause].append((row.severity, counts))
    new = []
    for finding in findings:
        # A warning that has become an error is news. An error that has become a warning is not.
        allowances = [
            c for was, c in by_cause[_cause(finding)] if was in ("error", finding.severity)
        ]
        listed = {
            name: places
            for name, places in _by_file(finding, plugin).items()
            if _take(allowances, name, len(places) or 1)
        }
        rest = without(finding, [place for places in listed.values() for place in places])
        if rest and _NO_FILE not in listed:
            new.append(rest)
    stale = [
        row.model_copy(update={"files": dict(+counts)})
        for row, counts in zip(rows, unused, strict=True)
        if +counts
    ]
    return Comparison(new, stale)


def _take(allowances: list[Counter[str]], file: str, needed: int) -> bool:
    """Use up `needed` places of a file, and say whether the rows had that many."""
    for counts in allowances:
        taken = min(needed, counts[file])
        counts[file] -= taken
        needed -= taken
    return not needed


def _cause(finding: Finding) -> Cause:
    names = tuple(sorted(set(re.findall(r"`([^`]+)`", finding.message))))
    # In a plugin's code, `entry` is just the entry around the first place.
    entry = None if finding.file and finding.file.suffix == ".py" else finding.entry
    return Cause(str(finding.kind), finding.symbol, entry, names)


def _by_file(finding: Finding, plugin: PluginSources) -> dict[str, list[Place]]:
    grouped = defaultdict(list)
    for place in places_of(finding):
        grouped[_portable_name(place[0], plugin)].append(place)
    return grouped or {_NO_FILE: []}


def _portable_name(file: Path, plugin: PluginSources) -> str:
    """A name that is the same in any checkout, from whichever folder `verify` runs."""
    for package in plugin.packages:
        for folder in (package.path, *package.portions):
            if file.is_relative_to(folder):
                return file.relative_to(folder.parent).as_posix()
    return file.name


def _where(location: Sequence[int | str]) -> str:
    parts = [f"row {part + 1}" if isinstance(part, int) else f"`{part}`" for part in location]
    return ", ".join(parts[1:] or parts) or "the file"
