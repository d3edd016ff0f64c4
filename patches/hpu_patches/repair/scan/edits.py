"""The plugin's files once its lines have become entries, and its entry points start the loader."""

from pathlib import Path
from typing import Any

import libcst as cst
import libcst.matchers as m

from hpu_patches.analysis import Module
from hpu_patches.errors import InputError
from hpu_patches.repair.scan.draft import Draft
from hpu_patches.repair.scan.leftovers import marked
from hpu_patches.repair.scan.removal import Removal
from hpu_patches.repair.scan.render import as_yaml
from hpu_patches.sources import Release
from hpu_patches.sources.entry_points import GENERAL_GROUP, PLATFORM_GROUP

MANIFEST_FILE = "patches.yaml"
LOADER_MODULE = "patch_manifest"
_ORDER_COMMENT = "noqa: F401 (its patches come first)"
_LOADER = '''\
"""Applies {manifest}. {prefix}_DISABLE and {prefix}_OVERLAY steer it."""

from pathlib import Path

from hpu_patches import Plugin

plugin = Plugin(Path(__file__).with_name("{manifest}"), env_prefix="{prefix}")
'''


def home_of(draft: Draft) -> tuple[str, Path]:
    """The package that gets the manifest, and its folder: the outermost around the entry points."""
    functions = [function for group in draft.entry_points.values() for function in group]
    modules = [*(f.module for f in functions), *(e.sources[0].module for e in draft.entries)]
    module = next(filter(None, modules))
    parts = module.name.split(".")[: None if module.is_package else -1]
    if not parts:
        raise InputError(
            f"--diff needs a package to put the manifest in, and {module.file} is in none."
        )
    folder = module.path.parent
    for depth in range(1, len(parts)):
        if ((outer := folder.parents[len(parts) - depth - 1]) / "__init__.py").is_file():
            return ".".join(parts[:depth]), outer
    return ".".join(parts), folder


def edited_files(draft: Draft, release: Release) -> dict[Path, bytes]:
    """The new content of each file that changes or is added. Nothing is written."""
    if not draft.entries:
        return {}
    package, folder = home_of(draft)
    manifest, loader = folder / MANIFEST_FILE, folder / f"{LOADER_MODULE}.py"
    for path in (manifest, loader):
        if path.exists() and path.stat().st_size:
            raise InputError(
                f"{path} exists, and --diff would replace it. If the plugin has been migrated, "
                "scan it without --diff, and move the new entries by hand."
            )
    prefix = package.replace(".", "_").upper()
    files = {loader: _LOADER.format(manifest=MANIFEST_FILE, prefix=prefix).encode()}
    # An empty one is there if the shell is sending our output into it.
    if not manifest.exists():
        files[manifest] = f"{as_yaml(draft)}\n".encode()
    functions = (function for group in draft.entry_points.values() for function in group)
    modules = {source.module for entry in draft.entries for source in entry.sources}
    for module in modules | {function.module for function in functions if function.module}:
        try:
            tree = cst.MetadataWrapper(cst.parse_module(module.content), unsafe_skip_copy=True)
        except cst.ParserSyntaxError as error:
            raise InputError(
                f"{module.path}:{error.raw_line}: cannot edit it: {error.message}"
            ) from None
        edited = tree.visit(Removal(module, draft.entries))
        files[module.path] = _with_loader(edited, module, draft, package).bytes
    return (
        files | marked(as_yaml(draft), draft.modules, files, release) if draft.is_whole else files
    )


def _with_loader(tree: cst.Module, module: Module, draft: Draft, package: str) -> cst.Module:
    """Each entry point of the module arms its phase as it returns.

    An armed entry imports its implementation, so arming any earlier would change the order in
    which the plugin's modules run, and with it the order of the lines that stay.
    """
    body = list(tree.body)
    for position, node in enumerate(body):
        if not isinstance(node, cst.FunctionDef):
            continue
        target = f"{module.name}:{node.name.value}"
        groups = [
            g for g, found in draft.entry_points.items() if any(f.target == target for f in found)
        ]
        if not groups:
            continue
        node = _around(node, [f"from {package} import {LOADER_MODULE}"], [])
        if PLATFORM_GROUP in groups and draft.platform:
            body[position] = node.with_changes(body=node.body.visit(_Returns()))
            continue
        lines = [f"{LOADER_MODULE}.plugin.register()"]
        if groups == [GENERAL_GROUP]:
            lines = [f"import {name}  # {_ORDER_COMMENT}" for name in draft.imported_first]
            lines.append(f"{LOADER_MODULE}.plugin.load_general_plugins()")
        node = node.with_changes(body=node.body.visit(_BeforeReturns(lines)))
        body[position] = node if _returns(node.body.body[-1]) else _around(node, [], lines)
    return tree.with_changes(body=body)


def _returns(line: cst.CSTNode) -> bool:
    statements = (
        line.body if isinstance(line, (cst.SimpleStatementLine, cst.SimpleStatementSuite)) else []
    )
    return any(isinstance(statement, cst.Return) for statement in statements)


def _around(function: cst.FunctionDef, first: list[str], last: list[str]) -> cst.FunctionDef:
    block = function.body
    if isinstance(block, cst.SimpleStatementSuite):
        block = cst.IndentedBlock([cst.SimpleStatementLine(block.body)], block.trailing_whitespace)
    start = int(function.get_docstring() is not None)
    body = [*block.body[:start], *map(cst.parse_statement, first), *block.body[start:]]
    body += map(cst.parse_statement, last)
    return function.with_changes(body=block.with_changes(body=body))


class _BeforeReturns(cst.CSTTransformer):
    def __init__(self, lines: list[str]) -> None:
        super().__init__()
        self._lines = list(map(cst.parse_statement, lines))

    def visit_FunctionDef(self, node: cst.FunctionDef) -> bool:
        return False

    def leave_SimpleStatementLine(self, original_node: Any, updated_node: Any) -> Any:
        return cst.FlattenSentinel([*self._lines * _returns(updated_node), updated_node])

    def leave_SimpleStatementSuite(self, original_node: Any, updated_node: Any) -> Any:
        if not _returns(updated_node):
            return updated_node
        lines = [*self._lines, cst.SimpleStatementLine(updated_node.body)]
        return cst.IndentedBlock(lines, updated_node.trailing_whitespace)


class _Returns(cst.CSTTransformer):
    """Has the loader give the name of the platform class, wherever the function did."""

    def visit_FunctionDef(self, node: cst.FunctionDef) -> bool:
        return False

    def leave_Return(self, original_node: cst.Return, updated_node: cst.Return) -> cst.Return:
        return updated_node.with_changes(value=self._result(updated_node.value))

    def _result(self, node: Any) -> Any:
        if isinstance(node, cst.IfExp):
            return node.with_changes(body=self._result(node.body), orelse=self._result(node.orelse))
        if node is None or m.matches(node, m.Name("None")):
            return node
        return cst.parse_expression(f"{LOADER_MODULE}.plugin.register()")
