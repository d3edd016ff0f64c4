"""Find where vLLM uses a name: by text first, so that only the functions around it are parsed."""

import ast
from collections.abc import Iterator

from hpu_patches.analysis import Arguments, Module, Symbol
from hpu_patches.analysis.syntax import keyword, last_name, string
from hpu_patches.analysis.tracing.frames import Site
from hpu_patches.analysis.tracing.tracer import Tracer
from hpu_patches.rules.findings import Note

# A name that is in more files than this is too common for its uses to say anything.
_MAX_MODULES = 40


def upstream_sites(
    tracer: Tracer, text: str, pattern: str, near: Symbol | None = None, span: int = 1
) -> Iterator[Site]:
    """The calls and attributes in vLLM that span a match of `pattern`, which contains `text`."""
    found = tracer.vllm.matching(text, pattern, span)
    modules = list(found)
    if len(modules) > _MAX_MODULES:
        home = near.module.name.rpartition(".")[0] if near and near.module else "vllm.v1"
        modules = [m for m in modules if m.name.startswith(home)][:_MAX_MODULES]
    for module in modules:
        lines = set(found[module])
        for function in _functions_at(tracer, module, lines):
            frame = tracer.scans.function(function)
            for site in frame.sites if frame else ():
                node = site.node
                if isinstance(node, (ast.Call, ast.Attribute)) and any(
                    node.lineno <= line <= (node.end_lineno or 0) for line in lines
                ):
                    yield site


def rpc_calls(tracer: Tracer, name: str = "") -> Iterator[tuple[str, Site, Arguments]]:
    """The methods that vLLM calls on its workers by name, with the arguments that it sends."""
    pattern = rf"""collective_rpc\w*\((\s*#.*)?\s*(method=)?["']{name}"""
    for site in upstream_sites(tracer, "collective_rpc", pattern, span=3):
        call = site.node
        if not isinstance(call, ast.Call) or "collective_rpc" not in last_name(call):
            continue
        method = string(call.args[0] if call.args else keyword(call, "method"))
        if method and name in ("", method):
            yield method, site, _rpc_arguments(call)


def note_at(label: str, site: Site) -> Note:
    module = site.frame.module
    return Note(label, f"{module.file}:{site.line}", module.lines[site.line - 1].strip())


def _rpc_arguments(call: ast.Call) -> Arguments:
    sent, named = keyword(call, "args"), keyword(call, "kwargs")
    items = getattr(sent, "elts", [])
    keys = [string(key) for key in getattr(named, "keys", [])]
    keys += [item.arg for item in getattr(named, "keywords", [])]
    more = len(call.args) > 2 or (sent is not None and not isinstance(sent, ast.Tuple))
    return Arguments(
        positional=sum(not isinstance(item, ast.Starred) for item in items),
        keywords=tuple(filter(None, keys)),
        more_positional=more or any(isinstance(item, ast.Starred) for item in items),
        more_keywords=None in keys or (named is not None and not keys),
    )


def _functions_at(tracer: Tracer, module: Module, lines: set[int]) -> Iterator[Symbol]:
    def inside(owner: Symbol) -> Iterator[Symbol]:
        for name, bindings in owner.scope.items():
            for binding in bindings:
                if binding.kind in ("class", "function") and any(
                    binding.start <= line <= binding.end for line in lines
                ):
                    cls = owner if owner.kind == "class" else None
                    target = owner.child_target(name)
                    symbol = Symbol(binding.kind, target, module, binding, (binding,), cls)  # type: ignore[arg-type]
                    yield from inside(symbol) if binding.kind == "class" else [symbol]

    return inside(Symbol("module", module.name, module))
