"""Which of the plugin's code runs on a release."""

import ast
import re
from collections.abc import Iterator

from packaging.version import Version

from hpu_patches.analysis import Module, Symbol
from hpu_patches.analysis.outline import import_bindings
from hpu_patches.analysis.syntax import FUNCTIONS, string
from hpu_patches.analysis.tracing.frames import Site
from hpu_patches.analysis.tracing.tracer import Tracer
from hpu_patches.rules.context import Context
from hpu_patches.versions import in_range

_FUTURE = Version("9999")


class LiveCode:
    """With `--source`, every module. With a manifest alone, what its entries lead to.

    Either way, the bodies of functions that an entry replaces do not run, and neither do
    implementations that only entries of other releases name.
    """

    def __init__(self, context: Context, tracer: Tracer) -> None:
        self._context, self._tracer = context, tracer
        self._packages = {package.name: package for package in context.packages}
        self._roots = list(self._manifest_roots())
        self._idle = self._resolved(getattr(e, "impl", None) for e in context.manifest.entries)
        self._idle -= self._resolved(self._roots)
        self._replaced = self._resolved(
            entry.target
            for entry in context.entries
            if entry.kind in ("replace", "noop", "set") and entry.section == "patches"
        )
        #: Whether some entry makes up for this release being older than the code was written for.
        self.bridges_release = not context.source and any(
            not in_range(_FUTURE, entry.vllm) for entry in context.entries
        )
        self.sites: dict[Module, list[Site]] = {}
        self.too_deep: list[Module] = []
        pending = [*self._given_modules(), *(m for r in self._roots for m in self._modules(r))]
        while pending:
            module = pending.pop(0)
            if module not in self.sites:
                self.sites[module] = self._live_sites(module)
                pending += self._reached_from(module) if self._roots else ()

    def _manifest_roots(self) -> Iterator[str]:
        if plugin := self._context.manifest.plugin:
            yield from filter(None, (plugin.platform, plugin.activate))
        for entry in self._context.entries:
            yield from filter(None, (getattr(entry, "impl", None), getattr(entry, "to", None)))
            if isinstance(value := getattr(entry, "value", None), str):
                yield value

    def _given_modules(self) -> Iterator[Module]:
        source = self._context.source
        for package in self._packages.values() if source else ():
            assert source is not None
            root = source.resolve()
            yield from (module for module in package.modules if module.path.is_relative_to(root))

    def _resolved(self, targets: "Iterator[str | None] | list[str]") -> set[Symbol]:
        found = (self._context.index.resolve(target) for target in targets if target)
        return {symbol for symbol in found if symbol and symbol.package in self._packages}

    def _modules(self, name: str) -> Iterator[Module]:
        """The modules that are imported on the way to a dotted name."""
        parts = re.split(r"[.:]", name)
        if package := self._packages.get(parts[0]):
            prefixes = (".".join(parts[: n + 1]) for n in range(len(parts)))
            yield from filter(None, map(package.module, prefixes))

    def _reached_from(self, module: Module) -> Iterator[Module]:
        for site in self.sites[module]:
            node, names = site.node, []
            if isinstance(node, ast.Import):
                names = [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                names = [module.absolute(source) for _, source in import_bindings(node)]
            elif text := string(node):
                names = [text]
            reached = [found for name in names for found in self._modules(name)]
            if reached and self._tracer.guards.exposure(site) != "guarded":
                yield from reached

    def _live_sites(self, module: Module) -> list[Site]:
        try:
            sites = self._tracer.scans.module(module).sites
        except RecursionError:
            self.too_deep.append(module)
            return []
        dead: set[ast.AST] = set()
        for symbol in self._dead_definitions(module):
            assert symbol.binding is not None
            if frame := self._tracer.scans.definition(module, symbol.binding.line):
                dead.update(site.node for site in frame.sites)
                dead.update([frame.node] if frame.node else [])
        return [site for site in sites if site.node not in dead] if dead else sites

    def _dead_definitions(self, module: Module) -> set[Symbol]:
        dead = {s for s in self._idle | self._replaced if s.module is module and s.binding}
        if not dead:
            return dead
        # A helper dies with its last user. One that any other module names is taken as used.
        used = {root.rpartition(":")[2].partition(".")[0] for root in self._roots}
        uses = {
            node.name: _names_in(node, skip={s.binding.line for s in dead if s.binding and s.owner})
            for node in module.tree.body
            if isinstance(node, (*FUNCTIONS, ast.ClassDef))
        }
        replaced = {symbol.qualname for symbol in self._replaced if symbol.module is module}
        idle = {symbol.qualname for symbol in dead}
        for symbol in dead:
            idle |= {name for name in _names_in(symbol.node, set()) if name in uses}
        for name in (queue := list(idle & set(uses))):
            queue += [other for other in uses[name] if other in uses and other not in queue]
        idle = set(queue) - used - {name for name in queue if self._named_elsewhere(module, name)}
        alive = [name for name in uses if name not in idle]
        for node in module.tree.body:
            if not isinstance(node, (*FUNCTIONS, ast.ClassDef)):
                alive += _names_in(node, set()) & idle
        for name in alive:
            alive += [] if name in replaced else list((uses[name] & idle) - set(alive))
        helpers = (self._context.index.name_in(module, name) for name in idle - set(alive))
        kept = {symbol for symbol in dead - self._replaced if symbol.qualname in alive}
        return (dead - kept) | {symbol for symbol in helpers if symbol and symbol.binding}

    def _named_elsewhere(self, module: Module, name: str) -> bool:
        last = module.name.rpartition(".")[2]
        imported = re.compile(rf"\b{last} import [^\n]*?(\([^)]*?)?\b{name}\b|\b{last}\.{name}\b")
        is_idle = {symbol.module for symbol in self._idle} - set(self.sites)
        users = module.package.mentioning(name)
        return any(m is not module and m not in is_idle and imported.search(m.text) for m in users)


def _names_in(node: ast.AST | None, skip: set[int]) -> set[str]:
    """The names that are read in a definition, less the methods that start on `skip` lines."""
    if node is None or (isinstance(node, FUNCTIONS) and node.lineno in skip):
        return set()
    if isinstance(node, ast.Name):
        return {node.id}
    return set().union(*(_names_in(child, skip) for child in ast.iter_child_nodes(node)))
