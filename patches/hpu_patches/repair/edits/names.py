"""Spell an attribute, or a dotted name in a string, as the release has it."""

import libcst as cst

from hpu_patches.repair.edits.destinations import destination
from hpu_patches.repair.edits.source import Source, Sources
from hpu_patches.repair.successors import module_move
from hpu_patches.rules.evidence import Gone

_String = cst.SimpleString | cst.ConcatenatedString


def respell(sources: Sources, gone: Gone) -> bool:
    source = sources.file(gone.spot.file) if gone.spot else None
    node = source.at(gone.spot, cst.BaseExpression) if source and gone.spot else None  # type: ignore[type-abstract]
    if source is None or node is None:
        return False
    parent = source.parents[node]
    if isinstance(parent, cst.ConcatenatedString) or getattr(parent, "attr", None) is node:
        node = parent  # type: ignore[assignment]
    module, _, qualname = (gone.earlier or gone.target).partition(":")
    name = qualname.rpartition(".")[2]
    if isinstance(node, cst.Call):  # Such as `getattr(x, "name")`.
        node = next((a.value for a in node.args if _text(a.value) == name), node)
    if isinstance(node, _String) and _text(node) != name:
        return _respell_path(sources, source, node, gone)
    if isinstance(node, cst.Attribute) and node.attr.value == qualname:
        return respell_member(sources, source, node, module, gone.target.partition(":")[0])
    found = sources.lineage.of(gone.earlier or gone.target)
    new = sources.index.resolve(found.replacement) if found.replacement else None
    owner = gone.target.removesuffix(name)
    if new is None or sources.index.resolve(owner + new.name) != new:
        return False
    if isinstance(node, _String):
        _replace_text(source, node, new.name)
    elif isinstance(node, cst.Attribute) and node.attr.value == name:
        source.rename(node.attr, new.name)
    else:
        return False
    sources.review_successor(source, node, name, found)
    return True


def respell_member(
    sources: Sources, source: Source, node: cst.Attribute, old: str, new: str
) -> bool:
    """Edit `module.name`, where the module was `old` and is now `new`."""
    if node.attr in source.changes:
        return True
    name = node.attr.value
    found = destination(sources.lineage, old, name, new)
    if found is None:
        return False
    if found.module != new:
        local = _imported(source, node, found.module)
        if local is None:
            return False
        source.change(node, lambda updated: updated.with_changes(value=cst.Name(local)))
    source.rename(node.attr, found.name)
    sources.review_successor(source, node, name, found.successor)
    return True


def _imported(source: Source, use: cst.BaseExpression, module: str) -> str | None:
    """Import a module right after the one that `use` starts from, which may be late on purpose."""
    while isinstance(use, cst.Attribute):
        use = use.value
    bindings = source.bindings(use) if isinstance(use, cst.Name) else []
    if not bindings or not isinstance(anchor := bindings[0].node, (cst.Import, cst.ImportFrom)):
        return None
    package, _, name = module.rpartition(".")
    local = module.replace(".", "_") if name in source.words else name
    line = cst.parse_statement(f"from {package} import {name}" + f" as {local}" * (local != name))
    (statement,) = cst.ensure_type(line, cst.SimpleStatementLine).body
    if not any(statement.deep_equals(other) for other in source.followers[anchor]):
        source.followers[anchor].append(statement)
    return local


def _respell_path(sources: Sources, source: Source, node: _String, gone: Gone) -> bool:
    """Edit `"vllm.a.b"`, `"vllm.a.b.C"` or `"vllm.a.b:C.d"`."""
    text, module = _text(node) or "", gone.target.partition(":")[0]
    if text == module:
        move = module_move(sources.lineage, module, gone.used)
        if move.host is None or len(move.served) < len(move.names):
            return False
        _replace_text(source, node, move.host)
        sources.review_successor(source, node, module, move.successor)
        return True
    if not text.startswith((f"{module}.", f"{module}:")):
        return False
    separator, (name, *rest) = text[len(module)], text[len(module) + 1 :].split(".")
    if "." in gone.target.partition(":")[2]:
        found = sources.lineage.of(gone.earlier or gone.target)
        if not (found.replacement and rest):
            return False
        path, name, rest[0] = (
            f"{module}{separator}{name}",
            rest[0],
            found.replacement.rpartition(".")[2],
        )
    elif moved := destination(sources.lineage, module, name, module):
        path, found = f"{moved.module}{separator}{moved.name}", moved.successor
    else:
        return False
    _replace_text(source, node, ".".join([path, *rest]))
    sources.review_successor(source, node, name, found)
    return True


def _text(node: cst.CSTNode) -> str | None:
    value = node.evaluated_value if isinstance(node, _String) else None
    return value if isinstance(value, str) else None


def _replace_text(source: Source, node: _String, text: str) -> None:
    quote = node.quote if isinstance(node, cst.SimpleString) else '"'
    source.change(node, lambda _: cst.SimpleString(f"{quote}{text}{quote}", node.lpar, node.rpar))
