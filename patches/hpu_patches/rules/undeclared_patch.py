"""undeclared-patch: the manifest's own packages patch vLLM or torch themselves.

The manifest is then not the whole truth: the patch has no range, cannot be disabled, and is not
checked. Make it an entry. What `plugin.activate` imports may change torch, but not vLLM.

    vllm.envs.VLLM_PORT = 1
"""

import ast
from collections.abc import Collection, Iterator

from hpu_patches.analysis import Index, Module, graph
from hpu_patches.analysis.mutations import Mutation, find_mutations
from hpu_patches.analysis.scanner import module_frame
from hpu_patches.analysis.syntax import last_name, string
from hpu_patches.analysis.tracing.tracer import Tracer
from hpu_patches.analysis.view import Setting
from hpu_patches.manifest import Manifest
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
    packages = packages_of(plugin_names(manifest) + impl_names(manifest), context)
    tracer = Tracer(Setting([context.vllm, *context.packages]))
    found = [m for p in packages for module in p.modules for m in find_mutations(tracer, module)]
    # Only a plugin's whole manifest can tell which code sets up its device.
    guarded = ("vllm", "torch") if manifest.plugin else ("vllm",)
    found = [m for m in found if m.package in guarded and m.kind != "other-registry"]
    device_code = _device_code(manifest, context.index) if found else ()
    for mutation in found:
        if mutation.package != "torch" or mutation.module not in device_code:
            yield _finding(mutation)


def _finding(mutation: Mutation) -> Finding:
    verb = "registers a class with" if mutation.kind == "register" else "changes"
    return Finding(
        "warning",
        Kind.UNDECLARED_PATCH,
        f"This line {verb} {mutation.target}, outside the manifest.",
        mutation.module.path,
        mutation.line,
        symbol=str(mutation.target),
        notes=(Note("plugin", mutation.place, mutation.source),),
        advice="Make it an entry. `hpu-patches scan` drafts one.",
    )


def _device_code(manifest: Manifest, index: Index) -> Collection[Module]:
    """What `plugin.activate` may import. Giving torch its device is that code's very job."""

    def imported_by(module: Module) -> Iterator[Module]:
        symbols = (index.resolve(name) for name in _imports(module) if not name.startswith("vllm"))
        return (symbol.module for symbol in symbols if symbol and symbol.module)

    activate = manifest.plugin and manifest.plugin.activate
    return graph.reachable(list(graph.own_modules(index, activate or ""))[-1:], imported_by)


def _imports(module: Module) -> Iterator[str]:
    for node in (site.node for site in module_frame(module).sites):
        yield from graph.imports_of(node, module)
        if isinstance(node, ast.Call) and last_name(node) == "import_module" and node.args:
            # The package may ship that module in a folder of its own, which it puts on the path.
            wanted = f".{string(node.args[0])}"
            yield from (m.name for m in module.package.modules if f".{m.name}".endswith(wanted))
