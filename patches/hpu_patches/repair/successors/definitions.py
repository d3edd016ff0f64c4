"""The successor of a class, a function or a constant at the top level of a module."""

from collections import Counter
from collections.abc import Iterator

from hpu_patches.analysis import Module, Symbol
from hpu_patches.repair.successors.model import Confidence, Successor
from hpu_patches.repair.successors.names import kinship
from hpu_patches.repair.successors.ranking import best_of
from hpu_patches.repair.successors.step import Step, content, own_definitions

# A renamed definition is looked for where most of its longest identifiers are. These numbers
# only choose the modules to read: its old module, its name and its users are always followed.
_TELLING_WORDS = 24
_RICHEST_MODULES = 3


def of_definition(step: Step, old: Symbol) -> Successor:
    assert old.module is not None
    bare = old.name.lstrip("_")
    rivals = [
        symbol
        for name in dict.fromkeys((old.name, bare, f"_{bare}"))
        for symbol in step.new.definitions_named(name)
        if symbol.owner is None and symbol.package == old.package
    ]
    homes = [step.new.packages[old.package].module(old.module.name)]
    found = best_of(step, old, [*rivals, *_defined_in(step, old, homes)])
    if found.confidence == Confidence.SURE and old.kind != "class":
        return found
    # A class may have left its name to a new base, so a namesake does not end the search.
    imported = set(_newly_imported(step, old))
    homes += _richest_modules(step, old)
    rivals += [*sorted(imported, key=lambda s: s.target), *_defined_in(step, old, homes)]
    return best_of(step, old, rivals, imported)


def _defined_in(step: Step, old: Symbol, modules: list[Module | None]) -> Iterator[Symbol]:
    for module in dict.fromkeys(filter(None, modules)):
        yield from (s for s in own_definitions(step.new, module) if s.kind == old.kind)


def _newly_imported(step: Step, old: Symbol) -> Iterator[Symbol]:
    """The kindred names that the modules which imported `old` have started to import."""
    for user in step.old.packages["vllm"].holding(old.name):
        later = step.new.packages[old.package].module(user.name)
        if later is None or user is old.module or old.name not in user.scope:
            continue
        if step.old.name_in(user, old.name) != old:
            continue
        for name, bindings in later.scope.items():
            is_news = name == old.name or (name not in user.scope and kinship(old.name, name))
            if is_news and bindings[-1].kind == "import":
                symbol = step.new.name_in(later, name)
                if symbol and symbol.module and symbol.kind == old.kind and not symbol.owner:
                    yield symbol


def _richest_modules(step: Step, old: Symbol) -> list[Module | None]:
    """The modules that have gained the most of a definition's rare identifiers."""
    scores: Counter[str] = Counter()
    for word in sorted(content(old), key=lambda word: (-len(word), word))[:_TELLING_WORDS]:
        users, had_it = step.new_users(word), set(step.old_users(word))
        scores.update({name: 1 / len(users) for name in users if name not in had_it})
    richest = scores.most_common(_RICHEST_MODULES)
    return [step.new.packages["vllm"].module(name) for name, _ in richest]
