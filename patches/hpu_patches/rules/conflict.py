"""conflict: two entries decide one thing, on some release or through a re-export on this one.

Only one can have its way, so the loader stops start-up. Narrow a range, or make one a `wrap`.

    target: vllm.distributed.parallel_state:cleanup_dist_env_and_memory
    target: vllm.distributed:cleanup_dist_env_and_memory       # The same function.
"""

from collections.abc import Hashable, Iterator

from hpu_patches.manifest import find_conflicts
from hpu_patches.rules.entry_resolution import Resolved, Resolver
from hpu_patches.rules.findings import Finding
from hpu_patches.rules.kinds import Kind


def check(resolver: Resolver) -> Iterator[Finding]:
    context = resolver.context
    sites = {resolved.entry.id: _site(resolved) for resolved in resolver.entries}
    # The loader refuses ranges that overlap on any release, not only on this one.
    enabled = [
        entry
        for entry in context.manifest.entries
        if entry.id not in context.disabled and (entry.id in sites or not entry.is_conditional)
    ]
    found = find_conflicts(enabled) + find_conflicts(context.entries, lambda e: sites[e.id])
    for conflict in {conflict.second.id: conflict for conflict in found}.values():
        entry, fault = conflict.second, conflict.fault
        message = f"`{entry.id}` {fault.message.removeprefix(f'{entry.id}: ')}"
        yield Finding(
            "error", Kind.CONFLICT, message, entry.file, entry.line, entry.id, entry.target
        )


def _site(resolved: Resolved) -> Hashable:
    """Every name of a function or class is rebound. Any other member is changed where it is."""
    entry, owner, target = resolved.entry, resolved.owner, resolved.target
    if owner is None:
        return entry.target
    is_shared = owner.kind == "module" and not getattr(entry, "source", None)
    if is_shared and target and target.kind in ("class", "function"):
        return target.target
    return owner.child_target(entry.target_ref.path[-1])
