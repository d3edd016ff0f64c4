"""vLLM at a commit, as a package that notes every question which a check asks of it.

A module's findings stay valid on another commit while all of those have the same answers, which
`analysis.differences` decides. Whatever is read in no finer way counts as the whole file.
"""

import ast
from collections.abc import ItemsView, Iterator, KeysView, ValuesView
from functools import cached_property, partial
from itertools import product
from pathlib import Path
from typing import Any

from hpu_patches.analysis.memo import Reads
from hpu_patches.analysis.modules import Module, Package
from hpu_patches.analysis.outline import Binding, Scope
from hpu_patches.analysis.words import WordIndex
from hpu_patches.sources.packages import SourcePackage

#: Whether `module` exists, and all of its text.
EXISTS, FILE = "vllm-exists", "vllm-file"
#: Which modules hold `word`, and the statements of `module:word` that do.
HOLDERS, MENTIONS = "vllm-holders", "vllm-mentions"
#: Whether `module:word` holds it.
HOLDS = "vllm-holds"
#: How `module:qualified.name` is bound, and the text that binds it.
BINDS, DEFINITION = "vllm-binds", "vllm-definition"
#: All that `module:` or `module:Class.` binds.
OUTLINE = "vllm-outline"
#: The text at `module:number`, which a finding cites.
LINE = "vllm-line"
#: The statements of `module:word` that call it, and where `__getattr__` takes `module:name` from.
CALLS, SERVES = "vllm-calls", "vllm-serves"
#: The lines whose values flow into those of `module:word`. See `analysis.line_flow`.
FLOWS = "vllm-flows"
#: The devices' libraries that `module:` imports.
DEVICE_IMPORTS = "vllm-device-imports"
#: Each of the roles starts so.
PREFIX = "vllm-"
#: It ends a question that is asked of `since`, whose answer a change of the other commit leaves.
OF_SINCE = " (since)"


class NotingPackage(Package):
    def __init__(self, source: SourcePackage, parsed: Package | None = None) -> None:
        """`parsed` is a package that stays at one commit. The files in common are read there."""
        super().__init__(source.name, source.path)
        self.source, self._parsed = source, parsed
        self.reads, self._side = Reads(), ""
        # The modules of other commits, by their file and its stamp.
        self._shelved: dict[tuple[str, str], Module] = {}

    def note_in(self, reads: Reads, *, is_since: bool = False) -> None:
        self.reads, self._side = reads, OF_SINCE if is_since else ""

    def note(self, role: str, word: str) -> None:
        self.reads.note(role, word + self._side)

    def move_to(self, source: SourcePackage) -> None:
        """Become another commit's package, and keep what is known of the files in common."""
        if source is self.source:
            return
        for module in filter(None, self._modules.values()):
            if stamp := self.source.stamps.get(module.name):
                self._shelved[module.file, stamp] = module
        self.words.move_to(source)
        self.source, self._modules = source, {}
        for derived in ("modules", "stamp"):
            vars(self).pop(derived, None)

    def module(self, name: str) -> Module | None:
        self.note(EXISTS, name)
        return super().module(name)

    def holding(self, word: str) -> list[Module]:
        return list(filter(None, map(super().module, self.words.holders(word))))

    def few_holding(self, words: list[str], limit: int) -> list[Module] | None:
        """Nearly every commit changes a common word's holders, so only what decides is noted."""
        deciding = self._holders_of_all(words)[: limit + 1]
        if len(deciding) <= limit:
            rarest = min(words, key=lambda word: len(self.words.unnoted_holders(word)))
            deciding = self.words.holders(rarest)
        for name, word in product(deciding, words):
            self.note(HOLDS, f"{name}:{word}")
        return super().few_holding(words, limit)

    def holds(self, module: str, word: str) -> bool:
        self.note(HOLDS, f"{module}:{word}")
        return super().holds(module, word)

    @cached_property
    def words(self) -> WordIndex:
        return WordIndex(self.source, partial(self.note, HOLDERS))

    def _open(self, name: str, path: Path) -> Module:
        key = self.source.relative(path), self.source.stamps.get(name, "")
        if key in self._shelved:
            return self._shelved[key]
        other = self._parsed.opened(name) if self._parsed else None
        is_same = other and (other.file, other.package.source.stamps.get(name)) == key
        return _NotingModule(self, other.unnoted if other and is_same else Module(self, name, path))


class _NotingModule(Module):
    """It only takes notes. `unnoted` does the reading."""

    package: NotingPackage

    def __init__(self, package: NotingPackage, unnoted: Module) -> None:
        super().__init__(package, unnoted.name, unnoted.path)
        self.unnoted = unnoted
        # The question for each definition that an outline has shown, by its position.
        self._definitions: dict[tuple[int, int], str] = {}
        self._scopes: dict[str, Scope] = {}

    @property
    def fault(self) -> tuple[int, str] | None:
        return self.unnoted.fault

    @property
    def text(self) -> str:
        self.depend_on()
        return self.unnoted.text

    @property
    def lines(self) -> list[str]:
        self.depend_on()
        return self.unnoted.lines

    @property
    def tree(self) -> ast.Module:
        self.depend_on()
        return self.unnoted.tree

    @property
    def digest(self) -> str:
        self.depend_on()
        return self.unnoted.digest

    def top_level(self) -> ast.Module:
        self.depend_on()
        return self.unnoted.top_level()

    @cached_property
    def scope(self) -> Scope:
        return self._noting(self.unnoted.scope, f"{self.name}:")

    def members(self, cls: Binding) -> Scope:
        name = self._name_of(cls)
        if name is None or cls.kind != "class":
            self.depend_on(cls)
            return self.unnoted.members(cls)
        if (key := f"{name}@{cls.line}") not in self._scopes:
            self._scopes[key] = self._noting(self.unnoted.members(cls), f"{name}.")
        return self._scopes[key]

    def statement(self, binding: Binding) -> ast.stmt:
        self.depend_on(binding)
        return self.unnoted.statement(binding)

    def header(self, function: Binding) -> ast.stmt:
        self.depend_on(function)
        return self.unnoted.header(function)

    def text_of(self, binding: Binding) -> str:
        self.depend_on(binding)
        return self.unnoted.text_of(binding)

    def between(self, first: int, last: int) -> str:
        self.depend_on()
        return self.unnoted.between(first, last)

    def adopt(self, statement: ast.stmt) -> None:
        self.unnoted.adopt(statement)

    def searched_for(self, word: str) -> Module:
        return self.asked(MENTIONS, word)

    def asked(self, role: str, word: str = "") -> Module:
        self.package.note(role, f"{self.name}:{word}")
        return self.unnoted

    def depend_on(self, binding: Binding | None = None) -> None:
        if binding and (name := self._name_of(binding) or self._name_around(binding, self.scope)):
            self.package.note(DEFINITION, name)
        else:
            self.package.note(FILE, self.name)

    def _name_of(self, binding: Binding) -> str | None:
        return self._definitions.get((binding.line, binding.column))

    def _name_around(self, inner: Binding, scope: Scope) -> str | None:
        """The innermost function or class of the outlines that holds a binding."""
        for bindings in dict.values(scope):
            for outer in bindings:
                if outer.kind in ("class", "function") and outer.start <= inner.line <= outer.end:
                    is_in_class = outer.kind == "class" and outer.line != inner.line
                    member = self._name_around(inner, self.members(outer)) if is_in_class else None
                    return member or self._name_of(outer)
        return None

    def _noting(self, scope: Scope, prefix: str) -> Scope:
        for name, bindings in scope.items():
            for binding in bindings:
                self._definitions.setdefault((binding.line, binding.column), prefix + name)
        return _NotingScope(scope, self.package, prefix)


class _NotingScope(dict[str, list[Binding]]):
    """To look a name up asks about that name. Anything else asks about the whole outline."""

    def __init__(self, scope: Scope, package: NotingPackage, prefix: str) -> None:
        super().__init__(scope)
        self._note, self._prefix = package.note, prefix

    def __contains__(self, name: object) -> bool:
        self._note(BINDS, f"{self._prefix}{name}")
        return super().__contains__(name)

    def __getitem__(self, name: str) -> list[Binding]:
        self._note(BINDS, self._prefix + name)
        return super().__getitem__(name)

    def get(self, name: str, default: Any = None) -> Any:
        self._note(BINDS, self._prefix + name)
        return super().get(name, default)

    def __iter__(self) -> Iterator[str]:
        self._note(OUTLINE, self._prefix)
        return super().__iter__()

    def __len__(self) -> int:
        self._note(OUTLINE, self._prefix)
        return super().__len__()

    def keys(self) -> KeysView[str]:  # type: ignore[override]
        self._note(OUTLINE, self._prefix)
        return super().keys()

    def values(self) -> ValuesView[list[Binding]]:  # type: ignore[override]
        self._note(OUTLINE, self._prefix)
        return super().values()

    def items(self) -> ItemsView[str, list[Binding]]:  # type: ignore[override]
        self._note(OUTLINE, self._prefix)
        return super().items()
