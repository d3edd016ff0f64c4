"""target-missing: an entry's target, or an alias's `to`, does not exist on the release.

The loader would stop start-up, so this is an error. It is a warning for an `optional` entry, which
the loader skips, and for a near miss of a package's name, which cannot be checked.

    target: vllm.v1.sample.sampler:Sampler.forward
    vllm: "*"               # The module was removed in 0.34.
"""

import difflib
from collections.abc import Iterator

from hpu_patches.rules.entry_resolution import Resolved, Resolver
from hpu_patches.rules.findings import Finding
from hpu_patches.rules.kinds import Kind

# Takes `vlm` for `vllm`, and leaves other plugins such as `vllm_gaudi` alone.
_SLIP_SIMILARITY = 0.85


def check(resolved: Resolved, resolver: Resolver) -> Iterator[Finding]:
    entry = resolved.entry
    if not (resolved.owner if resolved.creates else resolved.target) and ":" in entry.target:
        yield _missing(resolved, entry.target, "The target", resolver)
    else:
        yield from _check_package(resolved, resolver)
    if entry.names and entry.kind == "alias" and resolved.other is None:
        yield _missing(resolved, entry.names, "The alias's destination", resolver)


def _missing(resolved: Resolved, name: str, role: str, resolver: Resolver) -> Finding:
    release = resolver.context.release
    is_required = any(resolved.entry.id in other.requires for other in resolver.context.entries)
    return resolved.finding(
        "warning" if resolved.entry.optional and not is_required else "error",
        Kind.TARGET_MISSING,
        f"{role} {name} does not exist on vLLM {release}: {resolver.why_missing(name)}",
        symbol=name,
        advice=f"Point the entry at the new name, or take {release} out of its range.",
    )


def _check_package(resolved: Resolved, resolver: Resolver) -> Iterator[Finding]:
    """A target in any other package is left to the loader, so a slip here would hide the entry."""
    package = resolved.entry.target_ref.module.partition(".")[0]
    known = resolver.index.packages
    near = difflib.get_close_matches(package.lower(), known, n=1, cutoff=_SLIP_SIMILARITY)
    if near and package not in known and not resolved.creates:
        message = f"The target is in {package}, which cannot be checked. Did you mean `{near[0]}`?"
        yield resolved.finding("warning", Kind.TARGET_MISSING, message)
