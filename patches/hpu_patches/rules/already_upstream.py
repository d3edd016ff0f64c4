"""already-upstream: the release has the change that an entry makes, so the entry can go.

Such an entry changes nothing. An `edit` counts as made if its `new` stands where its `old` stood.
A short `new` that merely occurs somewhere in the function does not count.

    action: edit
    vllm: ">=0.35"          # Upstream merged the fix in 0.36, so write ">=0.35,<0.36".
"""

from collections.abc import Iterator

from hpu_patches.rules.entry_resolution import Resolved, Resolver
from hpu_patches.rules.findings import Finding
from hpu_patches.rules.kinds import Kind


def check(resolved: Resolved, resolver: Resolver) -> Iterator[Finding]:
    entry, release = resolved.entry, resolver.context.release
    if entry.id in resolver.context.rewriting.needless:
        yield resolved.finding(
            "warning",
            Kind.ALREADY_UPSTREAM,
            f"vLLM {release} has this change to {entry.target} already, so the entry can go.",
            advice=f"Remove the entry, or take {release} out of its range.",
        )
