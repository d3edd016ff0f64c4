"""Point import statements at where a module or a name is now."""

from collections.abc import Sequence

import libcst as cst

from hpu_patches.repair.edits.destinations import destination, new_module
from hpu_patches.repair.edits.names import respell_member
from hpu_patches.repair.edits.source import Source, Sources, dotted
from hpu_patches.rules.evidence import Gone


def redirect(sources: Sources, gone: Gone, used: list[str]) -> bool:
    """Edit the import at the evidence's spot. `used` is all that the plugin takes from a module."""
    source = sources.file(gone.spot.file) if gone.spot else None
    statement = source.at(gone.spot, cst.BaseSmallStatement) if source and gone.spot else None  # type: ignore[type-abstract]
    if source is None or not isinstance(statement, (cst.Import, cst.ImportFrom)):
        return False
    module, _, name = gone.target.partition(":")
    moved = module if name else new_module(sources.lineage, module, used)
    origin = dotted(statement.module) if isinstance(statement, cst.ImportFrom) else None
    if isinstance(statement.names, cst.ImportStar):
        if moved and not name:
            source.change(statement, lambda s: s.with_changes(module=cst.parse_expression(moved)))
        return bool(moved and not name)
    done = []
    for alias in statement.names:
        path = ".".join(filter(None, (origin, dotted(alias.name))))
        if not name and path == module:
            done.append(
                bool(moved and _move_module(sources, source, statement, alias, module, moved))
            )
        elif origin and (origin == module if not name else dotted(alias.name) == name):
            done.append(_move_name(sources, source, alias, origin, moved))
    return bool(done) and all(done)


def _move_name(
    sources: Sources, source: Source, alias: cst.ImportAlias, module: str, near: str | None
) -> bool:
    if alias in source.origins:
        return True
    name = alias.evaluated_name
    found = destination(sources.lineage, module, name, near)
    if found is None:
        return False
    source.origins[alias] = found.module
    _rebind(sources, source, alias, found.name)
    sources.review_successor(source, alias, name, found.successor)
    return True


def _move_module(
    sources: Sources,
    source: Source,
    statement: cst.Import | cst.ImportFrom,
    alias: cst.ImportAlias,
    module: str,
    moved: str,
) -> bool:
    if alias in source.origins or alias in source.changes:
        return True
    spelled = alias.evaluated_alias or alias.evaluated_name
    uses = [
        node
        for node in source.nodes(cst.Attribute)
        if dotted(node.value) == spelled and _is_bound_by(source, node, statement)
    ]
    if isinstance(statement, cst.ImportFrom):
        source.origins[alias], _, name = moved.rpartition(".")
        _rebind(sources, source, alias, name)
    else:
        source.change(alias, lambda a: a.with_changes(name=cst.parse_expression(moved)))
        for node in () if alias.asname else _spellings(source, statement, module):
            source.change(node, lambda _: cst.parse_expression(moved))
    done = [respell_member(sources, source, node, module, moved) for node in uses]
    return all(done)


def _spellings(source: Source, statement: cst.CSTNode, module: str) -> Sequence[cst.Attribute]:
    """The places that spell a module in full, as `import a.b` lets them."""
    nodes = (node for node in source.nodes(cst.Attribute) if dotted(node) == module)
    return [node for node in nodes if _is_bound_by(source, node, statement)]


def _is_bound_by(source: Source, node: cst.BaseExpression, statement: cst.CSTNode) -> bool:
    while isinstance(node, cst.Attribute):
        node = node.value
    if any(isinstance(outer, (cst.Import, cst.ImportFrom)) for outer in source.ancestors(node)):
        return False
    return isinstance(node, cst.Name) and any(b.node is statement for b in source.bindings(node))


def _rebind(sources: Sources, source: Source, alias: cst.ImportAlias, name: str) -> None:
    """Import the new name. The file's code takes it up too, unless that could break something."""
    old = alias.evaluated_name
    if name == old:
        return
    source.change(alias, lambda updated: updated.with_changes(name=cst.Name(name)))
    if alias.asname:
        return
    uses = source.uses(source.parents[alias], old)
    if uses is None or name in source.words or _may_be_taken_from(sources, source, old):
        source.change(alias, lambda updated: updated.with_changes(asname=cst.AsName(cst.Name(old))))
        return
    source.words.add(name)
    for use in uses:
        source.rename(use, name)


def _may_be_taken_from(sources: Sources, source: Source, name: str) -> bool:
    """Whether other code may reach the name through this module."""
    strings = (node.raw_value for node in source.nodes(cst.SimpleString))
    if source.path.stem == "__init__" or ("__all__" in source.words and name in strings):
        return True
    own = (package for package in sources.index.packages.values() if package.name != "vllm")
    holders = (set(p.holding(name)).intersection(p.holding(source.path.stem)) for p in own)
    return any(module.path != source.path for modules in holders for module in modules)
