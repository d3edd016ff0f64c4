"""Load a manifest and lay overlays over it."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from hpu_patches.errors import Fault, ManifestError
from hpu_patches.manifest import document
from hpu_patches.manifest.model import Entry, PluginSection
from hpu_patches.manifest.source import read_text
from hpu_patches.manifest.upgrade import upgrade
from hpu_patches.manifest.validation import FileChecker


@dataclass(frozen=True)
class Manifest:
    """A manifest with its overlays. `entries` are in the order in which they were written."""

    path: Path | None
    overlays: tuple[Path, ...]
    plugin: PluginSection | None
    entries: tuple[Entry, ...]
    # The reason for each id that names no entry any more.
    retired: dict[str, str] = field(default_factory=dict, compare=False)
    # About the overlays' entries that were written for an earlier manifest.
    warnings: tuple[str, ...] = ()
    # Values that are probably not what their author meant, each with its entry's id.
    ambiguities: tuple[tuple[str, Fault], ...] = ()

    def is_overlaid(self, entry: Entry) -> bool:
        return entry.file in self.overlays

    @property
    def digest(self) -> str:
        """A short hash of the content, the same whatever the layout, encoding or location."""
        content = [
            (
                type(part).__name__,
                {k: v for k, v in part.as_written().items() if v != part.keys[k].default},
            )
            for part in (self.plugin, *self.entries)
            if part is not None
        ]
        return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:12]


def default_manifest_path() -> Path:
    """Our own manifest: inside the package in a wheel, at the root in a checkout."""
    package = Path(__file__).resolve().parent.parent
    packaged = package / "patches.yaml"
    in_checkout = package.parent.name == "patches" and not packaged.exists()
    return package.parent.parent / "patches.yaml" if in_checkout else packaged


def load_manifest(path: Path | None, overlays: Iterable[Path] = ()) -> Manifest:
    """Load `path` (None for overlays alone), or raise one ManifestError with every fault."""
    overlays = tuple(overlays)
    faults: list[Fault] = []
    plugin = None
    entries: dict[str, Entry] = {}
    retired: dict[str, str] = {}
    moves: dict[str, str | None] = {}
    warnings: list[str] = []
    ambiguities: list[tuple[str, Fault]] = []
    files = [(path, False)] if path is not None else []
    for file, is_overlay in files + [(overlay, True) for overlay in overlays]:
        checked = _check_file(file, is_overlay)
        faults += sorted(checked.faults, key=lambda fault: fault.line or 0)
        plugin = plugin or checked.plugin
        retired.update(checked.retired)
        moves.update(checked.moves)
        ambiguities += checked.ambiguities
        for entry in checked.entries:
            chosen, warning = (
                upgrade(entry, entries.get(entry.id), moves, retired) if is_overlay else (entry, "")
            )
            warnings += [str(entry.fault(warning.strip()))] if warning else []
            if chosen is None:
                retired.setdefault(entry.id, "What it named no longer exists.")
            else:
                # An id that is there already keeps its position, and so its place among wraps.
                entries[entry.id] = chosen
    if faults:
        raise ManifestError(faults)
    in_use = [(n, f) for n, f in ambiguities if n in entries and entries[n].file == f.file]
    return Manifest(
        path, overlays, plugin, tuple(entries.values()), retired, tuple(warnings), tuple(in_use)
    )


def _check_file(path: Path, overlay: bool) -> FileChecker:
    try:
        root, faults = document.parse(read_text(path), path)
    except ManifestError as error:
        return FileChecker(path, list(error.faults))
    checker = FileChecker(path, faults)
    checker.check(root, overlay=overlay)
    return checker
