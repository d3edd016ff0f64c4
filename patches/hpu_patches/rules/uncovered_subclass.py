"""uncovered-subclass: the target of a `custom_op` has a new subclass.

vLLM picks an override by the exact class, so the subclass runs upstream's code and not the kernel.
Give it an entry of its own, or `accept` the entry to leave it so.

    class TPAwareRMSNorm(RMSNorm): ...      # An override of RMSNorm does not match it.
"""

from collections.abc import Collection, Iterator

from hpu_patches.analysis import Symbol
from hpu_patches.rules.entry_resolution import Resolved, Resolver
from hpu_patches.rules.findings import Finding, Note
from hpu_patches.rules.kinds import Kind


def check(
    resolved: Resolved, resolver: Resolver, known: Collection[str], advice: str = ""
) -> Iterator[Finding]:
    """`known` are the names of the subclasses that have been reviewed."""
    for cls in uncovered_subclasses(resolved, resolver):
        if cls.name not in known:
            yield resolved.finding(
                "warning",
                Kind.UNCOVERED_SUBCLASS,
                f"vLLM {resolver.context.release} has a new subclass {cls.name} of "
                f"{resolved.entry.target_ref.qualname}. It picks an override by the exact class, "
                "so this one runs upstream's code.",
                symbol=cls.target,
                notes=(Note.at("upstream", cls),),
                advice=advice,
            )


def uncovered_subclasses(resolved: Resolved, resolver: Resolver) -> list[Symbol]:
    """vLLM's subclasses of an overridden op that keep their own code."""
    target = resolved.target
    if resolved.entry.kind != "custom_op" or not target or target.kind != "class":
        return []
    covered = {r.target.name for r in resolver.entries if r.target and r.entry.kind == "custom_op"}
    subclasses = resolver.index.subclasses(target)
    return [cls for cls in subclasses if cls.package == "vllm" and cls.name not in covered]
