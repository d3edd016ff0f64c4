"""Bring an overlay's entry up to date with a manifest that has moved its code or retired its id."""

from collections.abc import Mapping
from typing import NamedTuple

from hpu_patches.manifest.model import Entry

#: Each old name of the plugin's code, with its new one. None if nothing stands in for it.
Moves = Mapping[str, str | None]
_NAMING_KEYS = ("target", "impl", "to")
# What an operator changes in a copy of one of the manifest's entries.
_SELECTING_KEYS = ("vllm", "when", "optional")


class Upgrade(NamedTuple):
    """The entry to use, if any, and what to tell its author."""

    entry: Entry | None
    warning: str = ""


def upgrade(
    entry: Entry, covered: Entry | None, moves: Moves, retired: Mapping[str, str]
) -> Upgrade:
    """`covered` is the entry whose place this one takes."""
    written = entry.as_written()
    names = {key: written[key] for key in _NAMING_KEYS if written.get(key)}
    news = {key: new for key, name in names.items() if (new := moved_to(name, moves)) != name}
    if gone := next((names[key] for key, new in news.items() if new is None), None):
        return _without(entry, covered, gone)
    notes = [f"{names[key]} is now {new}. Write that." for key, new in news.items()]
    if entry.id not in retired:
        return Upgrade(entry.changed(**news), " ".join(notes))
    notes.append(f"the id is retired, so this entry takes no other's place. {retired[entry.id]}")
    # What it patches may have gone with the id.
    return Upgrade(entry.changed(**news, optional=True), " ".join(notes))


def moved_to(name: str, moves: Moves) -> str | None:
    """Today's name. The longest old name that it starts with counts: a member, class or module."""
    ends = [end for end, char in enumerate(f"{name}.") if char in ".:"]
    old = next((name[:end] for end in reversed(ends) if name[:end] in moves), None)
    if old is None:
        return name
    new = moves[old]
    return new and new + name[len(old) :]


def _without(entry: Entry, covered: Entry | None, gone: str) -> Upgrade:
    if covered is None:
        return Upgrade(None, f"{gone} no longer exists, so this entry is left out.")
    kept = {key: getattr(entry, key) for key in _SELECTING_KEYS}
    today = type(covered)({**covered.as_written(), **kept}, entry.file, entry.line)
    return Upgrade(
        today,
        f"{gone} no longer exists, so the entry at {covered.location} is applied in its place, "
        "with this one's range and `when`.",
    )
