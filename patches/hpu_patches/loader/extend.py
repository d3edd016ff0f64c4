"""`extend`: add to a dict, list or set in place, so that every reference to it sees the items."""

from collections.abc import Callable, MutableMapping
from functools import partial
from typing import Any

from hpu_patches.contracts import Member
from hpu_patches.loader.change import Change
from hpu_patches.loader.sites import Site
from hpu_patches.manifest import Patch

Reversal = Callable[[], object]


def extend(change: Change[Patch], site: Site, target: Member) -> None:
    """A layer like a `wrap`, so the items come in manifest order, and also after a `set`."""
    reversals: list[Reversal] = []

    def take_back() -> None:
        while reversals:
            reversals.pop()()

    def build(container: Any) -> Any:
        take_back()
        entry = change.entry
        addition: Any = change.impl if entry.impl else change.value
        if entry.key is not None:
            addition = {entry.key: addition}
        if isinstance(container, MutableMapping):
            reversals.extend(_put(container, key, value) for key, value in list(addition.items()))
            return container
        is_many = isinstance(addition, list | tuple | set | frozenset)
        reversals.extend(
            _add(container, item) for item in (list(addition) if is_many else [addition])
        )
        return container

    # After a reload, the container may be the one that has the items already.
    change.take_back()
    change.undo.append(take_back)
    change.surround(site, build)


def _put(table: MutableMapping[Any, Any], key: Any, value: Any) -> Reversal:
    was_there = key in table
    reversal = partial(table.__setitem__, key, table[key]) if was_there else None
    table[key] = value
    return reversal or partial(table.pop, key, None)


def _add(items: list[Any] | set[Any], item: Any) -> Reversal:
    if isinstance(items, list):
        items.append(item)
        return partial(_remove_last, items, item)
    was_there = item in items
    items.add(item)
    return partial(items.difference_update, [] if was_there else [item])


def _remove_last(items: list[Any], item: Any) -> None:
    """Upstream's list may hold an equal item of its own, which stays where it is."""
    positions = [position for position, other in enumerate(items) if other is item]
    if positions:
        del items[positions[-1]]
