"""A platform entry point whose imports ask for the platform that it is there to name."""

import ast
import re
from collections.abc import Iterator
from functools import partial

from hpu_patches.analysis.outline import import_bindings
from hpu_patches.analysis.syntax import string
from hpu_patches.analysis.tracing.frames import Frame, Site
from hpu_patches.analysis.tracing.tracer import Tracer
from hpu_patches.rules.code.analysis import Analysis
from hpu_patches.rules.entries.imports import ImportGraph, Step
from hpu_patches.rules.findings import Finding, Note

_PLATFORM_CLASS = re.compile(r"(\w+\.)+\w*Platform\w*")


def early_platform_detection(analysis: Analysis) -> Iterator[Finding]:
    """A manifest's own `register` phase is checked with its entries. This is for other plugins."""
    for entry_point in _entry_points(analysis) if analysis.context.source else ():
        for site in analysis.sites(ast.Import, ast.ImportFrom):
            if site.frame not in entry_point.chain:
                continue
            if not analysis.new_fault(site, partial(_reenters, site), "ImportError"):
                continue
            chain = _chain(site, analysis.now)
            needed = (
                name for s in chain[:-1] for name in (s.module.name, s.name.partition(":")[0])
            )
            modules = list(dict.fromkeys([*needed, chain[-1].module.name]))
            message = (
                f"In {analysis.release}, this import re-enters platform detection, which is what "
                f"calls `{entry_point.qualname}`: {' -> '.join([*modules, 'current_platform'])}."
            )
            finding = Finding(
                "warning",
                "platform-reentry",
                message,
                symbol=next((name for name in modules if name.startswith("vllm.")), None),
                notes=tuple(map(_note, chain)),
                advice="Move the import into the function that needs it.",
            )
            yield analysis.at(site, finding)


def _entry_points(analysis: Analysis) -> list[Frame]:
    """Top-level functions that return the dotted name of a platform class."""
    found = [
        site.frame
        for site in analysis.sites(ast.Constant)
        if isinstance(site.parent, (ast.Return, ast.IfExp)) and len(site.frame.chain) == 2
        if site.frame.function and _PLATFORM_CLASS.fullmatch(string(site.node) or "")
    ]
    return list(dict.fromkeys(found))


def _reenters(site: Site, tracer: Tracer) -> bool:
    return bool(_chain(site, tracer))


def _chain(site: Site, tracer: Tracer) -> list[Step]:
    node, module = site.node, site.frame.module
    if isinstance(node, ast.Import):
        names = [alias.name for alias in node.names]
    else:
        assert isinstance(node, ast.ImportFrom)
        names = [module.absolute(source) for _, source in import_bindings(node)]
    graph, loaded = ImportGraph(tracer.index), {"vllm", "vllm.platforms", module.name}
    for name in names:
        if chain := graph.chain_to_platform(name, loaded):
            return [Step(module, site.line, name), *chain]
    return []


def _note(step: Step) -> Note:
    label = "upstream" if step.module.package.name == "vllm" else "ours"
    return Note(label, f"{step.module.file}:{step.line}", step.module.lines[step.line - 1].strip())
