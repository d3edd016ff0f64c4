"""undeclared-patch: the manifest's own packages patch vLLM or torch themselves.

The manifest is then not the whole truth: the patch has no range, cannot be disabled, and is not
checked. Make it an entry. What `plugin.activate` imports may change torch, but not vLLM.

    vllm.envs.VLLM_PORT = 1
"""

import ast
from collections.abc import Iterator

from hpu_patches.analysis import Index, Module
from hpu_patches.analysis.mutations import find_mutations
from hpu_patches.analysis.outline import import_bindings
from hpu_patches.analysis.scanner import module_frame
from hpu_patches.analysis.syntax import last_name, string
from hpu_patches.rules.context import Context
from hpu_patches.rules.entry_ownership import (
    impl_names,
    own_manifest,
    packages_of,
    plugin_names,
)
from hpu_patches.rules.findings import Finding, Note
from hpu_patches.rules.kinds import Kind


def check(context: Context) -> Iterator[Finding]:
    if (manifest := own_manifest(context)) is None:
        return
    activate = manifest.plugin and manifest.plugin.activate
    for package in packages_of(plugin_names(manifest) + impl_names(manifest), context):
        found = [m for module in package.modules for m in find_mutations(module, context.index)]
        # Only a plugin's whole manifest can tell which code sets up its device.
        guarded = ("vllm", "torch") if manifest.plugin else ("vllm",)
        found = [m for m in found if m.package in guarded and m.kind != "other-registry"]
        device_code = _reachable(activate, context.index) if activate and found else set()
        for mutation in found:
            if mutation.package == "torch" and mutation.module in device_code:
                continue
            verb = "registers a class with" if mutation.kind == "register" else "changes"
            yield Finding(
                "warning",
                Kind.UNDECLARED_PATCH,
                f"This line {verb} {mutation.target}, outside the manifest.",
                mutation.module.path,
                mutation.line,
                symbol=str(mutation.target),
                notes=(Note("plugin", f"{mutation.module.file}:{mutation.line}", mutation.source),),
                advice="Make it an entry. `hpu-patches scan` drafts one.",
            )


def _reachable(activate: str, index: Index) -> set[Module]:
    """What `plugin.activate` may import. Giving torch its device is that code's very job."""
    names, modules = [activate.partition(":")[0]], set()
    for name in names:
        is_upstream = name.partition(":")[0].partition(".")[0] == "vllm"
        symbol = None if is_upstream else index.resolve(name)
        if symbol is None or symbol.module is None or symbol.module in modules:
            continue
        modules.add(symbol.module)
        names += _imports(symbol.module)
    return modules


def _imports(module: Module) -> Iterator[str]:
    for node in (site.node for site in module_frame(module).sites):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (module.absolute(source) for _, source in import_bindings(node))
        elif isinstance(node, ast.Call) and last_name(node) == "import_module" and node.args:
            # The package may ship that module in a folder of its own, which it puts on the path.
            wanted = f".{string(node.args[0])}"
            yield from (m.name for m in module.package.modules if f".{m.name}".endswith(wanted))
