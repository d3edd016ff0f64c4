"""Where a module went. It may have been moved, merged into another, or split."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from hpu_patches.analysis import Symbol
from hpu_patches.repair.successors.lineage import Lineage
from hpu_patches.repair.successors.model import Confidence, Successor
from hpu_patches.repair.successors.step import is_defined, own_definitions

# A module from which the plugin takes nothing by name is known by its first definitions.
_SAMPLE = 12


@dataclass(frozen=True)
class ModuleMove:
    #: What to tell the user.
    successor: Successor = field(default_factory=Successor)
    #: A module that may be imported in the old one's place: no name means something else there.
    host: str | None = None
    #: The successor of each name that the plugin takes.
    names: dict[str, Successor] = field(default_factory=dict)
    #: Those of the names that `host` has too.
    served: tuple[str, ...] = ()


def module_move(lineage: Lineage, module: str, used: Collection[str] = ()) -> ModuleMove:
    old = lineage.old.module(module)
    if old is None or old.module is None:
        return ModuleMove()
    names = {name: _of_name(lineage, old, name) for name in used or _sample(lineage, old)}
    moved = [found.replacement for found in names.values() if found.replacement]
    homes = Counter(target.partition(":")[0] for target in moved if ":" in target)
    host, served = _best_host(lineage, old, names, moved, homes) if moved else (None, ())
    is_whole = len(served) == len(names) if used else 2 * len(served) > len(names)
    if host and is_whole:
        is_sure = _is_sure(lineage, old, host, [names[name] for name in served])
        successor = Successor((host,), Confidence.SURE if is_sure else Confidence.LIKELY)
    else:
        successor = names[next(iter(used))] if len(used) == 1 else _scattered(names, homes)
    if not used:
        return ModuleMove(successor, host if is_whole else None)
    return ModuleMove(successor, host, names, served)


def _best_host(
    lineage: Lineage,
    old: Symbol,
    names: dict[str, Successor],
    moved: list[str],
    homes: Counter[str],
) -> tuple[str | None, tuple[str, ...]]:
    """The module that serves the most of the names, with those names."""
    # A package that holds nothing but modules lies above them.
    packages = [target.rpartition(".")[0] for target in moved if ":" not in target]
    options = [*_namesakes(lineage, old), *(home for home, _ in homes.most_common()), *packages]
    # Where an old name now means another class, the package around that module can be the host.
    options += [home.rpartition(".")[0] for home in homes]
    hosts = {host: _served(lineage, host, names) for host in options}
    safe = {host: served for host, served in hosts.items() if served is not None}
    host = max(
        safe, key=lambda host: (len(safe[host]), host in homes and not safe[host]), default=None
    )
    return host, tuple(safe[host]) if host else ()


def _scattered(names: dict[str, Successor], homes: Counter[str]) -> Successor:
    others = (target.partition(":")[0] for n in names.values() for target in n.candidates)
    return Successor(tuple(dict.fromkeys(homes or others))[:3])


def _is_sure(lineage: Lineage, old: Symbol, host: str, names: list[Successor]) -> bool:
    """A module has no signature: if it has kept most of its names, it is the same module."""
    if all(found.sure for found in names):
        return True
    sample = _sample(lineage, old)
    return 2 * sum(is_defined(lineage.new.resolve(f"{host}:{n}")) for n in sample) > len(sample)


def _of_name(lineage: Lineage, module: Symbol, name: str) -> Successor:
    old = lineage.old.member(module, name)
    if old and old.kind == "module":
        move = module_move(lineage, old.target)
        return move.successor if move.host else Successor(move.successor.candidates)
    return lineage.of(module.child_target(name))


def _sample(lineage: Lineage, module: Symbol) -> list[str]:
    assert module.module is not None
    defined = [s.name for s in own_definitions(lineage.old, module.module) if s.kind != "variable"]
    if not defined:
        members = ((name, lineage.old.member(module, name)) for name in module.scope)
        defined = [name for name, s in members if s and s.target.startswith(f"{module.target}.")]
    if not defined:
        defined = [s.name for s in own_definitions(lineage.old, module.module)]
    return sorted(defined, key=lambda name: name.startswith("_"))[:_SAMPLE]


def _namesakes(lineage: Lineage, old: Symbol) -> Iterator[str]:
    for name in lineage.new.packages[old.package].source.file_names:
        if name.endswith(f".{old.name}") and not is_defined(lineage.old.module(name)):
            yield name


def _served(lineage: Lineage, host: str, names: dict[str, Successor]) -> list[str] | None:
    """The names that lead to their successors in `host`. None if one leads to something else."""
    if not is_defined(lineage.new.module(host)):
        return None
    served = []
    for name, found in names.items():
        if there := lineage.new.resolve(f"{host}:{name}"):
            if not found.replacement or there != lineage.new.resolve(found.replacement):
                return None
            served.append(name)
    return served
