"""A plugin's files as syntax trees that keep their layout, and the changes planned for them."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import libcst as cst
from libcst import metadata

from hpu_patches.analysis import Signature, Symbol
from hpu_patches.analysis.tracing.tracer import Tracer
from hpu_patches.analysis.view import Setting
from hpu_patches.repair.successors import Lineage, Successor
from hpu_patches.rules.evidence import Spot

Node = TypeVar("Node", bound=cst.CSTNode)


class Refitting(NamedTuple):
    """A function's parameters before and after the edit, without `self`."""

    function: Symbol
    was: Signature
    now: Signature
    renames: Mapping[str, str]
    is_bound: bool


class Source:
    """One file. Changes are planned on the tree as it was read, and made in one pass at the end."""

    def __init__(self, path: Path, module: cst.Module) -> None:
        self.path, self.module = path, module
        wrapper = metadata.MetadataWrapper(module, unsafe_skip_copy=True)
        self.positions = wrapper.resolve(metadata.PositionProvider)
        self.scopes = wrapper.resolve(metadata.ScopeProvider)
        self.parents = wrapper.resolve(metadata.ParentNodeProvider)
        self._lines = module.code.replace("\r\n", "\n").split("\n")
        self.changes: dict[cst.CSTNode, list[Callable[[Any], Any]]] = defaultdict(list)
        #: For an import, the statements to put after it.
        self.followers: dict[cst.CSTNode, list[cst.BaseSmallStatement]] = defaultdict(list)
        #: For a name in a `from` import, the module to take it from.
        self.origins: dict[cst.ImportAlias, str] = {}
        #: The names that are in use, or that a planned change binds.
        self.words = {node.value for node in self.nodes(cst.Name)}

    def nodes(self, kind: type[Node], inside: cst.CSTNode | None = None) -> Iterator[Node]:
        for node in self.positions:
            if isinstance(node, kind) and (inside is None or inside in self.ancestors(node)):
                yield node

    def ancestors(self, node: cst.CSTNode) -> Iterator[cst.CSTNode]:
        while node in self.parents:
            node = self.parents[node]
            yield node

    def line(self, node: cst.CSTNode) -> int:
        return self.positions[node].start.line

    def at(self, spot: Spot, kind: type[Node]) -> Node | None:
        """The smallest node of a kind that holds the end of a spot."""
        line = "".join(self._lines[spot.end_line - 1 : spot.end_line])
        end = spot.end_line, len(line.encode()[: spot.end_column].decode(errors="ignore"))
        spans = ((node, self.positions[node]) for node in self.nodes(kind))
        around = [
            (node, (span.end.line, span.end.column, -span.start.line, -span.start.column))
            for node, span in spans
            if (span.start.line, span.start.column) < end <= (span.end.line, span.end.column)
        ]
        return min(around, key=lambda pair: pair[1])[0] if around else None

    def change(self, node: Node, change: Callable[[Node], cst.CSTNode]) -> None:
        self.changes[node].append(change)

    def rename(self, node: cst.Name, name: str) -> None:
        self.change(node, lambda updated: updated.with_changes(value=name))

    def bindings(self, node: cst.Name) -> list[metadata.Assignment]:
        """The statements that bind a name where it is used, `import a.b` for `a` included."""
        scope = self.scopes.get(node)
        found = scope[node.value] if scope else ()
        own = (item for item in found if isinstance(item, metadata.Assignment))
        return sorted(own, key=lambda item: self.line(item.node))

    def uses(self, place: cst.CSTNode, name: str) -> list[cst.Name] | None:
        """Each use of a name that is bound once, at `place`. None if they cannot all be renamed."""
        scope = self.scopes.get(place)
        bindings = list(scope.assignments[name]) if scope else []
        nodes = [access.node for binding in bindings for access in binding.references]
        names = [node for node in nodes if isinstance(node, cst.Name)]
        return names if len(bindings) == 1 and len(names) == len(nodes) else None


class Sources:
    """The files that edits have asked for."""

    def __init__(self, lineage: Lineage) -> None:
        self.lineage, self.index = lineage, lineage.new
        self.reviews: list[tuple[Path, int, str]] = []
        #: The parameters that each function gains, by upstream's names.
        self.gained: dict[cst.FunctionDef, list[str]] = {}
        self.refittings: list[Refitting] = []
        #: The files that cannot be edited, each with the cause.
        self.refused: dict[Path, str] = {}
        self._files: dict[Path, Source | None] = {}

    @contextmanager
    def handling(self, path: Path) -> Iterator[None]:
        """Note why a file cannot be edited, and go on with the others."""
        try:
            yield
        except RecursionError:
            self.refused[path] = "it is nested too deeply, or joins too many strings"
        except cst.ParserSyntaxError as error:
            self.refused[path] = f"line {error.raw_line}: {error.message}"
        except (OSError, ValueError, SyntaxError) as error:
            self.refused[path] = str(error)

    @cached_property
    def tracer(self) -> Tracer:
        return Tracer(Setting(list(self.index.packages.values())))

    def file(self, path: Path) -> Source | None:
        if path not in self._files:
            self._files[path] = None
            with self.handling(path):
                self._files[path] = _read(path)
        return self._files[path]

    def function(self, symbol: Symbol | None) -> tuple[Source, cst.FunctionDef] | None:
        """One of the plugin's functions in its file."""
        if not (symbol and symbol.module and symbol.binding) or symbol.is_upstream:
            return None
        source = self.file(symbol.module.path)
        for node in source.nodes(cst.FunctionDef) if source else ():
            if source and source.line(node.name) == symbol.binding.line:
                return source, node
        return None

    def review(self, source: Source, node: cst.CSTNode, text: str) -> None:
        self.reviews.append((source.path, source.line(node), text))

    def review_successor(
        self, source: Source, node: cst.CSTNode, name: str, found: Successor
    ) -> None:
        if not found.sure:
            self.review(source, node, found.about(f"`{name}`"))

    def changed(self) -> list[Source]:
        return [s for s in self._files.values() if s and (s.changes or s.origins or s.followers)]


def dotted(node: cst.CSTNode | None) -> str | None:
    """`a.b.c` for a chain of attributes on a name, else None."""
    if isinstance(node, cst.Name):
        return node.value
    if isinstance(node, cst.Attribute) and (owner := dotted(node.value)):
        return f"{owner}.{node.attr.value}"
    return None


def _read(path: Path) -> Source:
    content = path.read_bytes()
    module = cst.parse_module(content)
    if module.bytes != content:
        raise ValueError("its layout would not be written back as it is")
    return Source(path, module)
