"""unpatchable: an entry's action or registry does not suit its target.

The loader would refuse the entry and stop start-up, with the same words: both ask `contracts`.

    target: vllm.v1.request:Request
    action: noop            # A class must stay one. Target its `__init__`.
"""

from collections.abc import Iterator

from hpu_patches.analysis import Symbol
from hpu_patches.analysis.descriptions import describe, is_dataclass, is_struct
from hpu_patches.contracts import actions, registries
from hpu_patches.manifest import Kernel, Override, Patch
from hpu_patches.rules.entry_resolution import Resolved, Resolver
from hpu_patches.rules.findings import Finding, Note
from hpu_patches.rules.kinds import Kind


def check(resolved: Resolved, resolver: Resolver) -> Iterator[Finding]:
    entry, target, release = resolved.entry, resolved.target, resolver.context.release
    if message := _why_no_platform(resolved, resolver):
        yield resolved.finding("error", Kind.UNPATCHABLE, message)
        return
    if isinstance(entry, Patch):
        why = _why_unpatchable(entry, resolved, resolver)
        attempt = f"`{entry.action}` cannot patch {entry.target_ref.qualname}"
    elif isinstance(entry, Kernel) and target and resolved.other:
        why = _why_unregistrable(entry, target, resolved.other, resolver)
        attempt = f"{resolved.other.name} cannot be registered through {target.qualname}"
    else:
        return
    if why:
        notes = (Note.at("upstream", target),) if target else ()
        message = f"{attempt} on vLLM {release}: {why}"
        yield resolved.finding("error", Kind.UNPATCHABLE, message, notes=notes)


def _why_unpatchable(entry: Patch, resolved: Resolved, resolver: Resolver) -> str | None:
    index, owner = resolver.index, resolved.owner
    if entry.action == "add" and owner:
        name = entry.target_ref.path[-1]
        return actions.why_unaddable(
            name, to_dataclass=is_dataclass(owner, index), to_struct=is_struct(owner, index)
        )
    if resolved.creates or resolved.target is None:
        return None
    home = resolved.target.owner
    if (
        entry.action == "edit"
        and home
        and owner
        and home != owner
        and not _is_added(entry, resolver)
    ):
        return actions.why_inherited(home.target)
    impl = describe(resolved.other, index) if resolved.other else None
    return actions.why_unpatchable(entry, describe(resolved.target, index, owner), impl)


def _is_added(entry: Patch, resolver: Resolver) -> bool:
    return any(e.kind == "add" and e.target == entry.target for e in resolver.context.entries)


def _why_unregistrable(
    entry: Kernel, target: Symbol, impl: Symbol, resolver: Resolver
) -> str | None:
    index, name = resolver.index, registries.COMPANIONS.get(entry.registry)
    found = index.name_in(target.module, name) if name and target.module else None
    companion, ours = describe(found, index) if found else None, describe(impl, index)
    return registries.why_unusable(ours) or registries.why_unregistrable(
        entry, describe(target, index), ours, companion
    )


def _why_no_platform(resolved: Resolved, resolver: Resolver) -> str | None:
    manifest, owner = resolver.context.manifest, resolved.owner
    if not isinstance(resolved.entry, Override) or owner is None or owner.kind == "unknown":
        return None
    if not (manifest.plugin and manifest.plugin.platform):
        # An overlay that is checked alone will lie over a manifest that names one.
        message = "A `platform` entry needs a class to be set on. Name it in `plugin.platform`."
        return message if manifest.path else None
    platform = resolver.find(manifest.plugin.platform)
    if platform is None or platform.kind != "class":
        return None
    lineage = resolver.index.mro(platform)
    if owner in lineage or any(cls.kind != "class" for cls in lineage):
        return None
    return f"{platform.name} does not inherit from {owner.target}, so it cannot override it."
