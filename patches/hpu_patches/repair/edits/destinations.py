"""Where a plugin's source should now take a module's name from."""

from typing import NamedTuple

from hpu_patches.repair.successors import Lineage, Successor, module_move


class Destination(NamedTuple):
    """`from module import name`, where the name may be a module's too."""

    module: str
    name: str
    successor: Successor


def destination(
    lineage: Lineage, module: str, name: str, near: str | None = None
) -> Destination | None:
    """Where a name of the old release is now: in the module `near` if that offers it."""
    old = lineage.old.resolve(f"{module}:{name}")
    if old and old.kind == "module":
        found = module_move(lineage, old.target).successor
    else:
        found = lineage.of(f"{module}:{name}")
    new = lineage.new.resolve(found.replacement) if found.replacement else None
    if new is None or new.owner:
        return None
    if new.kind == "module":
        return Destination(new.target.rpartition(".")[0], new.name, found)
    is_near = near and lineage.new.resolve(f"{near}:{new.name}") == new
    return Destination(near if near and is_near else new.target.partition(":")[0], new.name, found)


def new_module(lineage: Lineage, module: str, used: list[str]) -> str | None:
    """The module to import in the place of one that is gone."""
    move = module_move(lineage, module, used)
    if move.served or not move.names:
        return move.host
    homes = (destination(lineage, module, name) for name in used)
    return next((home.module for home in homes if home), None)
