"""Code that `register()` imports must not ask for the platform, which vLLM is still choosing."""

from collections.abc import Iterator

from hpu_patches.manifest.model import Located
from hpu_patches.rules.entries.imports import ImportGraph, Step
from hpu_patches.rules.entry_resolution import Resolver
from hpu_patches.rules.findings import Finding, Note

_ADVICE = "Move the first import into the function that needs it"


def check_reentry(resolver: Resolver) -> Iterator[Finding]:
    graph = ImportGraph(resolver.index)
    loaded: set[str] = set()
    chains: dict[str, list[Step] | None] = {}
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
                "platform-reentry",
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


def _summary(start: str, chain: list[Step]) -> str:
    modules = dict.fromkeys([start, *(step.module.name for step in chain)])
    return " -> ".join([*modules, "vllm.platforms.current_platform"])


def _note(step: Step) -> Note:
    label = "upstream" if step.module.package.name == "vllm" else "ours"
    return Note(label, f"{step.module.file}:{step.line}", step.module.lines[step.line - 1].strip())
