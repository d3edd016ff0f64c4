"""The index as running code sees it: with the manifest's entries for that release applied."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from packaging.version import Version

from hpu_patches.analysis.memo import Reads
from hpu_patches.analysis.modules import Module, Package
from hpu_patches.analysis.outline import Binding
from hpu_patches.analysis.resolver import Index
from hpu_patches.analysis.symbols import Symbol, unknown
from hpu_patches.contracts.calls import Arguments
from hpu_patches.manifest import Entry, Manifest, Patch
from hpu_patches.manifest.references import resolve_alias


@dataclass(frozen=True)
class Setting:
    """A plugin on one release: vLLM and its own packages, and the entries that apply there."""

    packages: Sequence[Package]
    version: Version | None = None
    manifest: Manifest | None = None
    entries: Sequence[Entry] = ()


class View(Index):
    """Resolves the names that `alias` and `add` entries create, and knows what else is patched."""

    def __init__(
        self,
        setting: Setting,
        reads: Reads | None = None,
        is_live: Callable[[Module, Binding], bool] = lambda module, binding: True,
    ) -> None:
        super().__init__(setting.packages, reads)
        self._is_live = is_live
        #: The bases of classes that are defined inside functions, which only tracing can find.
        self.local_bases: dict[str, list[Symbol]] = {}
        self._created: dict[str, Patch] = {}
        self._module_aliases = {
            entry.target: entry.to
            for entry in setting.entries
            if isinstance(entry, Patch) and entry.to and ":" not in entry.target
        }
        self._patches: dict[str, list[Patch]] = {}
        self._implemented: dict[str, tuple[Patch, str]] = {}
        self._written = Index(setting.packages, self.memo.reads)
        self._declared = {entry.target for entry in setting.entries}
        plugin = setting.manifest.plugin if setting.manifest else None
        self._platform = plugin.platform if plugin else None
        for entry in setting.entries:
            # The package's text has these entries' changes already.
            is_written = entry.is_textual and entry.target.startswith(("vllm.", "vllm:"))
            if isinstance(entry, Patch) and not (
                is_written or entry.target in self._module_aliases
            ):
                self._learn(entry)
        everywhere = setting.manifest.entries if setting.manifest else ()
        self._flags = {entry.target for entry in everywhere if entry.kind == "set"}

    @property
    def placed(self) -> list[str]:
        """What the entries' names have resolved to, which an edit of the plugin can change."""
        return sorted([*self._created, *self._patches, *self._implemented])

    def is_flag(self, symbol: Symbol) -> bool:
        """Whether an entry sets this variable on some release, so that the release decides it."""
        return symbol.target in self._flags

    def patches(self, symbol: Symbol) -> list[Patch]:
        """The entries that change a definition, innermost first."""
        found = self._patches.get(symbol.target, [])
        if symbol.kind == "class":
            return found + self._patches.get(symbol.child_target("__init__"), [])
        if symbol.name == "__init__" and symbol.owner:
            adapters = self._patches.get(symbol.owner.target, [])
            return found + [entry for entry in adapters if entry.action == "adapt"]
        return found

    def is_replaced(self, symbol: Symbol) -> bool:
        """Whether an entry keeps the definition's own code from running."""
        return any(entry.action in ("replace", "noop", "set") for entry in self.patches(symbol))

    def is_created(self, symbol: Symbol) -> bool:
        """Whether an entry makes this name, out of a value or of code that cannot be read."""
        return symbol.kind == "unknown" and symbol.target in self._declared

    def is_patched(self, target: str) -> bool:
        return target.replace(":", ".") in {name.replace(":", ".") for name in self._patches}

    def implements(self, symbol: Symbol) -> tuple[Patch, str] | None:
        """The entry whose `impl` this is, and the target on which it ends up."""
        return self._implemented.get(symbol.target)

    def adapted(self, symbol: Symbol, call: Arguments) -> Arguments | None:
        """A call as it reaches the definition. None if other code takes the call first."""
        for entry in reversed(self.patches(symbol)):
            if entry.action == "adapt":
                kept = [entry.rename.get(k, k) for k in call.keywords if k not in entry.drop]
                signature = self.signature(symbol)
                names = [p.name for p in signature.positional] if signature else []
                given = names[: call.positional + (names[:1] in (["self"], ["cls"]))]
                kept += [name for name in entry.defaults if name not in (*kept, *given)]
                call = replace(call, keywords=tuple(kept))
            elif entry.action not in ("uncompile", "edit"):
                return None
        return call

    def module(self, name: str) -> Symbol | None:
        if found := super().module(name):
            return found
        if not self._module_aliases:
            return None
        if found := self._written.module(self._unaliased(name)):
            return found
        # The loader makes empty packages on the way to an alias.
        if any(alias.startswith(f"{name}.") for alias in self._module_aliases):
            return Symbol("module", name)
        return None

    def member(self, owner: Symbol, name: str) -> Symbol | None:
        if owner.kind == "module" and owner.module is None:
            return self.own_member(owner, name) or self.module(f"{owner.target}.{name}")
        found = super().member(owner, name)
        if found is None and owner.kind == "module" and self._declared:
            return self.own_member(owner, name) or self.module(f"{owner.target}.{name}")
        return found

    def own_member(self, cls: Symbol, name: str) -> Symbol | None:
        entry = self._created.get(cls.child_target(name)) if self._created else None
        if entry is None:
            return super().own_member(cls, name) if cls.kind != "module" else None
        made = self._made_by(entry)
        if made.kind != "function" or cls.kind != "class":
            return made
        if entry.action == "alias" and made.binding and not self._is_bound(made, cls):
            decorators = (*made.decorators, "staticmethod")
            made = replace(made, binding=made.binding._replace(decorators=decorators))
        # What is set on a class is a method of that class, wherever it was written.
        return replace(made, owner=cls)

    def bases(self, cls: Symbol) -> list[Symbol]:
        return self.local_bases.get(cls.target) or super().bases(cls)

    def is_live(self, module: Module, binding: Binding) -> bool:
        return module.package.name == "vllm" or self._is_live(module, binding)

    def _is_bound(self, function: Symbol, cls: Symbol) -> bool:
        """An alias goes through the instance only if it leads to a class of the same lineage."""
        if function.owner is None or "classmethod" in function.decorators:
            return function.owner is not None
        mro = self._written.mro
        return function.owner in mro(cls) or cls in mro(function.owner)

    def _unaliased(self, module: str) -> str:
        return resolve_alias(module, self._module_aliases)

    def _made_by(self, entry: Patch) -> Symbol:
        source = entry.to or (entry.impl if entry.action != "wrap" else None)
        made = self._written.resolve(source) if source else None
        return made if made and made.kind != "unknown" else unknown(entry.target)

    def _learn(self, entry: Patch) -> None:
        target = self._placed(entry)
        if entry.impl and (impl := self._written.resolve(entry.impl)):
            self._implemented[impl.target] = entry, target
        if entry.action in ("alias", "add") and entry.section != "platform":
            taken = self._written.resolve(target)
            if taken and taken.kind not in ("unknown", "attribute"):
                return  # The loader refuses such an entry, and `target-exists` says so.
        if entry.action in ("alias", "add") or entry.section == "platform":
            self._created[target] = entry
            return
        self._patches.setdefault(target, []).append(entry)
        defined = self._written.resolve(target)
        if defined and defined.kind != "unknown" and defined.target != target:
            if defined.owner is None:
                self._patches.setdefault(defined.target, []).append(entry)
            else:  # An inherited member is patched on the subclass alone.
                self._created[target] = entry

    def _placed(self, entry: Patch) -> str:
        """The entry's target, spelled through the definition of the class that it is set on."""
        module, qualname = entry.target_ref
        path, _, name = qualname.rpartition(".")
        module = self._unaliased(module)
        if not path:
            return f"{module}:{name}"
        is_override = entry.section == "platform" and self._platform
        owner = self._written.resolve((is_override and self._platform) or f"{module}:{path}")
        return owner.child_target(name) if owner else entry.target
