"""orphan: a deleted entry has left its implementation, or its record in the lock file.

Code that nothing applies is never run or checked again. Delete it, and run `hpu-patches accept` to
drop the record. Only a manifest with a `plugin` section answers for the whole of its package.

    def get_kv_cache_spec(self): ...      # No entry names it, and no code uses it.
"""

from collections.abc import Iterator
from dataclasses import replace

from hpu_patches.analysis import Module, Package, Symbol
from hpu_patches.lock import Lock
from hpu_patches.manifest import Manifest, Reference
from hpu_patches.rules.context import Context
from hpu_patches.rules.entry_ownership import (
    impl_names,
    own_manifest,
    packages_of,
    plugin_names,
)
from hpu_patches.rules.findings import Finding, Note
from hpu_patches.rules.kinds import Kind


def check(context: Context, lock: Lock | None) -> Iterator[Finding]:
    if (manifest := own_manifest(context)) is None:
        return
    uses = _Uses(context, manifest)
    # A few entries may borrow from a package. Only a plugin's own manifest accounts for it all.
    unused = {s: None for p in packages_of(plugin_names(manifest), context) for s in uses.unused(p)}
    ids = {entry.id for entry in manifest.entries}
    for name, record in lock.records.items() if lock else ():
        if lock is None or name in ids:
            continue
        message = f"{lock.path.name} has a record of `{name}`, which is no longer in the manifest."
        finding = Finding(
            "warning", Kind.ORPHAN, message, lock.path, record.line, name, record.target
        )
        impl = context.index.resolve(record.impl) if record.impl else None
        advice = "Run `hpu-patches accept` to drop the record."
        if impl and impl.module and impl.package != "vllm" and not uses.has(impl):
            unused.pop(impl, None)
            message += f" Nothing uses its implementation, {record.impl}."
            finding = replace(finding, message=message, notes=(Note.at("plugin", impl),))
            advice = f"Delete the implementation. {advice}"
        yield replace(finding, advice=advice)
    for symbol in unused:
        assert symbol.module is not None and symbol.location is not None
        yield Finding(
            "warning",
            Kind.ORPHAN,
            f"No entry names {symbol.target}, and no code uses it.",
            symbol.module.path,
            symbol.location.line,
            symbol=symbol.target,
            advice="Delete it, or give it an entry.",
        )


class _Uses:
    """Judges by names alone, so whatever may be a use counts as one."""

    def __init__(self, context: Context, manifest: Manifest) -> None:
        self._index, self._packages = context.index, context.packages
        self._holders = {name.partition(":")[0] for name in impl_names(manifest)}
        names = plugin_names(manifest) + [
            name
            for entry in (*manifest.entries, *context.manifest.entries)
            for name in (entry.target, entry.names)
            if name and not name.startswith("vllm.")
        ]
        outermost = (Reference(r.module, "".join(r.path[:1])) for r in map(Reference.parse, names))
        self._named = {symbol for name in outermost if (symbol := self._index.resolve(str(name)))}

    def has(self, symbol: Symbol) -> bool:
        module = symbol.module
        if symbol in self._named or symbol.owner or module is None or module.is_upstream:
            return True
        holders = self._holding(symbol.name)
        return any(other in holders for other in self._referrers(module)) or self._at_home(symbol)

    def unused(self, package: Package) -> Iterator[Symbol]:
        """Among the modules that hold implementations, and those that nothing else refers to."""
        entry_points = self._holding("hpu_patches") | self._holding("__main__")
        for module in package.modules:
            is_referred_to = module.is_package or self._referrers(module)
            if module in entry_points or (is_referred_to and module.name not in self._holders):
                continue
            for name, bindings in module.scope.items():
                is_plain = all(
                    b.kind in ("class", "function") and not b.decorators for b in bindings
                )
                symbol = self._index.name_in(module, name) if is_plain else None
                if symbol and not name.startswith("__") and not self.has(symbol):
                    yield symbol

    def _at_home(self, symbol: Symbol) -> bool:
        """Whether the symbol's own module uses it, if only in an annotation."""
        module, name = symbol.module, symbol.name
        assert module is not None
        if any(module in self._index.mentioning(role, name) for role in ("reads", "spells")):
            return True
        others = (self._index.name_in(module, other) for other in module.scope if other != name)
        return any(other and other.module is module and name in other.words for other in others)

    def _referrers(self, module: Module) -> set[Module]:
        found = self._holding(module.name.rpartition(".")[2])
        if module.is_package:
            # A module reaches its own package by a dot alone.
            found |= {m for m in module.package.modules if m.name.startswith(f"{module.name}.")}
        return found - {module}

    def _holding(self, word: str) -> set[Module]:
        return {module for package in self._packages for module in package.holding(word)}
