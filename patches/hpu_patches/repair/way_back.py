"""The plugin as `--diff` leaves it, on the releases that it was written for before."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from hpu_patches.repair.route import Route
from hpu_patches.rules.findings import Finding


class WayBack:
    """A route from the release that was checked back to `since`, for a copy of the plugin."""

    def __init__(self, outward: Route, edited: Mapping[Path, bytes], folder: Path) -> None:
        context = outward.context
        shipped = (p for p in context.packages if p.source not in context.plugin.tests)
        self._originals: dict[Path | None, Path] = {}
        for module in (module for package in shipped for module in package.modules):
            copy = folder / module.file
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(edited.get(module.path, module.content))
            self._originals[copy] = module.path
        selection = replace(context.selection, tests=False)
        back = replace(
            context,
            release=outward.since,
            since=context.release,
            source=folder,
            selection=selection,
        )
        self.route = Route(back, outward)

    def in_plugin(self, finding: Finding) -> Finding:
        """A finding in the copy, at the plugin's own file. Its lines are those after the edits."""
        also = tuple((self._originals.get(file, file), line) for file, line in finding.also)
        return replace(finding, file=self._originals.get(finding.file, finding.file), also=also)


@contextmanager
def way_back(outward: Route, edited: Mapping[Path, bytes]) -> Iterator[WayBack]:
    with tempfile.TemporaryDirectory() as folder:
        yield WayBack(outward, edited, Path(folder).resolve())
