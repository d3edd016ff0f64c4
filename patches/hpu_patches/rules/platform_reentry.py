"""platform-reentry: an import asks for `current_platform` while vLLM is still choosing it.

    from vllm.utils.torch_utils import direct_register_custom_op   # does so from vLLM 0.24 on

    def register():
        return "acme.platform.AcmePlatform"

For what a manifest imports in the `register` phase it is an error. For the module of another
plugin's platform entry point it is a warning. The finding shows the chain of imports.
"""

import ast
import re
from collections.abc import Iterator
from functools import partial

from hpu_patches.analysis.frames import Frame, Site
from hpu_patches.analysis.graph import imported_names
from hpu_patches.analysis.import_order import ImportOrder, Link
from hpu_patches.analysis.syntax import string
from hpu_patches.analysis.tracing.tracer import Tracer
from hpu_patches.manifest.model import Located
from hpu_patches.rules.entry_resolution import Resolver
from hpu_patches.rules.findings import Finding, Note
from hpu_patches.rules.kinds import Kind
from hpu_patches.rules.subject import Subject

_PLATFORM_CLASS = re.compile(r"(\w+\.)+\w*Platform\w*")
_ADVICE = "Move the first import into the function that needs it"


def check(subject: Subject) -> Iterator[Finding]:
    for entry_point in _entry_points(subject) if subject.context.source else ():
        for site in subject.sites(ast.Import, ast.ImportFrom):
            if site.frame not in entry_point.chain:
                continue
            if not subject.new_fault(site, partial(_reenters, site), "ImportError"):
                continue
            chain = _chain(site, subject.now)
            needed = (n for s in chain[:-1] for n in (s.module.name, s.name.partition(":")[0]))
            modules = list(dict.fromkeys([*needed, chain[-1].module.name]))
            finding = Finding(
                "warning",
                Kind.PLATFORM_REENTRY,
                f"In {subject.release}, this import re-enters platform detection, which is what "
                f"calls `{entry_point.qualname}`: {' -> '.join([*modules, 'current_platform'])}.",
                symbol=next((name for name in modules if name.startswith("vllm.")), None),
                notes=tuple(map(_note, chain)),
                advice=f"{_ADVICE}.",
                cause=f"{chain[-1].module.name}:{chain[-1].line}",
            )
            yield from subject.report(site, finding)


def check_register_phase(resolver: Resolver) -> Iterator[Finding]:
    """What a manifest imports in the `register` phase."""
    graph = ImportOrder(resolver.index)
    loaded: set[str] = set()
    chains: dict[str, list[Link] | None] = {}
    for part, name, entry in _imported_early(resolver):
        if not loaded:
            # These are under way before `register()` runs, and may be what set it off.
            for start in ("vllm", "vllm.platforms"):
                graph.chain_to_platform(start, loaded)
        module = name.partition(":")[0]
        if module not in chains:
            chains[module] = graph.chain_to_platform(module, set(loaded))
        if chain := chains[module]:
            yield Finding(
                "error",
                Kind.PLATFORM_REENTRY,
                f"On vLLM {resolver.context.release}, importing {module} in the `register` phase "
                f"re-enters platform detection: {_summary(module, chain)}.",
                part.file,
                part.line,
                entry,
                name,
                notes=tuple(map(_note, chain)),
                advice=f"{_ADVICE}{', or use `phase: load_general_plugins`' * bool(entry)}.",
            )


def _imported_early(resolver: Resolver) -> Iterator[tuple[Located, str, str | None]]:
    """Each name that the `register` phase imports, with where it is written and the entry's id."""
    if plugin := resolver.context.manifest.plugin:
        yield from ((plugin, name, None) for name in (plugin.activate, plugin.platform) if name)
    for entry in resolver.context.entries:
        # An attention backend or a model is registered by its name, and imported much later.
        is_imported = entry.phase == "register" and not entry.is_lazy
        if is_imported and (impl := getattr(entry, "impl", None)):
            yield entry, impl, entry.id


def _summary(start: str, chain: list[Link]) -> str:
    modules = dict.fromkeys([start, *(step.module.name for step in chain)])
    return " -> ".join([*modules, "vllm.platforms.current_platform"])


def _note(step: Link) -> Note:
    label = "upstream" if step.module.package.name == "vllm" else "plugin"
    return Note(label, f"{step.module.file}:{step.line}", step.module.lines[step.line - 1].strip())


def _entry_points(subject: Subject) -> list[Frame]:
    """Top-level functions that return the dotted name of a platform class."""
    found = [
        site.frame
        for site in subject.sites(ast.Constant)
        if isinstance(site.parent, (ast.Return, ast.IfExp)) and len(site.frame.chain) == 2
        if site.frame.function and _PLATFORM_CLASS.fullmatch(string(site.node) or "")
    ]
    return list(dict.fromkeys(found))


def _reenters(site: Site, tracer: Tracer) -> bool:
    return bool(_chain(site, tracer))


def _chain(site: Site, tracer: Tracer) -> list[Link]:
    module = site.frame.module
    graph, loaded = ImportOrder(tracer.index), {"vllm", "vllm.platforms", module.name}
    for name in imported_names(site):
        if chain := graph.chain_to_platform(name, loaded):
            return [Link(module, site.line, name), *chain]
    return []
