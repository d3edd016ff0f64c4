"""Decide which entries apply to a release, in this process's environment."""

from collections.abc import Iterable
from typing import NamedTuple

from packaging.version import Version

from hpu_patches.errors import InputError, ManifestError, did_you_mean, printable
from hpu_patches.manifest.conditions import Condition
from hpu_patches.manifest.load import Manifest
from hpu_patches.manifest.model import Entry
from hpu_patches.settings import DISABLE_VARIABLE
from hpu_patches.versions import in_range


class Decision(NamedTuple):
    entry: Entry
    applies: bool
    why: str


def select(
    manifest: Manifest,
    release: Version,
    disabled: Iterable[str] = (),
    disable_variable: str = DISABLE_VARIABLE,
) -> list[Decision]:
    """Return a decision for every entry, from its range, the disabled ids and its `when`."""
    disabled = list(disabled)
    check_ids(manifest, disabled, disable_variable)
    return [
        _decide(entry, release, disable_variable if entry.id in disabled else None)
        for entry in manifest.entries
    ]


def check_ids(manifest: Manifest, ids: Iterable[str], source: str) -> None:
    """Raise InputError unless each id is an entry's, or is retired."""
    known = {entry.id for entry in manifest.entries}
    unknown = [
        f"{source} names `{printable(name)}`, which is no entry's id.{did_you_mean(name, known)}"
        for name in ids
        if name not in known and name not in manifest.retired
    ]
    if unknown:
        raise InputError("\n".join(unknown))


def named_entries(manifest: Manifest, ids: Iterable[str], source: str) -> list[Entry]:
    """The entries with these ids, for a command that has nothing to do without them."""
    ids = list(ids)
    check_ids(manifest, ids, source)
    entries = {entry.id: entry for entry in manifest.entries}
    if gone := [
        f"`{name}` is retired: {manifest.retired[name]}" for name in ids if name not in entries
    ]:
        raise InputError("\n".join(map(printable, gone)))
    return [entries[name] for name in ids]


def retirement_warnings(
    manifest: Manifest, disabled: Iterable[str], disable_variable: str = DISABLE_VARIABLE
) -> list[str]:
    """A line for each disabled id that is retired, and for each outdated entry of an overlay."""
    ids = {entry.id for entry in manifest.entries}
    return [
        printable(
            f"{disable_variable} names `{name}`, which is retired and so disables nothing. "
            f"{manifest.retired[name].strip()}"
        )
        for name in dict.fromkeys(disabled)
        if name in manifest.retired and name not in ids
    ] + list(manifest.warnings)


def _decide(entry: Entry, release: Version, disabled_by: str | None) -> Decision:
    if not in_range(release, entry.vllm):
        return Decision(entry, False, f"out of range: {release} is not {entry.vllm}")
    if disabled_by:
        return Decision(entry, False, f"disabled by {disabled_by}")
    if entry.when is None:
        return Decision(entry, True, "in range")
    condition = Condition.parse(entry.when)
    try:
        holds = condition.holds()
    except ValueError as error:
        raise ManifestError([entry.fault(str(error), "when")]) from None
    if holds:
        return Decision(entry, True, f"in range, and {condition.describe_actual()}")
    return Decision(entry, False, f"needs {entry.when}, but {condition.describe_actual()}")
