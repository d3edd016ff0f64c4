"""target-consumed: something keeps what it made of an entry's target, or goes round its default.

A module runs to its end before it is patched. The loader makes plain copies, defaults and schemas
again, but not what took a call or a condition. Nor does a new default reach a class whose caller
passes one of its own. The entry is applied, and the loader gives the same warning.

    PATTERN = re.compile("a" * LIMIT)       # An entry for LIMIT leaves PATTERN as it is.
"""

from collections.abc import Iterator

from hpu_patches.analysis import Module, copies
from hpu_patches.analysis.descriptions import describe
from hpu_patches.contracts import effects
from hpu_patches.contracts.edits import why_ran_on_import
from hpu_patches.definitions.import_time import ImportTime
from hpu_patches.manifest import Patch
from hpu_patches.rules.entry_resolution import Resolved, Resolver
from hpu_patches.rules.findings import Finding, Note
from hpu_patches.rules.kinds import Kind


def check(resolved: Resolved, resolver: Resolver) -> Iterator[Finding]:
    entry, target, index = resolved.entry, resolved.target, resolver.index
    if not isinstance(entry, Patch) or target is None or target.module is None:
        return
    if entry.action == "edit":
        if line := ImportTime(target.module.tree).runs.get(target.qualname):
            why = why_ran_on_import(line, target.module.name)
            message = f"The edit does not reach all of vLLM {resolver.context.release}: {why}"
            yield resolved.finding(
                "warning", Kind.TARGET_CONSUMED, message, notes=(_note(target.module, line),)
            )
        return
    # A `source` that rebinds an imported name leaves the name's own module alone.
    if entry.source and resolved.owner and resolved.owner.module is not target.module:
        return
    member = describe(target, index, resolved.owner)
    if not effects.may_be_captured(entry, member, in_class=target.owner is not None):
        return
    opening = f"The entry does not reach all of vLLM {resolver.context.release}:"
    if stuck := copies.reach(index, target, resolver.claimed, []).stuck:
        why = effects.why_consumed([(module.name, capture) for module, capture in stuck])
        notes = tuple(dict.fromkeys(_note(module, capture.line) for module, capture in stuck))
        yield resolved.finding("warning", Kind.TARGET_CONSUMED, f"{opening} {why}", notes=notes)
    if not member.is_field:
        return
    for module, relay in dict.fromkeys(
        copies.shadows(index, target, entry.value, resolver.claimed)
    ):
        message = f"{opening} {effects.why_shadowed(module.name, relay)}"
        notes = (_note(module, relay.line),)
        yield resolved.finding("warning", Kind.TARGET_CONSUMED, message, notes=notes)


def _note(module: Module, line: int) -> Note:
    return Note("upstream", f"{module.file}:{line}", module.lines[line - 1].strip())
