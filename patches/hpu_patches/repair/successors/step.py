"""Two releases side by side, and what their differences say about one name."""

from collections.abc import Iterator
from dataclasses import dataclass

from hpu_patches.analysis import Index, Module, Symbol

# The share of a new name's users that used the old one, from which it counts as a rename.
_TOOK_OVER = 0.75


@dataclass(frozen=True)
class Step:
    old: Index
    new: Index
    #: False if releases may lie between the two. A coincidence is then far more probable.
    is_single: bool = True

    def old_users(self, word: str) -> list[str]:
        """The names of the old release's modules that hold a word."""
        return self.old.packages["vllm"].words.holders(word)

    def new_users(self, word: str) -> list[str]:
        return self.new.packages["vllm"].words.holders(word)

    def took_over(self, old_word: str, new_word: str) -> bool:
        """Whether the modules that have started to use one word are those that used the other."""
        gained = set(self.new_users(new_word)).difference(self.old_users(new_word))
        heirs = gained.intersection(self.old_users(old_word))
        return self.is_single and len(heirs) > 1 and len(heirs) >= _TOOK_OVER * len(gained)

    def earlier(self, symbol: Symbol) -> Symbol | None:
        """The definition that the old release has in the very same place."""
        found = self.old.resolve(symbol.target)
        return found if found == symbol else None


def is_defined(symbol: Symbol | None) -> bool:
    return symbol is not None and symbol.kind != "unknown"


def own_definitions(index: Index, module: Module) -> Iterator[Symbol]:
    """What a module defines at its top level, without what it imports."""
    for name, bindings in module.scope.items():
        if any(binding.kind != "import" for binding in bindings):
            symbol = index.name_in(module, name)
            if symbol and symbol.module is module and symbol.name == name:
                yield symbol


def content(symbol: Symbol) -> frozenset[str]:
    """The identifiers in a definition, by which it is known under any name."""
    return symbol.words - {symbol.name}


def likeness(old: Symbol, new: Symbol) -> float:
    """From 0 to 1, the share of their identifiers that two definitions have in common."""
    ours, theirs = content(old), content(new)
    return 2 * len(ours & theirs) / (len(ours) + len(theirs)) if ours or theirs else 1
