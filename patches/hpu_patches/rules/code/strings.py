"""Names that no import shows: dotted paths in strings, and operators in `torch.ops.vllm`."""

import ast
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from hpu_patches.analysis.syntax import last_name, string
from hpu_patches.analysis.tracing.frames import Site
from hpu_patches.analysis.tracing.results import resolve_dotted
from hpu_patches.analysis.tracing.tracer import Tracer
from hpu_patches.analysis.tracing.values import foreign_path
from hpu_patches.rules.code.analysis import Analysis
from hpu_patches.rules.code.attributes import missing_member
from hpu_patches.rules.code.imports import missing_name
from hpu_patches.rules.evidence import Gone
from hpu_patches.rules.findings import Finding

_DOTTED = re.compile(r"vllm(\.[A-Za-z_]\w*)+(:[A-Za-z_][\w.]*)?")
_IMPORTERS = {"__import__", "import_module", "patch", "resolve_obj_by_qualname", "setattr"}
_NOT_IMPORTERS = {"entry_points", "find_spec", "getLogger", "init_logger", "startswith"}


def missing_dotted_names(analysis: Analysis) -> Iterator[Finding]:
    for site in analysis.sites(ast.Constant):
        text = string(site.node) or ""
        if not _DOTTED.fullmatch(text) or last_name(site.parent) in _NOT_IMPORTERS:
            continue
        gone = analysis.new_fault(site, partial(_missing_part, text), "ImportError")
        if not gone:
            continue
        is_class = ":" in text or text.rpartition(".")[2].lstrip("_")[:1].isupper()
        is_loaded = last_name(site.parent) in _IMPORTERS or is_class
        existed = analysis.before and not _missing_part(text, analysis.before)
        if existed or is_loaded:
            finding = _describe(analysis, text, gone)
            # A string that is only compared with, or looked up, just stops matching.
            is_key = isinstance(site.parent, (ast.Compare, ast.Subscript))
            is_mild = is_key and not _reads_sys_modules(site)
            finding = replace(finding, severity="warning" if is_mild else "error")
            yield analysis.at(site, finding, "ImportError")


def missing_ops(analysis: Analysis) -> Iterator[Finding]:
    for site, name in _op_uses(analysis):
        if not analysis.new_fault(site, partial(_is_unregistered, name), "AttributeError"):
            continue
        old = next(iter(_registrars(analysis.before, name)), None) if analysis.before else None
        target = f"{old}:{name}" if old else f"torch.ops.vllm:{name}"
        finding = Finding(
            "warning" if isinstance(site.node, ast.Constant) else "error",
            "op-missing",
            f"{analysis.release} registers no operator torch.ops.vllm.{name}.",
            symbol=target,
            evidence=(Gone(target, use="op"),),
        )
        yield analysis.at(site, finding, "AttributeError")


def _missing_part(text: str, tracer: Tracer) -> str | None:
    target, symbol = resolve_dotted(tracer.index, text)
    return None if symbol else target


def _describe(analysis: Analysis, text: str, gone: str) -> Finding:
    module, _, name = gone.partition(":")
    if "." in name:
        owner, _, member = gone.rpartition(".")
        cls = analysis.now.index.resolve(owner)
        assert cls is not None
        return missing_member(analysis, cls, member, gone, "string")
    # Without a colon, only the earlier release can tell where the module's name ends.
    spelled = resolve_dotted(analysis.before.index, text)[0] if analysis.before else text
    module, _, name = spelled.partition(":")
    if analysis.now.index.module(module) is None and (name or analysis.before):
        return missing_name(analysis, module, (name.partition(".")[0],) if name else (), "string")
    return missing_name(analysis, gone, use="string")


def _reads_sys_modules(site: Site) -> bool:
    parent = site.parent
    is_read = isinstance(parent, ast.Subscript) and isinstance(parent.ctx, ast.Load)
    return is_read and last_name(parent) == "modules"


def _op_uses(analysis: Analysis) -> Iterator[tuple[Site, str]]:
    for site in analysis.sites(ast.Attribute):
        node = site.node
        assert isinstance(node, ast.Attribute)
        is_op = foreign_path(analysis.now.value(node.value, site.frame)) == "torch.ops.vllm"
        if is_op and not any(node.attr in frame.probed for frame in site.frame.chain):
            yield site, node.attr
    for site in analysis.sites(ast.Constant):
        if found := re.fullmatch(r"vllm::(\w+)", string(site.node) or ""):
            yield site, found[1]


def _is_unregistered(name: str, tracer: Tracer) -> bool:
    return not name.startswith("__") and not _registrars(tracer, name)


def _registrars(tracer: Tracer, name: str) -> list[str]:
    """The modules, vLLM's or the plugin's, that register an operator of this name."""
    quoted = rf"""["'](vllm::)?{name}["'(]"""
    registers = re.compile(rf"(op_name *= *|custom_op\(\s*|\.define\(\s*)f?{quoted}")
    return [
        module.name
        for package in tracer.index.packages.values()
        for module in package.matching(name, quoted)
        if registers.search(module.text)
    ]
