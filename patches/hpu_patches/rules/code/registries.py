"""New tables that vLLM indexes by platform, and that have no out-of-tree entry."""

import ast
from collections.abc import Iterator

from hpu_patches.analysis import Symbol
from hpu_patches.analysis.syntax import dotted
from hpu_patches.analysis.tracing.frames import Site
from hpu_patches.analysis.tracing.tracer import Tracer
from hpu_patches.rules.code.analysis import Analysis, listed
from hpu_patches.rules.findings import Finding, Note


def new_registries(analysis: Analysis) -> Iterator[Finding]:
    site = _registration(analysis) if analysis.before else None
    if site is None or analysis.before is None:
        return
    known = _tables(analysis.before)
    written = [
        *(entry.target for entry in analysis.context.entries),
        *(m.text for m in analysis.modules),
    ]
    tables = [
        table
        for name, table in _tables(analysis.now).items()
        if name not in known and not any(name in text for text in written)
    ]
    if tables:
        message = (
            f"{analysis.release} looks the platform up in {listed([t.name for t in tables])}, "
            "new and with no PlatformEnum.OOT key. What needs a kernel from there will not load."
        )
        finding = Finding(
            "warning",
            "registry-unfilled",
            message,
            symbol=tables[0].target,
            notes=tuple(Note.at("upstream", table, table.name) for table in tables),
            advice="Register a kernel in each table that the plugin should support.",
        )
        yield analysis.at(site, finding)


def _registration(analysis: Analysis) -> Site | None:
    """Where the plugin shows that it is out of tree: best, where it fills such a table."""
    sites = [
        s
        for s in analysis.sites(ast.Attribute)
        if (dotted(s.node) or "").endswith("PlatformEnum.OOT")
    ]
    filling = [site for site in sites if isinstance(site.parent, (ast.Subscript, ast.Call))]
    has_kernels = any(
        e.kind in ("linear_kernel", "platform_table") for e in analysis.context.entries
    )
    classes = [site for site, _, cls in analysis.subclasses if has_kernels]
    return next(iter(filling or (sites if has_kernels else []) or classes), None)


def _tables(tracer: Tracer) -> dict[str, Symbol]:
    found = {}
    for module in tracer.vllm.matching("PlatformEnum.", r"PlatformEnum\.\w+:"):
        for name in module.scope:
            symbol = (
                tracer.index.name_in(module, name)
                if module.scope[name][0].kind == "variable"
                else None
            )
            keys = getattr(getattr(symbol and symbol.node, "value", None), "keys", ())
            names = [dotted(key) or "" for key in keys]
            if (
                symbol
                and names
                and all(key.startswith("PlatformEnum.") for key in names)
                and "PlatformEnum.OOT" not in names
            ):
                found[name] = symbol
    return found
