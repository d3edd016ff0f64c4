"""Check the manifest's entries against a release. docs/lock.md lists the findings."""

from collections.abc import Iterator

from hpu_patches.lock import Lock, read_lock
from hpu_patches.rules.context import Context
from hpu_patches.rules.entries.conflicts import check_conflicts
from hpu_patches.rules.entries.drift import check_drift
from hpu_patches.rules.entries.existence import check_plugin_section
from hpu_patches.rules.entries.fit import misfits
from hpu_patches.rules.entries.orphans import check_orphans
from hpu_patches.rules.entries.reentry import check_reentry
from hpu_patches.rules.entries.resolution import Resolver
from hpu_patches.rules.entries.undeclared import check_undeclared
from hpu_patches.rules.findings import Finding

__all__ = ["check_entries"]


def check_entries(context: Context) -> Iterator[Finding]:
    """Every finding about the manifest, its overlays and its lock file, on `context.release`.

    They stand on their own, so do not subtract those of `context.baseline`. A missing target is
    reported with kind `target-missing` and the entry's target as `symbol`. Raises InputError if
    the lock file is corrupt.
    """
    lock = read_lock(context.manifest.path)
    resolver = Resolver(context)
    yield from check_release(resolver, lock)
    yield from check_orphans(context, lock)
    yield from check_undeclared(context)


def check_release(
    resolver: Resolver, lock: Lock | None, *, diffs: bool = True
) -> Iterator[Finding]:
    """The checks whose outcome depends on the release. Without `diffs`, no other one is opened."""
    yield from check_plugin_section(resolver)
    yield from check_conflicts(resolver)
    yield from check_reentry(resolver)
    for resolved in resolver.entries:
        # One cause, one finding: code that no longer fits has of course changed too.
        yield from misfits(resolved, resolver) or check_drift(resolved, resolver, lock, diffs=diffs)
