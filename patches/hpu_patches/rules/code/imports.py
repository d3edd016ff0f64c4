"""Imports of modules and names that vLLM no longer has."""

import ast
from collections.abc import Iterator
from functools import partial

from hpu_patches.analysis.syntax import dotted
from hpu_patches.analysis.tracing.frames import Site
from hpu_patches.analysis.tracing.tracer import Tracer
from hpu_patches.errors import did_you_mean
from hpu_patches.rules.code.analysis import Analysis
from hpu_patches.rules.evidence import Gone, Use
from hpu_patches.rules.findings import Finding


def missing_imports(analysis: Analysis) -> Iterator[Finding]:
    missing: list[tuple[Site, str]] = []
    used: dict[str, dict[str, None]] = {}
    for site in analysis.sites(ast.Import, ast.ImportFrom):
        for alias, target in _imported(site):
            gone = analysis.new_fault(site, partial(_first_missing, target), "ImportError")
            if gone:
                missing.append((site, gone))
                used.setdefault(gone, {}).update(
                    dict.fromkeys(_names_used(site, alias, target, gone))
                )
    for site, gone in missing:
        yield analysis.at(site, missing_name(analysis, gone, tuple(used[gone])), "ImportError")


def missing_name(
    analysis: Analysis, target: str, used: tuple[str, ...] = (), use: Use = "import"
) -> Finding:
    """The finding for a module, or a name in one, that does not exist."""
    old = analysis.before.index.resolve(target) if analysis.before else None
    if old and old.kind == "module" and old.target == target.replace(":", "."):
        target = old.target
    module, _, name = target.partition(":")
    if name:
        message = f"{analysis.release} has no `{name}` in {module}."
        home = analysis.now.index.module(module)
        hint = "" if old or not home else did_you_mean(name, home.scope)
    else:
        needed = f", from which the plugin takes {', '.join(used)}" if 0 < len(used) <= 4 else ""
        message, hint = f"{analysis.release} has no module {module}{needed}.", ""
    return Finding(
        "error",
        "symbol-missing" if name else "module-missing",
        message + hint,
        symbol=target,
        evidence=(Gone(target, used=used, use=use),),
    )


def _imported(site: Site) -> Iterator[tuple[ast.alias, str]]:
    node = site.node
    assert isinstance(node, (ast.Import, ast.ImportFrom))
    for alias in node.names:
        target = alias.name
        if isinstance(node, ast.ImportFrom):
            target = f"{'.' * node.level}{node.module or ''}:{alias.name}".removesuffix(":*")
        if target == "vllm" or target.startswith(("vllm.", "vllm:")):
            yield alias, target


def _first_missing(target: str, tracer: Tracer) -> str | None:
    module, _, name = target.partition(":")
    if tracer.index.resolve(target):
        return None
    return target if name and tracer.index.module(module) else module


def _names_used(site: Site, alias: ast.alias, target: str, gone: str) -> Iterator[str]:
    """What the plugin takes from a missing module, which its successor must provide."""
    if target != gone:
        yield alias.name
        return
    spelled = alias.asname or alias.name
    for other in site.frame.chain[-1].sites:
        if isinstance(other.node, ast.Attribute) and dotted(other.node.value) == spelled:
            yield other.node.attr
