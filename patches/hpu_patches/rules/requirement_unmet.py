"""requirement-unmet: an entry applies, and an entry that it `requires` does not.

The loader stops start-up, since half of a fix can be worse than none. Give both entries the same
range and conditions, or disable both.

    id: use-the-helper
    requires: [add-the-helper]      # Its range ends before this release.
"""

from collections.abc import Iterator

from hpu_patches.manifest import Decision, Entry
from hpu_patches.manifest.selection import decide_when, unmet_requirements
from hpu_patches.rules.context import Context
from hpu_patches.rules.findings import Finding
from hpu_patches.rules.kinds import Kind


def check(context: Context) -> Iterator[Finding]:
    entries = context.manifest.entries
    if not any(entry.requires for entry in entries):
        return
    whatever_is_set = [_decision(entry, context) for entry in entries]
    as_set_here = [decide_when(d.entry) if d.applies else d for d in whatever_is_set]
    unmet = [*unmet_requirements(whatever_is_set), *unmet_requirements(as_set_here)]
    for entry, why in dict.fromkeys(unmet):
        line = entry.line_of("requires")
        message = f"`{entry.id}` {why}"
        yield Finding("error", Kind.REQUIREMENT_UNMET, message, entry.file, line, entry.id)


def _decision(entry: Entry, context: Context) -> Decision:
    why = context.why_skipped(entry)
    return Decision(entry, why is None, why or "")
