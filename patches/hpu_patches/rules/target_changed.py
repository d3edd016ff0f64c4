"""target-changed: upstream has changed a target since somebody reviewed the entry against it.

The entry still fits, but what it copies or relies on may have gone stale. The finding shows
upstream's diff. The lock file says what was reviewed, and without one `--since` stands in for it.
It is a warning, but an error in a locked overlay, with which the loader would not start. A `wrap`
calls the original, and so gets the change. Where many have changed, they share one finding.

    -    def free_blocks(self, ordered_blocks):
    +    def free_blocks(self, ordered_blocks, evict_first=False):
"""

import ast
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from packaging.version import Version

from hpu_patches.analysis import reviewed
from hpu_patches.analysis.relations.behaviour import changed_methods
from hpu_patches.analysis.reviewed import Code
from hpu_patches.analysis.syntax import PARSE_ERRORS, parse
from hpu_patches.definitions.statements import first_line
from hpu_patches.errors import InputError
from hpu_patches.lock import Lock, Record
from hpu_patches.lock.drift import has_drifted, locked_definition
from hpu_patches.lock.file import nearest
from hpu_patches.lock.fingerprint import fingerprint
from hpu_patches.manifest import Entry
from hpu_patches.rules.context import Context
from hpu_patches.rules.entry_resolution import Resolved, Resolver
from hpu_patches.rules.findings import Finding, Note
from hpu_patches.rules.kinds import Kind
from hpu_patches.rules.subject import listed
from hpu_patches.sources import open_release

# Fewer findings than this are quicker to read one by one.
_MANY = 5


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


def check_overlay(
    resolved: Resolved, resolver: Resolver, lock: Lock, *, diffs: bool
) -> Iterator[Finding]:
    """An error, since the loader does not start with a locked overlay that has drifted."""
    entry, context = resolved.entry, resolver.context
    record = lock.records.get(entry.id)
    if record is None or not has_drifted(entry, record, context.tree):
        return
    code = code_for_overlay(entry, context)
    assert code is not None
    version, old = _reviewed_code(record, context, fetch=diffs)
    advice = (
        "The loader will not start with it. Check that the entry still holds, then run "
        f"{resolver.accept_command(entry)}."
    )
    yield replace(_changed(resolved, context, code, old, version), severity="error", advice=advice)


def code_for_overlay(entry: Entry, context: Context) -> Code | None:
    """The target's code as the loader finds it, which may be in any installed package."""
    definition = locked_definition(entry, context.tree)
    if definition is None:
        return None
    file, statements = definition.file, definition.statements
    lines = file.text.split("\n")
    text = "\n".join(line for s in statements for line in lines[first_line(s) - 1 : s.end_lineno])
    return Code(fingerprint(statements), file.shown, first_line(statements[0]), text)


def check_since(resolved: Resolved, resolver: Resolver, earlier: Resolver) -> Iterator[Finding]:
    code, old = resolved.code, earlier.resolve_entry(resolved.entry).code
    if code and old and old.fingerprint != code.fingerprint:
        yield _changed(resolved, resolver.context, code, old, earlier.context.release)


def _reviewed_code(record: Record, context: Context, *, fetch: bool) -> tuple[Version, Code | None]:
    """The nearest release on which an entry was reviewed, and the code, if it can still be had."""
    version = nearest(
        record.fingerprints, context.release.tested_version or max(record.fingerprints)
    )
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
    if methods := _changed_methods(old, code):
        message += f" The methods that differ are {listed(methods)}."
    diff = reviewed.diff(old, since, code, context.release)
    return resolved.finding("warning", Kind.TARGET_CHANGED, message, diff=diff)


def _changed_methods(old: Code, new: Code) -> list[str]:
    with suppress(*PARSE_ERRORS):
        was, now = (parse(textwrap.dedent(code.text)).body[0] for code in (old, new))
        if isinstance(was, ast.ClassDef) and isinstance(now, ast.ClassDef):
            return changed_methods(was, now)
    return []


def with_wrappers_joined(context: Context, findings: list[Finding]) -> list[Finding]:
    """Make one finding of those about `wrap` entries, so that they do not bury the others."""
    wrappers = {entry.id for entry in context.entries if entry.kind == "wrap"}
    mild = [f for f in findings if f.kind == Kind.TARGET_CHANGED and f.severity == "warning"]
    joined = [f for f in mild if f.entry in wrappers and not f.introduced]
    if len(joined) < _MANY:
        return findings
    return [*(finding for finding in findings if finding not in joined), _together(joined)]


def _together(joined: list[Finding]) -> Finding:
    return replace(
        joined[0],
        message=f"The targets of {len(joined)} `wrap` entries have changed. Each entry still fits, "
        "and calls the changed code.",
        entry=None,
        symbol=None,
        notes=tuple(Note(f.entry or "", f.symbol or "") for f in joined),
        diff="\n".join(finding.diff for finding in joined if finding.diff),
        also=tuple((f.file, f.line) for f in joined[1:] if f.file and f.line),
        advice="Check that each entry still holds, then give their ids to `hpu-patches accept`.",
    )
