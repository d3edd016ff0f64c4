"""armed-too-late: code that can run from the `register` phase on uses what a later entry patches.

vLLM's configs call the platform without loading general plugins first, so a bare `VllmConfig()`
would run the plugin's code as it is written for another release. Move the entry to `register`.

    target: my_plugin.config:choose_block_size      # check_and_update_config calls it.
    phase: load_general_plugins

Only names are followed, not the methods of objects.
"""

from collections.abc import Iterator

from hpu_patches.analysis import Index, Symbol, graph
from hpu_patches.analysis.frames import Site
from hpu_patches.analysis.scanner import frame_of
from hpu_patches.analysis.syntax import dotted
from hpu_patches.manifest import Override
from hpu_patches.rules.entry_resolution import Resolved, Resolver
from hpu_patches.rules.findings import Finding, Note
from hpu_patches.rules.kinds import Kind


def check(resolver: Resolver) -> Iterator[Finding]:
    own = [r for r in resolver.entries if r.entry.section == "patches" and _is_own(r.target)]
    late = {r.target: r for r in own if r.entry.phase != "register"}
    if not late:
        return
    # What an entry has taken the place of never runs, and its implementation does.
    early = {r.target: r for r in own if r.entry.phase == "register"}
    paths = {root: root.name for root in _roots(resolver)}
    pending = list(paths)
    for function in pending:
        for site, used in _uses(resolver.index, function):
            path = f"{paths[function]} -> {used.name}"
            if resolved := late.pop(used, None):
                yield _finding(resolved, path, site)
            for following in _run_for(used, early.get(used), resolver.index):
                if following not in paths:
                    paths[following] = path
                    pending.append(following)


def _roots(resolver: Resolver) -> Iterator[Symbol]:
    """The plugin's functions that vLLM can call before the second phase."""
    plugin, vllm = resolver.context.manifest.plugin, resolver.index.packages["vllm"]
    if plugin and plugin.activate and (activate := resolver.find(plugin.activate)):
        yield activate
    for resolved in resolver.entries:
        entry = resolved.entry
        if not isinstance(entry, Override) or entry.phase != "register" or not resolved.other:
            continue
        holders = vllm.holding(entry.target_ref.path[-1])
        if any(module.name.startswith("vllm.config.") for module in holders):
            yield resolved.other


def _run_for(used: Symbol, early: Resolved | None, index: Index) -> Iterator[Symbol]:
    if early and early.other:
        yield early.other
    if early and early.entry.kind in ("replace", "noop"):
        return
    constructor = index.member(used, "__init__") if used.kind == "class" else None
    yield constructor or used


def _uses(index: Index, function: Symbol) -> Iterator[tuple[Site, Symbol]]:
    """The plugin's definitions that a function's body names."""
    frame = frame_of(function) if function.kind == "function" and _is_own(function) else None
    for site in frame.sites if frame else ():
        is_name = dotted(site.node) and site.frame.functions
        used = graph.named_at(index, site.node, site.frame) if is_name else None
        if used and used.kind != "module" and _is_own(used):
            yield site, used


def _is_own(symbol: Symbol | None) -> bool:
    return symbol is not None and symbol.module is not None and not symbol.is_upstream


def _finding(resolved: Resolved, path: str, site: Site) -> Finding:
    return resolved.finding(
        "warning",
        Kind.ARMED_TOO_LATE,
        f"{resolved.entry.target} can be used before the entry is armed, through {path}.",
        notes=(Note("plugin", f"{site.frame.module.file}:{site.line}", site.text),),
        advice="Use `phase: register`.",
    )
