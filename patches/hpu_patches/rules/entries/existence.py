"""A target and an implementation must exist, and what an entry creates must not."""

import difflib
import sys
from collections.abc import Iterator

from hpu_patches.errors import did_you_mean
from hpu_patches.manifest import Override, Reference
from hpu_patches.rules.entries.resolution import Resolved, Resolver, other_name
from hpu_patches.rules.findings import Finding, Note

# Libraries that every vLLM installation has. Their source is not read.
_ALWAYS_THERE = {"hpu_patches", "numpy", "torch", "transformers", *sys.stdlib_module_names}


def check_existence(resolved: Resolved, resolver: Resolver) -> Iterator[Finding]:
    entry, release = resolved.entry, resolver.context.release
    if resolved.creates and resolved.target and resolved.target.kind != "unknown":
        yield resolved.finding(
            "error",
            "target-exists",
            f"{entry.target} exists on vLLM {release}, and `{entry.kind}` is for a missing name.",
            notes=(Note.at("upstream", resolved.target),),
            advice=f"Take {release} out of the entry's range.",
        )
    elif not (resolved.owner if resolved.creates else resolved.target) and ":" in entry.target:
        yield _missing(resolved, entry.target, "The target", resolver)
    else:
        yield from _check_package(resolved, resolver)
        yield from _check_platform_base(resolved, resolver)
    name = other_name(entry)
    if name and entry.kind == "alias" and resolved.other is None:
        yield _missing(resolved, name, "The alias's destination", resolver)
    elif name and entry.kind != "alias" and (why := _why_no_code(name, resolver)):
        message = f"The implementation {name} does not exist: {why}"
        yield resolved.finding("error", "impl-missing", message, symbol=name)


def check_plugin_section(resolver: Resolver) -> Iterator[Finding]:
    if (plugin := resolver.context.manifest.plugin) is None:
        return
    for key, name in (("platform", plugin.platform), ("activate", plugin.activate)):
        if name and (why := _why_no_code(name, resolver)):
            message = f"`plugin.{key}` names {name}, which does not exist: {why}"
            line = plugin.line_of(key)
            yield Finding("error", "impl-missing", message, plugin.file, line, symbol=name)


def _missing(resolved: Resolved, name: str, role: str, resolver: Resolver) -> Finding:
    context = resolver.context
    message = f"{role} {name} does not exist on vLLM {context.release}: {_why(name, resolver)}"
    advice = f"Point the entry at the new name, or take {context.release} out of its range."
    return resolved.finding(
        "warning" if resolved.entry.optional else "error",
        "target-missing",
        message,
        symbol=name,
        advice=advice,
    )


def _why_no_code(name: str, resolver: Resolver) -> str | None:
    package = name.partition(":")[0].partition(".")[0]
    if package not in resolver.index.packages and package not in _ALWAYS_THERE:
        hint = did_you_mean(package, resolver.index.packages)
        return f"the package {package} is neither beside the manifest nor installed.{hint}"
    return None if resolver.find(name) else _why(name, resolver)


def _why(name: str, resolver: Resolver) -> str:
    """Name the first step that fails."""
    reference = Reference.parse(name)
    owner = resolver.find(reference.module)
    if owner is None:
        return f"there is no module {reference.module}."
    *path, last = reference.path
    for step in path:
        if (found := resolver.index.member(owner, step)) is None:
            last = step
            break
        owner = found
    member = resolver.index.member(owner, last)
    if member and member.kind == "attribute":
        return f"`{last}` is set on each instance, so {owner.name} has none to patch."
    if any(binding.typing_only for binding in owner.scope.get(last, ())):
        return f"{owner.qualname} has `{last}` only for type checkers."
    holders = resolver.index.mro(owner) if owner.kind == "class" else [owner]
    hint = did_you_mean(last, [member for holder in holders for member in holder.scope])
    return f"{owner.qualname} has no `{last}`.{hint}"


def _check_package(resolved: Resolved, resolver: Resolver) -> Iterator[Finding]:
    """A target in any other package is left to the loader, so a slip here would hide the entry."""
    package = resolved.entry.target_ref.module.partition(".")[0]
    known = resolver.index.packages
    near = difflib.get_close_matches(package.lower(), known, n=1, cutoff=0.85)
    if near and package not in known and not resolved.creates:
        message = f"The target is in {package}, which cannot be checked. Did you mean `{near[0]}`?"
        yield resolved.finding("warning", "target-missing", message)


def _check_platform_base(resolved: Resolved, resolver: Resolver) -> Iterator[Finding]:
    plugin, owner = resolver.context.manifest.plugin, resolved.owner
    if not isinstance(resolved.entry, Override) or owner is None or owner.kind == "unknown":
        return
    platform = resolver.find(plugin.platform) if plugin and plugin.platform else None
    if not (plugin and plugin.platform):
        message = "A `platform` entry needs a class to be set on. Name it in `plugin.platform`."
        # An overlay that is checked alone will lie over a manifest that names one.
        if resolver.context.manifest.path:
            yield resolved.finding("error", "unpatchable", message)
    if platform is None or platform.kind != "class":
        return
    lineage = resolver.index.mro(platform)
    if owner not in lineage and all(cls.kind == "class" for cls in lineage):
        message = f"{platform.name} does not inherit from {owner.target}, so it cannot override it."
        yield resolved.finding("error", "unpatchable", message)
