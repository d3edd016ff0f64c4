"""Put the drafted entries through `verify`'s rules, to find those that the loader refuses."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from hpu_patches.analysis import Module
from hpu_patches.manifest import load_manifest
from hpu_patches.repair.scan.entries import DraftEntry
from hpu_patches.rules.context import Context
from hpu_patches.rules.entry_checks import check_release
from hpu_patches.rules.entry_resolution import Resolver
from hpu_patches.rules.findings import Finding
from hpu_patches.sources import Release


def objections(
    manifest: str, entries: Sequence[DraftEntry], modules: Sequence[Module], release: Release
) -> Iterator[tuple[DraftEntry, Finding]]:
    """The findings about each entry, in a copy of the plugin that has the new names too."""
    with tempfile.TemporaryDirectory() as scratch:
        for module in modules:
            path = Path(scratch, module.file)
            path.parent.mkdir(parents=True, exist_ok=True)
            own = (entry for entry in entries if entry.sources[0].module is module)
            if definitions := [entry.definition for entry in own if entry.definition]:
                # The text is decoded already, so a declared encoding must not apply again.
                lines = [
                    "#" if "coding" in line and line[:1] == "#" else line for line in module.lines
                ]
                path.write_text("\n".join([*lines, *definitions, ""]), "utf-8")
            else:
                with suppress(FileNotFoundError):
                    shutil.copyfile(module.path, path)
        file = Path(scratch, "patches.yaml")
        file.write_text(manifest, "utf-8")
        findings = list(check_release(Resolver(Context(load_manifest(file), release)), None))
    by_id = {entry.fields["id"]: entry for entry in entries}
    return ((by_id[finding.entry], finding) for finding in findings if finding.entry in by_id)
