"""`hpu-patches accept`: record reviewed upstream code in the lock file."""

import argparse
import sys
from collections import Counter
from typing import Literal

from pydantic import BaseModel, Field

from hpu_patches.analysis import reviewed
from hpu_patches.cli import common, report
from hpu_patches.errors import InputError, printable
from hpu_patches.lock import Lock, Record
from hpu_patches.lock.write import updating
from hpu_patches.manifest import Manifest, default_manifest_path, load_manifest
from hpu_patches.manifest.selection import named_entries
from hpu_patches.rules.context import Context
from hpu_patches.rules.entry_checks import misfits
from hpu_patches.rules.entry_resolution import Resolved, Resolver
from hpu_patches.rules.uncovered_subclass import uncovered_subclasses
from hpu_patches.sources import cache_folder, open_release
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
    path = args.manifest or default_manifest_path()
    manifest = load_manifest(path)
    if common.overlays_from(args):
        print(
            "note: overlays are left out, since the lock file is the manifest's.", file=sys.stderr
        )
    named = named_entries(manifest, args.ids, "accept")
    resolver = Resolver(Context(manifest, open_release(args.vllm)))
    release = resolver.context.release.version
    for entry in named:
        if not in_range(release, entry.vllm):
            raise InputError(
                f'`{entry.id}` does not apply to {release}: its range is "{entry.vllm}".'
            )
    chosen = [r for r in resolver.entries if r.entry.id in args.ids or not args.ids]
    with updating(path, cache_folder() / "turns") as lock:
        entries = [_accept(resolved, resolver, lock) for resolved in chosen]
        is_broken = any(entry.outcome == "refused" for entry in entries)
        if not args.ids:
            entries += _prune(manifest, lock)
        # `verify` measures from an accepted release, and would hide what is wrong on this one.
        if not args.ids and not is_broken:
            lock.releases.add(release)
    result = Acceptance(vllm=str(release), lock=report.shown(lock.path), entries=entries)
    if args.format == "json":
        common.print_json(result)
    else:
        _print(result)
    return int(is_broken)


def _accept(resolved: Resolved, resolver: Resolver, lock: Lock) -> AcceptedEntry:
    entry = resolved.entry
    if errors := [f for f in misfits(resolved, resolver) if f.severity == "error"]:
        return AcceptedEntry(id=entry.id, outcome="refused", why=errors[0].message)
    outcome: Outcome = "unchanged" if entry.id in lock.records else "new"
    record = lock.records.setdefault(entry.id, Record(entry.target))
    record.target, record.impl = entry.target, getattr(entry, "impl", None)
    if code := resolved.code:
        subclasses = {cls.name for cls in uncovered_subclasses(resolved, resolver)}
        is_known = code.fingerprint in record.fingerprints.values()
        if outcome != "new" and not (is_known and subclasses <= record.subclasses):
            outcome = "changed"
        record.fingerprints[resolver.context.release.version] = code.fingerprint
        record.subclasses |= subclasses
        reviewed.remember(code)
    return AcceptedEntry(id=entry.id, outcome=outcome, why=None)


def _prune(manifest: Manifest, lock: Lock) -> list[AcceptedEntry]:
    """Forget deleted entries, and the releases that a range has left."""
    ranges = {entry.id: entry.vllm for entry in manifest.entries}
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
