"""Stop start-up if a locked overlay's targets have drifted: a stale fix would hide newer code."""

from collections.abc import Iterator, Sequence

from hpu_patches.errors import Fault, ManifestError
from hpu_patches.lock import lock_path, read_lock
from hpu_patches.manifest import Entry, Manifest
from hpu_patches.manifest.conditions import is_on


def check_locks(manifest: Manifest, entries: Sequence[Entry], variable: str) -> list[str]:
    """Raises ManifestError. If `variable` is on, the faults are returned as warnings."""
    faults = [
        entry.fault(
            f"{entry.target} has changed since the entry was accepted, in {lock_path(entry.file)}."
        )
        for entry in _drifted(manifest, entries)
    ]
    if faults and not is_on(variable):
        advice = (
            "see the change with `hpu-patches verify --overlay`, and then accept it with "
            f"`hpu-patches accept --overlay`. To start anyway, set {variable}=1."
        )
        raise ManifestError([*faults, Fault(faults[-1].file, None, advice)])
    return [f"{fault} It is applied, since {variable} is set." for fault in faults]


def _drifted(manifest: Manifest, entries: Sequence[Entry]) -> Iterator[Entry]:
    locks = {overlay: lock for overlay in manifest.overlays if (lock := read_lock(overlay))}
    if not locks:
        return
    from hpu_patches.definitions.lookup import SourceTree  # Few processes have a locked overlay.
    from hpu_patches.lock.drift import has_drifted

    tree = SourceTree()
    for entry in entries:
        record = locks[entry.file].records.get(entry.id) if entry.file in locks else None
        if record and has_drifted(entry, record, tree):
            yield entry
