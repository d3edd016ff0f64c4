"""orphan: a deleted entry has left its implementation, or its record in the lock file.

Code that nothing applies is never run or checked again. Delete it, and run `hpu-patches accept` to
drop the record. Only a manifest with a `plugin` section answers for the whole of its package.

    def get_kv_cache_spec(self): ...      # No entry names it, and no code uses it.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from hpu_patches.analysis import Module, Package, Symbol
from hpu_patches.lock import Lock
from hpu_patches.manifest import Manifest
from hpu_patches.rules.context import Context
from hpu_patches.rules.entry_ownership import (
    impl_names,
    own_manifest,
    packages_of,
    plugin_names,
)
from hpu_patches.rules.findings import Finding, Note
from hpu_patches.rules.kinds import Kind

_WORD = re.compile(r"\w+")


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
            finding = replace(finding, message=message, notes=(Note.at("ours", impl),))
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
    """Judges by words alone, so a name in a string or a comment counts as a use."""

    def __init__(self, context: Context, manifest: Manifest) -> None:
        self._index = context.index
        self._words = {
            module: Counter(_WORD.findall(module.text))
            for package in context.packages
            for module in package.modules
        }
        self._holders = {name.partition(":")[0] for name in impl_names(manifest)}
        names = plugin_names(manifest) + [
            name
            for entry in (*manifest.entries, *context.manifest.entries)
            for name in (entry.target, getattr(entry, "impl", None), getattr(entry, "to", None))
            if name and not name.startswith("vllm.")
        ]
        outermost = [re.sub(r"(:\w+)\..*", r"\1", name) for name in names]
        self._named = {symbol for name in outermost if (symbol := self._index.resolve(name))}

    def has(self, symbol: Symbol) -> bool:
        module, name = symbol.module, symbol.name
        if symbol in self._named or symbol.owner or module not in self._words:
            return True
        if self._words[module][name] > len(symbol.bindings):
            return True
        return any(name in words for words in self._mentioning(module))

    def unused(self, package: Package) -> Iterator[Symbol]:
        """Among the modules that hold implementations, and those that nothing else refers to."""
        for module in package.modules:
            is_entry_point = not {"hpu_patches", "__main__"}.isdisjoint(self._words[module])
            is_referred_to = module.is_package or any(self._mentioning(module))
            if is_entry_point or (is_referred_to and module.name not in self._holders):
                continue
            for name, bindings in module.scope.items():
                is_plain = all(
                    b.kind in ("class", "function") and not b.decorators for b in bindings
                )
                symbol = self._index.name_in(module, name) if is_plain else None
                if symbol and not name.startswith("__") and not self.has(symbol):
                    yield symbol

    def _mentioning(self, module: Module) -> Iterator[Counter[str]]:
        last = module.name.rpartition(".")[2]
        for other, words in self._words.items():
            # A module reaches its own package by a dot alone.
            is_inside = module.is_package and other.name.startswith(f"{module.name}.")
            if other is not module and (last in words or is_inside):
                yield words
