"""target-exists: `add` or `alias` would create a name that the release has.

The loader refuses to cover upstream's own definition. Usually the release has gained what the entry
made up for, and the entry's range should end before it.

    target: vllm.v1.kv_offload.base
    action: alias
    vllm: "*"               # The module is there from 0.21 on.
"""

from collections.abc import Iterator

from hpu_patches.rules.entry_resolution import Resolved, Resolver
from hpu_patches.rules.findings import Finding, Note
from hpu_patches.rules.kinds import Kind


def check(resolved: Resolved, resolver: Resolver) -> Iterator[Finding]:
    entry, release = resolved.entry, resolver.context.release
    exists = resolved.creates and resolved.target and resolved.target.kind != "unknown"
    # A `source` may override an inherited member, and upstream may have the same definition.
    if entry.id in resolver.context.rewriting.covered if entry.is_textual else exists:
        yield resolved.finding(
            "error",
            Kind.TARGET_EXISTS,
            f"{entry.target} exists on vLLM {release}, and `{entry.kind}` is for a missing name.",
            notes=(Note.at("upstream", resolved.target),) if resolved.target else (),
            advice=f"Take {release} out of the entry's range.",
        )
