"""Hold an entry to its contracts, and refuse it with the cause and what would work."""

import dataclasses
import sys
from typing import Any

from hpu_patches.contracts import Holding, Member, Sort, actions, registries, signatures
from hpu_patches.errors import did_you_mean
from hpu_patches.loader import callables
from hpu_patches.loader.change import Change
from hpu_patches.loader.descriptions import describe, describe_registry, describe_site
from hpu_patches.loader.refusals import Refusal
from hpu_patches.loader.sites import Site
from hpu_patches.manifest import Kernel, Patch


def check_patch(change: Change[Patch], site: Site) -> Member:
    """Return the description of a target that the entry suits."""
    entry, target = change.entry, describe_site(site)
    if entry.action == "add":
        is_dataclass = dataclasses.is_dataclass(site.owner)
        is_struct = target.holding is Holding.STRUCT_HOOK
        _refuse(actions.why_unaddable(site.name, to_dataclass=is_dataclass, to_struct=is_struct))
        return target
    impl = describe(change.impl) if entry.impl else None
    if impl and change.impl_at == (site.owner, site.name):
        impl = impl._replace(identity=target.identity)
    _refuse(actions.why_unpatchable(entry, target, impl))
    if entry.action == "adapt":
        _check_keywords(entry, describe(site.underlying) if target.sort is Sort.CLASS else target)
    if impl and (problem := signatures.why_misfit(entry, target, impl, change.adapted)):
        raise Refusal(
            f"the implementation {problem}.\n"
            f"    target          {target.signature}\n"
            f"    implementation  {impl.signature}\n"
            "  It must accept every call that the target accepts"
            + (", after the original itself." if entry.action == "wrap" else ".")
        )
    return target


def check_kernel(change: Change[Kernel], target: Any) -> None:
    entry = change.entry
    impl = Member(Sort.UNKNOWN) if entry.is_lazy else describe(change.impl)
    home = sys.modules.get(getattr(callables.function_in(target), "__module__", ""))
    found = vars(home).get(registries.COMPANIONS.get(entry.registry, "")) if home else None
    companion = describe_registry(found) if found else None
    _refuse(registries.why_unregistrable(entry, describe_registry(target), impl, companion))
    if why := registries.why_unusable(impl):
        change.warnings.append(why)


def _check_keywords(entry: Patch, target: Member) -> None:
    for name in signatures.unknown_parameters(entry, target):
        hint = did_you_mean(name, target.signature.keywords if target.signature else [])
        raise Refusal(f"the target has no parameter `{name}`.{hint}")


def _refuse(why: str | None) -> None:
    if why:
        raise Refusal(why)
