"""target-changed: upstream has changed a target since somebody reviewed the entry against it.

The entry still fits, but what it copies or relies on may have gone stale. The finding shows
upstream's diff. The lock file says what was reviewed. For an entry that it cannot know, because
there is no lock file or the entry is an overlay's, `--since` stands in for it.

    -    def free_blocks(self, ordered_blocks):
    +    def free_blocks(self, ordered_blocks, evict_first=False):
"""

from collections.abc import Iterator
from dataclasses import replace

from packaging.version import Version

from hpu_patches.analysis import reviewed
from hpu_patches.analysis.reviewed import Code
from hpu_patches.errors import InputError
from hpu_patches.lock import Record
from hpu_patches.lock.file import nearest
from hpu_patches.rules.context import Context
from hpu_patches.rules.entry_resolution import Resolved, Resolver
from hpu_patches.rules.findings import Finding, Note
from hpu_patches.rules.kinds import Kind
from hpu_patches.sources import open_release


def check_locked(
    resolved: Resolved, resolver: Resolver, record: Record, *, diffs: bool
) -> Iterator[Finding]:
    """Without `diffs`, no other release is opened."""
    code = resolved.code
    if code is None or code.fingerprint in record.fingerprints.values():
        return
    version, old = _reviewed_code(record, resolver.context, fetch=diffs)
    command = resolver.accept_command(resolved.entry)
    finding = _changed(resolved, resolver.context, code, old, version)
    yield replace(finding, advice=f"Check that the entry still holds, then run {command}.")


def check_since(resolved: Resolved, resolver: Resolver, earlier: Resolver) -> Iterator[Finding]:
    code, old = resolved.code, earlier.resolve_entry(resolved.entry).code
    if code and old and old.fingerprint != code.fingerprint:
        yield _changed(resolved, resolver.context, code, old, earlier.context.release)


def _reviewed_code(record: Record, context: Context, *, fetch: bool) -> tuple[Version, Code | None]:
    """The nearest release on which an entry was reviewed, and the code, if it can still be had."""
    version = nearest(record.fingerprints, context.release.version)
    assert version is not None
    wanted = record.fingerprints[version]
    if (code := reviewed.recall(wanted)) or not fetch:
        return version, code
    try:
        since = context.since
        release = since if since and since.known_version == version else open_release(str(version))
        code = reviewed.code_of(Resolver(context.on(release)).find(record.target))
    except (InputError, ValueError):
        return version, None
    return version, code if code and code.fingerprint == wanted else None


def _changed(
    resolved: Resolved, context: Context, code: Code, old: Code | None, since: object
) -> Finding:
    message = f"{resolved.entry.target} has changed between vLLM {since} and {context.release}."
    if str(since) == str(context.release):
        message = f"{resolved.entry.target} differs from the vLLM {since} that was reviewed."
    if old is None:
        message += " The reviewed code is not at hand for a diff."
        notes = (Note("upstream", f"{code.file}:{code.line}"),)
        return resolved.finding("warning", Kind.TARGET_CHANGED, message, notes=notes)
    diff = reviewed.diff(old, since, code, context.release)
    return resolved.finding("warning", Kind.TARGET_CHANGED, message, diff=diff)
