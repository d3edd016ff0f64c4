"""`verify --fix` and `verify --diff`: write the repairs, and say what is left for a person."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from hpu_patches.cli import report
from hpu_patches.paths import described
from hpu_patches.repair.advice import advise
from hpu_patches.repair.git_patch import write_patch
from hpu_patches.repair.plan import Filter, as_entries, mend
from hpu_patches.repair.route import Route
from hpu_patches.repair.way_back import way_back
from hpu_patches.rules.findings import Finding


def write_overlay(path: Path, route: Route, wanted: Filter) -> Iterator[str]:
    """Add the entries that each release of the route needs, and yield the lines to print."""
    from hpu_patches.repair.overlay import existing_entries, extend_overlay, has_gap

    existing = existing_entries(path)
    stops = [mend(route, stop, wanted, existing) for stop in range(len(route))]
    taken = {entry.id for entry in (*existing, *route.context.manifest.entries)}
    written = extend_overlay(path, as_entries(route, stops, taken))
    added = [entry for entry in written if not has_gap(entry)]
    if added:
        yield f"Added {report.counted(len(added), 'entry', 'entries')} to {described(path)}."
    elif not written:
        yield f"Nothing to add to {described(path)}."
    if marked := [entry for entry in added if "REVIEW" in entry["reason"]]:
        yield "Marked REVIEW:"
        yield from (f"  {e['id']}: {e['reason'].partition('REVIEW: ')[2]}" for e in marked)
    if gaps := [entry for entry in written if has_gap(entry)]:
        yield f"Commented out in {described(path)}, for you to supply a value:"
        yield from (f"  {entry['id']}: {entry['reason']}" for entry in gaps)
    yield from _left(route, stops[-1].remaining)


def write_edits(
    path: Path, route: Route, wanted: Filter, overlay: Path | None = None
) -> Iterator[str]:
    """Write the patch that moves the source to the route's last release, and yield the lines.

    `overlay` gets the entries with which the edited source still runs on the earlier releases.
    """
    from hpu_patches.repair.edits import edits_for

    last = len(route) - 1
    # Trying the overlay's repairs brings out what a failing import hides.
    edits = edits_for(route.context, route.lineage_to(last), mend(route, last, wanted).found)
    root = write_patch(path, edits.files)
    if edits.files:
        where = "here" if root == Path.cwd() else f"in {report.shown(root)}"
        files = report.counted(len(edits.files), "file")
        yield f"Wrote edits to {files} in {described(path)}. Give it to `git apply` {where}."
    elif not edits.refused:
        yield f"Nothing to edit, so {described(path)} is empty."
    for file, cause in edits.refused.items():
        yield f"{report.shown(file)} could not be edited: {cause}."
    if edits.reviews:
        yield "Review these edits:"
        yield from (f"  {report.shown(file)}:{line}  {text}" for file, line, text in edits.reviews)
    yield from _left(route, edits.remaining)
    if overlay:
        yield f"For the edited source, back to vLLM {route.since}:"
        with way_back(route, edits.files) as back:
            yield from write_overlay(
                overlay, back.route, lambda found: wanted(list(map(back.in_plugin, found)))
            )


def _left(route: Route, findings: Sequence[Finding]) -> Iterator[str]:
    """The errors that no repair mends. Some may have been hidden behind one that is mended."""
    advised = report.in_order(advise(route.context, findings, route))
    if errors := [finding for finding in advised if finding.severity == "error"]:
        yield "Still needs a person:"
        for finding in errors:
            yield from (f"  {report.heading(finding).plain}", f"    {finding.message}")
