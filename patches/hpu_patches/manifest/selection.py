"""Decide which entries apply to a release, in this process's environment."""

import importlib.metadata
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from packaging.version import InvalidVersion, Version

from hpu_patches.errors import Fault, InputError, ManifestError, did_you_mean, printable
from hpu_patches.manifest.conditions import Condition
from hpu_patches.manifest.load import Manifest
from hpu_patches.manifest.model import Entry, Override
from hpu_patches.settings import DISABLE_VARIABLE
from hpu_patches.versions import ANY_RELEASE, in_range

#: Whether a name exists, in the source as upstream wrote it.
Exists = Callable[[str], bool]


class Decision(NamedTuple):
    entry: Entry
    applies: bool
    why: str


def is_installed(name: str) -> bool:
    """Whether a name exists in this environment. Its module is read, and not imported."""
    from hpu_patches.definitions.lookup import SourceTree  # Few manifests ask.

    return SourceTree().exists(name)


def select(
    manifest: Manifest,
    release: Version,
    disabled: Iterable[str] = (),
    disable_variable: str = DISABLE_VARIABLE,
    *,
    exists: Exists = is_installed,
) -> list[Decision]:
    """Return a decision for every entry, from its range, the disabled ids and its conditions."""
    disabled = list(disabled)
    check_ids(manifest, disabled, disable_variable)
    return [
        _decide(entry, release, disable_variable if entry.id in disabled else None, exists)
        for entry in manifest.entries
    ]


def why_excluded(entry: Entry, exists: Exists) -> str | None:
    """Which of an entry's `packages`, `if_present` and `if_absent` does not hold, if any."""
    for name, versions in entry.packages.items():
        try:
            installed = importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            return f"needs {name}, which is not installed"
        if not _is_in(installed, versions):
            return f"needs {name}{versions}, but {installed} is installed"
    if entry.if_present and not exists(entry.if_present):
        return f"needs {entry.if_present}, which does not exist"
    if entry.if_absent and exists(entry.if_absent):
        return f"not needed, since {entry.if_absent} exists"
    return None


def unmet_requirements(decisions: Iterable[Decision]) -> Iterator[tuple[Entry, str]]:
    """Each entry that applies without one that it `requires`, and what to say about it."""
    by_id = {decision.entry.id: decision for decision in decisions}
    for entry in (decision.entry for decision in by_id.values() if decision.applies):
        for name in entry.requires:
            if name not in by_id:
                hint = did_you_mean(name, by_id.keys() - {entry.id})
                yield entry, f"requires `{name}`, which is no entry's id.{hint}"
            elif not by_id[name].applies:
                yield entry, f"requires `{name}`, which does not apply ({by_id[name].why})."


def requirement_faults(decisions: Iterable[Decision]) -> list[Fault]:
    return [entry.fault(why, "requires") for entry, why in unmet_requirements(decisions)]


def while_standing_down(manifest: Manifest, decision: Decision, why: str) -> Decision:
    """Overlays still apply, so that they can mend another plugin."""
    if manifest.is_overlaid(decision.entry) and not isinstance(decision.entry, Override):
        return decision
    return Decision(decision.entry, False, f"the plugin stands down: {why}")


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


def _is_in(installed: str, versions: str) -> bool:
    try:
        return versions.strip() == ANY_RELEASE or in_range(Version(installed), versions)
    except InvalidVersion:
        return False


def _decide(entry: Entry, release: Version, disabled_by: str | None, exists: Exists) -> Decision:
    if not in_range(release, entry.vllm):
        return Decision(entry, False, f"out of range: {release} is not {entry.vllm}")
    if disabled_by:
        return Decision(entry, False, f"disabled by {disabled_by}")
    if why := why_excluded(entry, exists):
        return Decision(entry, False, why)
    return decide_when(entry)


def decide_when(entry: Entry) -> Decision:
    """The decision on an entry that applies if its `when` holds."""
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
