"""impl-missing: an `impl`, `plugin.platform` or `plugin.activate` names code that does not exist.

The loader would stop start-up, even for an `optional` entry.

    impl: my_plugin.ops:rms_nrom      # my_plugin.ops has no `rms_nrom`. Did you mean `rms_norm`?
"""

import sys
from collections.abc import Iterator

from hpu_patches.errors import did_you_mean
from hpu_patches.rules.entry_resolution import Resolved, Resolver
from hpu_patches.rules.findings import Finding
from hpu_patches.rules.kinds import Kind

# Libraries that every vLLM installation has. Their source is not read.
_ALWAYS_THERE = {"hpu_patches", "numpy", "torch", "transformers", *sys.stdlib_module_names}


def check(resolved: Resolved, resolver: Resolver) -> Iterator[Finding]:
    name = resolved.entry.names
    if name and resolved.entry.kind != "alias" and (why := _why_no_code(name, resolver)):
        message = f"The implementation {name} does not exist: {why}"
        yield resolved.finding("error", Kind.IMPL_MISSING, message, symbol=name)


def check_plugin_section(resolver: Resolver) -> Iterator[Finding]:
    if (plugin := resolver.context.manifest.plugin) is None:
        return
    for key, name in (("platform", plugin.platform), ("activate", plugin.activate)):
        if name and (why := _why_no_code(name, resolver)):
            message = f"`plugin.{key}` names {name}, which does not exist: {why}"
            line = plugin.line_of(key)
            yield Finding("error", Kind.IMPL_MISSING, message, plugin.file, line, symbol=name)


def _why_no_code(name: str, resolver: Resolver) -> str | None:
    package = name.partition(":")[0].partition(".")[0]
    if package not in resolver.index.packages and package not in _ALWAYS_THERE:
        hint = did_you_mean(package, resolver.index.packages)
        return f"the package {package} is neither beside the manifest nor installed.{hint}"
    return None if resolver.find(name) else resolver.why_missing(name)
