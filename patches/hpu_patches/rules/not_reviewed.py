"""not-reviewed: the lock file has no fingerprint for an entry.

Without one, `verify` cannot tell when upstream changes the code that the entry depends on. Read
that code, then record it:

    hpu-patches accept --vllm 0.35.0 rms-norm
"""

from collections.abc import Iterator

from hpu_patches.lock import Lock
from hpu_patches.rules.entry_resolution import Resolved, Resolver
from hpu_patches.rules.findings import Finding, Note
from hpu_patches.rules.kinds import Kind


def check(resolved: Resolved, resolver: Resolver, lock: Lock) -> Iterator[Finding]:
    entry, code = resolved.entry, resolved.code
    record = lock.records.get(entry.id)
    if code and not (record and record.fingerprints):
        yield resolved.finding(
            "warning",
            Kind.NOT_REVIEWED,
            f"{lock.path.name} has no record that the entry was reviewed against {entry.target}.",
            notes=(Note("upstream", f"{code.file}:{code.line}"),),
            advice=f"Read upstream's code, then run {resolver.accept_command(entry)}.",
        )
