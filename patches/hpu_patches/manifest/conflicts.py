"""Find entries that cannot both have their way."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple

from hpu_patches.errors import Fault
from hpu_patches.manifest.conditions import Condition
from hpu_patches.manifest.model import Entry, Kernel, Patch
from hpu_patches.versions import ranges_overlap

# These go around whatever is there, so any number of them can share a target.
LAYERS = ("wrap", "adapt", "extend")


class Conflict(NamedTuple):
    first: Entry
    second: Entry

    @property
    def fault(self) -> Fault:
        first, second = self
        subject = second.target
        if first.target != second.target:
            subject += f", which is also named {first.target}"
        if second.kind == "extend":
            subject = f"the same key of {subject}"
        return second.fault(
            f"conflicts with `{first.id}` ({first.location}): both decide {subject}, and the "
            f'ranges "{second.vllm}" and "{first.vllm}" overlap. Narrow a range, make one a '
            "`wrap`, or reuse the id in an overlay to take the other's place."
        )


def find_conflicts(
    entries: Iterable[Entry], identify: Callable[[Entry], Hashable] = lambda entry: entry.target
) -> list[Conflict]:
    """Pair the entries that decide one target on some release.

    `identify` gives equal results for two spellings of a target, to see through re-exports.
    """
    claims: dict[Hashable, list[Entry]] = defaultdict(list)
    conflicts = []
    for entry in entries:
        slots = [claims[slot, identify(entry)] for slot in _slots(entry)]
        others = (other for rivals in slots for other in rivals)
        if rival := next((r for r in others if clash(r, entry) and _can_meet(r, entry)), None):
            conflicts.append(Conflict(rival, entry))
            continue
        for rivals in slots:
            rivals.append(entry)
    return conflicts


def clash(first: Entry, second: Entry) -> bool:
    """Whether two entries that both claim a target exclude each other.

    Edits compose. But they are lost on an entry that keeps the function from running.
    """
    kinds = {first.kind, second.kind}
    return "edit" not in kinds or not kinds <= {"edit", "add", "alias", "uncompile"}


def _slots(entry: Entry) -> list[Hashable]:
    """The parts of its target that an entry decides."""
    if isinstance(entry, Patch) and entry.action == "extend":
        keys = entry.value if isinstance(entry.value, dict) else ()
        return [("key", key) for key in (keys if entry.key is None else [entry.key])]
    if not isinstance(entry, Kernel):
        return [] if entry.kind in LAYERS else [entry.section]
    # Lists of kernels take many classes, each of them once.
    is_list = entry.registry in ("linear_kernel", "platform_table")
    return [(entry.registry, entry.name, entry.impl if is_list else None)]


def _can_meet(first: Entry, second: Entry) -> bool:
    one, other = (Condition.parse(e.when) if e.when else None for e in (first, second))
    if one and other and one.excludes(other):
        return False
    for a, b in ((first, second), (second, first)):
        if a.if_present and a.if_present == b.if_absent:
            return False
    shared = first.packages.keys() & second.packages.keys()
    if not all(ranges_overlap(first.packages[name], second.packages[name]) for name in shared):
        return False
    return ranges_overlap(first.vllm, second.vllm)
