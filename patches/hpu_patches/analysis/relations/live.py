"""Which of the plugin's code a manifest leads to on one release."""

from collections.abc import Iterable, Iterator

from hpu_patches.analysis import Module, Symbol, graph
from hpu_patches.analysis.frames import Site
from hpu_patches.analysis.graph import imported_names
from hpu_patches.analysis.scanner import frame_of, module_frame
from hpu_patches.analysis.syntax import string
from hpu_patches.analysis.tracing import guards
from hpu_patches.analysis.tracing.base import Tracing
from hpu_patches.analysis.tracing.definitions import references


def live_code(tracer: Tracing, given: Iterable[Module]) -> dict[str, list[str]]:
    """The `given` modules and those that the entries lead to, each with its dead definitions.

    A function that an entry replaces is dead. So is an implementation that only entries of other
    releases name, and a helper that only dead code uses.
    """
    search = _Search(tracer)
    live: dict[str, list[str]] = {}

    def imported_by(module: Module) -> Iterable[Module]:
        live[module.name] = dead = search.dead_definitions(module)
        return search.reached_from(module, dead) if search.roots else ()

    graph.reachable(
        [*given, *(m for root in search.roots for m in search.modules(root))], imported_by
    )
    return live


class _Search:
    def __init__(self, tracer: Tracing) -> None:
        self._tracer = tracer
        manifest, entries = tracer.setting.manifest, tracer.setting.entries
        plugin = manifest and manifest.plugin
        named = [plugin.platform, plugin.activate] if plugin else []
        named += [getattr(e, key, None) for e in entries for key in ("impl", "to", "value")]
        self.roots = [name for name in named if isinstance(name, str)]
        self._named = self._resolved(self.roots)
        everywhere = manifest.entries if manifest else ()
        self._idle = self._resolved(getattr(e, "impl", None) for e in everywhere) - self._named
        self._replaced = self._resolved(
            entry.target
            for entry in entries
            if entry.kind in ("replace", "noop") and entry.section == "patches"
        )

    def modules(self, name: str) -> Iterator[Module]:
        return graph.own_modules(self._tracer.index, name)

    def reached_from(self, module: Module, dead: list[str]) -> Iterator[Module]:
        try:
            sites = module_frame(module).sites
        except RecursionError:  # The rule `not-checked` reports it.
            return
        for site in sites:
            names = imported_names(site) or filter(None, [string(site.node)])
            reached = [found for name in names for found in self.modules(name)]
            is_dead = reached and any(frame.qualname in dead for frame in site.frame.chain)
            if reached and not is_dead and guards.exposure(self._tracer, site.guards):
                yield from reached

    def dead_definitions(self, module: Module) -> list[str]:
        seeds = (symbol for symbol in self._idle | self._replaced if symbol.module is module)
        dead = sorted(seeds, key=lambda symbol: symbol.target)
        for symbol in dead:
            dead += [helper for helper in self._helpers(symbol) if helper not in dead]
        is_settled = False
        while not is_settled:
            used = [s for s in dead if s not in self._replaced and self._is_used(s, dead)]
            dead, is_settled = [symbol for symbol in dead if symbol not in used], not used
        return sorted(symbol.qualname for symbol in dead)

    def _resolved(self, targets: Iterable[str | None]) -> set[Symbol]:
        own = (target for target in targets if target and any(self.modules(target)))
        return {s for s in map(self._tracer.index.resolve, own) if s and s.binding}

    def _helpers(self, user: Symbol) -> Iterator[Symbol]:
        frame = frame_of(user)
        names = (getattr(site.node, "id", None) for site in frame.sites) if frame else ()
        for name in dict.fromkeys(filter(None, names)):
            found = self._tracer.index.name_in(frame.module, name) if frame else None
            if found and found.module is user.module and found.kind in ("class", "function"):
                yield found

    def _is_used(self, symbol: Symbol, dead: list[Symbol]) -> bool:
        if any(symbol in (named, named.owner) for named in self._named):
            return True
        frames = set(map(frame_of, [*dead, *self._idle, *self._replaced]))

        def is_alive(site: Site) -> bool:
            in_header = site.frame.module is symbol.module and any(
                frame and site in frame.sites for frame in frames
            )
            return frames.isdisjoint(site.frame.chain) and not in_header

        return any(map(is_alive, references(self._tracer, symbol)))
