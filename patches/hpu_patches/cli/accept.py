"""`hpu-patches accept`: record reviewed upstream code in the lock file."""

import argparse
import sys
from collections import Counter
from typing import Literal

from pydantic import BaseModel, Field

from hpu_patches import settings
from hpu_patches.analysis import reviewed
from hpu_patches.cli import common
from hpu_patches.errors import InputError, printable
from hpu_patches.lock import Lock, Record
from hpu_patches.lock.drift import file_digests, locked_definition
from hpu_patches.lock.write import updating
from hpu_patches.manifest import Entry, Manifest, default_manifest_path, load_manifest
from hpu_patches.manifest.selection import named_entries
from hpu_patches.paths import shown
from hpu_patches.rules import new_lines
from hpu_patches.rules.checks import room_for_syntax_trees
from hpu_patches.rules.context import Context
from hpu_patches.rules.entry_checks import misfits
from hpu_patches.rules.entry_resolution import Resolved, Resolver
from hpu_patches.rules.findings import Finding
from hpu_patches.rules.target_changed import code_for_overlay
from hpu_patches.rules.uncovered_subclass import uncovered_subclasses
from hpu_patches.sources import cache_folder
from hpu_patches.versions import in_range

Outcome = Literal["new", "changed", "unchanged", "removed", "refused"]


class AcceptedEntry(BaseModel):
    id: str
    outcome: Outcome = Field(
        description="`removed`: the manifest no longer has the entry. `refused`: it is broken."
    )
    why: str | None = Field(None, description="What is broken.")


class Acceptance(BaseModel):
    """The output of `hpu-patches accept --format json`."""

    vllm: str
    lock: str = Field(description="The file that was written.")
    entries: list[AcceptedEntry]


SCHEMA = Acceptance
EXAMPLES = """
hpu-patches accept --vllm 0.35.0 rms-norm         # one entry, after reading upstream's change
hpu-patches accept --vllm 0.35.0                  # every entry, and the release
hpu-patches accept --overlay fix.yaml             # writes fix.lock, for the installed vLLM
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "ids",
        nargs="*",
        metavar="ID",
        help="the entries to accept (default: all that are in range)",
    )
    common.add_vllm_argument(parser)
    common.add_common_arguments(parser)


def run(args: argparse.Namespace) -> int:
    manifest = _manifest(args)
    path = args.overlay[0] if args.overlay else manifest.path
    assert path is not None
    named = named_entries(manifest, args.ids, "accept")
    resolver = Resolver(Context(manifest, common.open_vllm(args, args.vllm)))
    release = resolver.context.release.version
    for entry in named:
        if entry.file != path:
            raise InputError(f"`{entry.id}` is an entry of {entry.file}, and not of {path}.")
        if not in_range(release, entry.vllm):
            raise InputError(
                f'`{entry.id}` does not apply to {release}: its range is "{entry.vllm}".'
            )
        if why := resolver.context.why_skipped(entry):
            raise InputError(f"`{entry.id}` does not apply to {release}: {why}.")
    own = [entry for entry in manifest.entries if entry.file == path]
    chosen = [r for r in resolver.entries if r.entry in (named or own)]
    with room_for_syntax_trees():
        new_code = list(new_lines.check(resolver.context))
    with updating(path, cache_folder() / "turns") as lock:
        entries = [_accept(resolved, resolver, lock, new_code) for resolved in chosen]
        is_broken = any(entry.outcome == "refused" for entry in entries)
        if not args.ids:
            entries += _prune(own, lock)
        # `verify` measures from an accepted release, and would hide what is wrong on this one.
        if not args.ids and not is_broken:
            lock.releases.add(release)
    result = Acceptance(vllm=str(release), lock=shown(lock.path), entries=entries)
    if args.format == "json":
        common.print_json(result)
    else:
        _print(result)
    return int(is_broken)


def _manifest(args: argparse.Namespace) -> Manifest:
    """With `--overlay`, the overlay lies on those that the environment names, as in a server."""
    project = common.project_from(args)
    if len(args.overlay) > 1:
        raise InputError("each overlay has a lock file of its own, so accept one at a time.")
    if args.overlay:
        (overlay,) = args.overlay
        others = [path for path in settings.overlay_paths() if path.resolve() != overlay.resolve()]
        return load_manifest(project.manifest or default_manifest_path(), [*others, overlay])
    if project.manifest is None or project.is_default:
        raise InputError(
            "there is no manifest here to lock. Name one with --manifest, or an overlay with "
            "--overlay."
        )
    if settings.overlay_paths():
        print("note: overlays are left out. To lock one, name it with --overlay.", file=sys.stderr)
    return load_manifest(common.manifest_path_from(args))


def _accept(
    resolved: Resolved, resolver: Resolver, lock: Lock, new_code: list[Finding]
) -> AcceptedEntry:
    entry, context = resolved.entry, resolver.context
    findings = [*misfits(resolved, resolver), *(f for f in new_code if f.entry == entry.id)]
    if errors := [finding for finding in findings if finding.severity == "error"]:
        return AcceptedEntry(id=entry.id, outcome="refused", why=errors[0].message)
    outcome: Outcome = "unchanged" if entry.id in lock.records else "new"
    record = lock.records.setdefault(entry.id, Record(entry.target))
    record.target, record.impl = entry.target, getattr(entry, "impl", None)
    code = resolved.code
    if context.manifest.is_overlaid(entry):
        code, definition = code_for_overlay(entry, context), locked_definition(entry, context.tree)
        record.files = file_digests(entry, definition, context.tree) if definition else {}
    if code:
        subclasses = {cls.name for cls in uncovered_subclasses(resolved, resolver)}
        is_known = code.fingerprint in record.fingerprints.values()
        if outcome != "new" and not (is_known and subclasses <= record.subclasses):
            outcome = "changed"
        record.fingerprints[context.release.version] = code.fingerprint
        record.subclasses |= subclasses
        reviewed.remember(code)
    return AcceptedEntry(id=entry.id, outcome=outcome, why=None)


def _prune(entries: list[Entry], lock: Lock) -> list[AcceptedEntry]:
    """Forget deleted entries, and the releases that a range has left."""
    ranges = {entry.id: entry.vllm for entry in entries}
    gone = sorted(lock.records.keys() - ranges.keys())
    for name in gone:
        del lock.records[name]
    for name, record in lock.records.items():
        for release in [r for r in record.fingerprints if not in_range(r, ranges[name])]:
            del record.fingerprints[release]
    return [AcceptedEntry(id=name, outcome="removed", why=None) for name in gone]


def _print(result: Acceptance) -> None:
    for entry in result.entries:
        if entry.outcome != "unchanged":
            print(printable(f"{entry.outcome:8} {entry.id}" + f": {entry.why}" * bool(entry.why)))
    counts = Counter(entry.outcome for entry in result.entries)
    summary = ", ".join(f"{count} {outcome}" for outcome, count in sorted(counts.items()))
    print(printable(f"{result.lock}, vLLM {result.vllm}: {summary or 'no entry is in range'}."))
