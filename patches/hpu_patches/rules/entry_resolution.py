"""What an entry's names stand for, as the loader will find them."""

import shlex
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from hpu_patches.analysis import Symbol
from hpu_patches.analysis.foreign import MARKERS, foreign_members
from hpu_patches.analysis.reviewed import Code, code_of
from hpu_patches.analysis.symbols import unknown
from hpu_patches.contracts import effects
from hpu_patches.errors import did_you_mean
from hpu_patches.manifest import Entry, Override, Patch, Reference
from hpu_patches.paths import shown
from hpu_patches.rules.context import Context
from hpu_patches.rules.findings import Finding, Severity
from hpu_patches.rules.kinds import Kind


@dataclass(frozen=True)
class Resolved:
    """An entry with its symbols. None is missing, and kind `unknown` cannot be seen statically.

    `owner` is the module or class that holds the target. `other` is the `impl` or the `to`.
    """

    entry: Entry
    owner: Symbol | None
    target: Symbol | None
    other: Symbol | None

    @property
    def creates(self) -> bool:
        return self.entry.kind in ("add", "alias")

    @cached_property
    def code(self) -> Code | None:
        """The upstream code that the entry depends on, if it has any."""
        return None if self.creates else code_of(self.target)

    def finding(self, severity: Severity, kind: Kind, message: str, **details: Any) -> Finding:
        entry = self.entry
        details.setdefault("symbol", entry.target)
        return Finding(severity, kind, message, entry.file, entry.line, entry.id, **details)


class Resolver:
    """Looks names up in the source, and then among those that `add` and `alias` entries create."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.index = context.index
        self._modules: dict[str, Patch] = {}
        self._members: dict[str, list[Patch]] = defaultdict(list)
        for entry in context.entries:
            if isinstance(entry, Patch) and entry.action in ("add", "alias"):
                if path := entry.target_ref.path:
                    self._members[path[-1]].append(entry)
                else:
                    self._modules[entry.target] = entry

    @cached_property
    def entries(self) -> list[Resolved]:
        return [self.resolve_entry(entry) for entry in self.context.entries]

    @cached_property
    def baseline(self) -> "Resolver | None":
        """The same plugin on the release that `--since` names."""
        return Resolver(self.context.baseline) if self.context.baseline else None

    @cached_property
    def claimed(self) -> frozenset[str]:
        return effects.claimed_by(self.context.entries)

    def accept_command(self, entry: Entry) -> str:
        """The command that accepts an entry, wherever it is run from here."""
        manifest, release = self.context.manifest, self.context.release
        words = ["hpu-patches", "accept"]
        if manifest.is_overlaid(entry):
            words += ["--overlay", shown(entry.file)]
        elif entry.file.resolve() != Path("patches.yaml").resolve():
            words += ["--manifest", shown(entry.file)]
        words += ["--vllm", str(release)]
        if release.commit:
            words += ["--vllm-repo", release.commit.repository.name]
        return f"`{shlex.join([*words, entry.id])}`"

    def resolve_entry(self, entry: Entry) -> Resolved:
        creates = entry.kind in ("add", "alias")
        # Two entries that create one name are a conflict, and neither is the other's upstream.
        hidden = (
            tuple(e for e in self.context.entries if e.target == entry.target) if creates else ()
        )
        module, path = entry.target_ref.module, entry.target_ref.path
        if not path:
            owner, target = None, self.index.module(module)
        else:
            owner = self.find(str(Reference(module, ".".join(path[:-1]))), hidden)
            target = owner and self._declared(owner, path[-1])
            if owner and not target and not creates:
                target = self._created(owner, path[-1], (), isinstance(entry, Override))
        name = entry.names
        return Resolved(entry, owner, target, self.find(name, (entry,)) if name else None)

    def find(self, name: str, hidden: tuple[Entry, ...] = ()) -> Symbol | None:
        """Look a name up as if the `hidden` entries were not there."""
        reference = Reference.parse(name)
        symbol = self._module(reference.module, hidden)
        for step in reference.path:
            symbol = symbol and (
                self.index.member(symbol, step) or self._created(symbol, step, hidden)
            )
        return symbol

    def why_missing(self, name: str) -> str:
        """Name the first step at which `find` fails."""
        reference = Reference.parse(name)
        owner = self.find(reference.module)
        if owner is None:
            return f"there is no module {reference.module}."
        *path, last = reference.path
        for step in path:
            if (found := self.index.member(owner, step)) is None:
                last = step
                break
            owner = found
        member = self.index.member(owner, last)
        if member and member.kind == "attribute":
            return f"`{last}` is set on each instance, so {owner.name} has none to patch."
        if any(binding.typing_only for binding in owner.scope.get(last, ())):
            return f"{owner.qualname} has `{last}` only for type checkers."
        holders = self.index.mro(owner) if owner.kind == "class" else [owner]
        hint = did_you_mean(last, [member for holder in holders for member in holder.scope])
        return f"{owner.qualname} has no `{last}`.{hint}"

    def sharing_target(self, resolved: Resolved) -> list[Entry]:
        """The other entries that patch the same thing."""
        return [
            other.entry
            for other in self.entries
            if other is not resolved and other.target == resolved.target
        ]

    def _module(self, name: str, hidden: tuple[Entry, ...]) -> Symbol | None:
        if found := self.index.module(name):
            return found
        for old, entry in self._modules.items():
            if entry not in hidden and f"{name}.".startswith(f"{old}."):
                return self._module(f"{entry.to}{name[len(old) :]}", (*hidden, entry))
        return None

    def _declared(self, owner: Symbol, name: str) -> Symbol | None:
        """A member that the class itself has: `Platform.__getattr__` answers to any name."""
        found = self.index.member(owner, name)
        if owner.kind != "class" or found is None or found.kind not in ("unknown", "attribute"):
            return found
        is_special = name.startswith("__")
        for cls in self.index.mro(owner):
            if cls.kind == "class":
                is_bound = any(b.kind != "attribute" for b in cls.scope.get(name, ()))
                may_have = is_bound or (is_special and name != "__post_init__" and cls.decorators)
            else:
                members = foreign_members(cls.target)
                may_have = members is None or name in members
                may_have |= is_special and cls.target not in MARKERS
            if may_have or hasattr(object, name):
                return unknown(owner.child_target(name))
        return None

    def _created(
        self, owner: Symbol, name: str, hidden: tuple[Entry, ...], on_platform: bool = False
    ) -> Symbol | None:
        holders = self.index.mro(owner) if owner.kind == "class" else [owner]
        for entry in self._members.get(name, ()):
            if entry in hidden or (isinstance(entry, Override) and not on_platform):
                continue
            module, path = entry.target_ref.module, entry.target_ref.path
            if self.find(str(Reference(module, ".".join(path[:-1]))), (*hidden, entry)) in holders:
                # If what it names is missing, that is the other entry's finding.
                source = entry.names
                found = self.find(source, (*hidden, entry)) if source else None
                return found or unknown(owner.child_target(name))
        return None
