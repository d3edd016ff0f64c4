"""Run the rules about a manifest's entries, in an order that gives one finding for one cause."""

from collections.abc import Iterator

from hpu_patches.lock import Lock, read_lock
from hpu_patches.rules import (
    already_upstream,
    ambiguous_value,
    armed_too_late,
    conflict,
    edit_failed,
    impl_missing,
    new_lines,
    not_reviewed,
    orphan,
    platform_reentry,
    requirement_unmet,
    signature_changed,
    target_changed,
    target_consumed,
    target_exists,
    target_missing,
    target_running,
    uncovered_subclass,
    undeclared_patch,
    unpatchable,
)
from hpu_patches.rules.context import Context
from hpu_patches.rules.entry_resolution import Resolved, Resolver
from hpu_patches.rules.findings import Finding

# What a later stage would find follows from what an earlier one has found.
_STAGES = (
    (target_exists.check, target_missing.check, impl_missing.check),
    (unpatchable.check,),
    (signature_changed.check, edit_failed.check, already_upstream.check),
)


def check_entries(context: Context) -> Iterator[Finding]:
    """Every finding about the manifest, its overlays and its lock file, on `context.release`.

    They stand on their own, so do not subtract those of `context.baseline`. A missing target is
    reported with kind `target-missing` and the entry's target as `symbol`. Raises InputError if
    the lock file is corrupt.
    """
    lock = read_lock(context.manifest.path)
    resolver = Resolver(context)
    yield from check_release(resolver, lock)
    yield from ambiguous_value.check(context)
    yield from orphan.check(context, lock)
    yield from undeclared_patch.check(context)


def check_release(
    resolver: Resolver, lock: Lock | None, *, diffs: bool = True
) -> Iterator[Finding]:
    """The checks whose outcome depends on the release. Without `diffs`, no other one is opened."""
    yield from impl_missing.check_plugin_section(resolver)
    yield from conflict.check(resolver)
    yield from requirement_unmet.check(resolver.context)
    yield from armed_too_late.check(resolver)
    yield from platform_reentry.check_register_phase(resolver)
    yield from new_lines.check(resolver.context)
    manifest = resolver.context.manifest
    overlay_locks = {overlay: read_lock(overlay) for overlay in manifest.overlays}
    for resolved in resolver.entries:
        # Code that no longer fits has of course changed too.
        if findings := misfits(resolved, resolver):
            yield from findings
            continue
        yield from target_consumed.check(resolved, resolver)
        yield from target_running.check(resolved, resolver)
        if own_lock := overlay_locks.get(resolved.entry.file):
            yield from not_reviewed.check(resolved, resolver, own_lock)
            yield from target_changed.check_overlay(resolved, resolver, own_lock, diffs=diffs)
        elif lock is None or manifest.is_overlaid(resolved.entry):
            yield from _drift_since(resolved, resolver)
        else:
            yield from _drift_from_lock(resolved, resolver, lock, diffs=diffs)


def misfits(resolved: Resolved, resolver: Resolver) -> list[Finding]:
    """Why the loader would refuse an entry on the release."""
    for stage in _STAGES:
        if findings := [finding for check in stage for finding in check(resolved, resolver)]:
            return findings
    return []


def _drift_from_lock(
    resolved: Resolved, resolver: Resolver, lock: Lock, *, diffs: bool
) -> Iterator[Finding]:
    yield from not_reviewed.check(resolved, resolver, lock)
    record = lock.records.get(resolved.entry.id)
    if record is None or not record.fingerprints:
        return
    yield from target_changed.check_locked(resolved, resolver, record, diffs=diffs)
    advice = f"Give it an entry of its own, or else run {resolver.accept_command(resolved.entry)}."
    yield from uncovered_subclass.check(resolved, resolver, record.subclasses, advice)


def _drift_since(resolved: Resolved, resolver: Resolver) -> Iterator[Finding]:
    earlier = resolver.baseline
    # An entry that begins after the baseline was written with the change in sight.
    if earlier is None or not earlier.context.applies(resolved.entry):
        return
    before = earlier.resolve_entry(resolved.entry)
    if resolved.code is None or before.code is None:
        return
    yield from target_changed.check_since(resolved, resolver, earlier)
    known = [cls.name for cls in uncovered_subclass.uncovered_subclasses(before, earlier)]
    yield from uncovered_subclass.check(resolved, resolver, known)
