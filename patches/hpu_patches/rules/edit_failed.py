"""edit-failed: an `edit` cannot be made on the release.

Its `old` is missing or occurs more than once, the result does not compile, or a decorator has kept
what the edit changes. The loader stops start-up with the same words. The finding shows the nearest
lines, so quote those, or end the entry's range.

    old: if num_tokens > limit:     # Upstream has made it `if num_new_tokens > limit:`.
"""

from collections.abc import Iterator

from hpu_patches.rules.entry_resolution import Resolved, Resolver
from hpu_patches.rules.findings import Finding, Note
from hpu_patches.rules.kinds import Kind


def check(resolved: Resolved, resolver: Resolver) -> Iterator[Finding]:
    entry, context = resolved.entry, resolver.context
    if (failure := context.rewriting.failures.get(entry.id)) is None:
        return
    file = failure.file.shown
    yield resolved.finding(
        "error",
        Kind.EDIT_FAILED,
        f"{entry.target_ref.qualname} cannot be edited on vLLM {context.release}: {failure.cause}",
        notes=tuple(Note("nearest", f"{file}:{n}", line) for n, line in failure.lines.items()),
        advice=f"Mend the edit, or take {context.release} out of the entry's range.",
    )
