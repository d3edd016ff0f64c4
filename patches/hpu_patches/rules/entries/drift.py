"""Upstream code that has changed since somebody reviewed an entry against it.

The lock file says what was reviewed. For an entry that it cannot know, because there is no lock
file or the entry is an overlay's, `--since` stands in for it.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace

from packaging.version import Version

from hpu_patches.errors import InputError
from hpu_patches.lock import Lock, Record, review
from hpu_patches.lock.file import nearest
from hpu_patches.lock.review import Code
from hpu_patches.rules.context import Context
from hpu_patches.rules.entries.registries import uncovered_subclasses
from hpu_patches.rules.entries.resolution import Resolved, Resolver
from hpu_patches.rules.findings import Finding, Note
from hpu_patches.sources import open_release
from hpu_patches.versions import in_range


def check_drift(
    resolved: Resolved, resolver: Resolver, lock: Lock | None, *, diffs: bool = True
) -> Iterator[Finding]:
    """Without `diffs`, no other release is opened."""
    context, entry, code = resolver.context, resolved.entry, resolved.code
    if code is None:
        return
    if lock is None or context.manifest.is_overlaid(entry):
        yield from _check_since(resolved, resolver, code)
        return
    record = lock.records.get(entry.id)
    accept = f"`hpu-patches accept --vllm {context.release} {entry.id}`"
    if record is None or not record.fingerprints:
        yield resolved.finding(
            "warning",
            "not-reviewed",
            f"{lock.path.name} has no record that the entry was reviewed against {entry.target}.",
            notes=(Note("upstream", f"{code.file}:{code.line}"),),
            advice=f"Read upstream's code, then run {accept}.",
        )
        return
    advice = f"Check that the entry still holds, then run {accept}."
    if code.fingerprint not in record.fingerprints.values():
        reviewed, old = reviewed_code(record, context, fetch=diffs)
        yield replace(_changed(resolved, context, code, old, reviewed), advice=advice)
    for finding in _gained(resolved, resolver, record.subclasses):
        yield replace(finding, advice=f"Give it an entry of its own, or else run {accept}.")


def reviewed_code(
    record: Record, context: Context, *, fetch: bool = True
) -> tuple[Version, Code | None]:
    """The nearest release on which an entry was reviewed, and the code, if it can still be had."""
    version = nearest(record.fingerprints, context.release.version)
    assert version is not None
    wanted = record.fingerprints[version]
    if (code := review.recall(wanted)) or not fetch:
        return version, code
    try:
        since = context.since
        release = since if since and since.known_version == version else open_release(str(version))
        code = review.code_of(Resolver(context.on(release)).find(record.target))
    except (InputError, ValueError):
        return version, None
    return version, code if code and code.fingerprint == wanted else None


def _check_since(resolved: Resolved, resolver: Resolver, code: Code) -> Iterator[Finding]:
    baseline, entry = resolver.context.baseline, resolved.entry
    # An entry that begins after the baseline was written with this change in sight.
    if baseline is None or not in_range(baseline.release.version, entry.vllm):
        return
    earlier = Resolver(baseline)
    before = earlier.resolve_entry(entry)
    if (old := before.code) is None:
        return
    if old.fingerprint != code.fingerprint:
        yield _changed(resolved, resolver.context, code, old, baseline.release)
    yield from _gained(resolved, resolver, [c.name for c in uncovered_subclasses(before, earlier)])


def _changed(
    resolved: Resolved, context: Context, code: Code, old: Code | None, since: object
) -> Finding:
    message = f"{resolved.entry.target} has changed between vLLM {since} and {context.release}."
    if str(since) == str(context.release):
        message = f"{resolved.entry.target} differs from the vLLM {since} that was reviewed."
    if old is None:
        message += " The reviewed code is not at hand for a diff."
        notes = (Note("upstream", f"{code.file}:{code.line}"),)
        return resolved.finding("warning", "target-changed", message, notes=notes)
    diff = review.diff(old, since, code, context.release)
    return resolved.finding("warning", "target-changed", message, diff=diff)


def _gained(resolved: Resolved, resolver: Resolver, known: Collection[str]) -> Iterator[Finding]:
    for cls in uncovered_subclasses(resolved, resolver):
        if cls.name not in known:
            yield resolved.finding(
                "warning",
                "uncovered-subclass",
                f"vLLM {resolver.context.release} has a new subclass {cls.name} of "
                f"{resolved.entry.target_ref.qualname}. It picks an override by the exact class, "
                "so this one runs upstream's code.",
                symbol=cls.target,
                notes=(Note.at("upstream", cls),),
            )
