"""The graph of imports and calls: what one site or statement leads to, going by names alone.

Whatever asks what runs at start-up, or what an entry leads to, walks these edges. Calls on objects
need the tracer, and are in `relations`.
"""

import ast
import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

from hpu_patches.analysis.frames import Frame, Site
from hpu_patches.analysis.modules import Module
from hpu_patches.analysis.outline import import_bindings
from hpu_patches.analysis.resolver import Index
from hpu_patches.analysis.scanner import frame_of, opened_by
from hpu_patches.analysis.symbols import Symbol
from hpu_patches.analysis.syntax import dotted, last_name

Node = TypeVar("Node", bound=Hashable)
CONSTRUCTORS = ("__init__", "__post_init__")


def reachable(
    starts: Iterable[Node], edges: Callable[[Node], Iterable[Node]], depth: int | None = None
) -> dict[Node, tuple[Node, ...]]:
    """Everything that the starts lead to, nearest first, each with the nodes on the way to it."""
    ways: dict[Node, tuple[Node, ...]] = dict.fromkeys(starts, ())
    for node in (queue := list(ways)):
        for following in edges(node) if len(ways[node]) != depth else ():
            if following not in ways:
                ways[following] = (*ways[node], node)
                queue.append(following)
    return ways


def imports_of(node: ast.AST, module: Module) -> list[str]:
    """Each `module` or `module:name` that a statement imports. Any other node has none."""
    if isinstance(node, ast.ImportFrom):
        return [module.absolute(source) for _, source in import_bindings(node)]
    return [alias.name for alias in node.names] if isinstance(node, ast.Import) else []


def imported_names(site: Site) -> list[str]:
    return imports_of(site.node, site.frame.module)


def leads_into(name: str, module: str) -> bool:
    """Whether importing a name imports the module, as the name itself or as a package of it."""
    return f"{name.replace(':', '.')}.".startswith(f"{module}.")


def packages_on_the_way(name: str) -> list[str]:
    """`a`, `a.b` and `a.b.c` for `a.b:c`, in the order in which Python tries them."""
    parts = re.split(r"[.:]", name)
    return [".".join(parts[:length]) for length in range(1, len(parts) + 1)]


def own_modules(index: Index, name: str) -> Iterator[Module]:
    """The plugin's modules that are imported on the way to a dotted name."""
    names = packages_on_the_way(name)
    if names[0] != "vllm" and (package := index.packages.get(names[0])):
        yield from filter(None, map(package.module, names))


def named_at(index: Index, node: ast.AST, frame: Frame) -> Symbol | None:
    """The definition behind a dotted name or `super().name`, through imports in functions too."""
    if isinstance(node, ast.Attribute):
        if last_name(node.value) == "super" and isinstance(node.value, ast.Call):
            cls = index.resolve(f"{frame.module.name}:{frame.qualname.rpartition('.')[0]}")
            return index.inherited(index.mro(cls)[1:], node.attr) if cls else None
        owner = named_at(index, node.value, frame)
        return owner and index.member(owner, node.attr)
    if not isinstance(node, ast.Name):
        return None
    local = next((f.locals[node.id][-1] for f in frame.functions if node.id in f.locals), None)
    if local is None:
        return index.name_in(frame.module, node.id)
    return index.resolve(frame.module.absolute(local.source)) if local.origin == "import" else None


def frame_called(index: Index, function: ast.AST, frame: Frame) -> Frame | None:
    """The body of the plugin's function behind a name, which may be a nested one."""
    for home in frame.functions:
        found = home.locals.get(dotted(function) or "", ())
        if len(found) == 1 and found[0].origin == "def":
            return opened_by(home.module, found[0].node)
    symbol = named_at(index, function, frame)
    return frame_of(symbol) if symbol and not symbol.is_upstream else None


def bodies(index: Index, symbol: Symbol) -> list[Symbol]:
    """The functions that a call of the symbol runs."""
    if symbol.kind != "class":
        return [symbol] if symbol.kind == "function" else []
    members = (index.member(symbol, name) for name in CONSTRUCTORS)
    return [member for member in members if member and member.kind == "function"]


def calls_in(function: Symbol) -> list[Site]:
    frame = frame_of(function)
    return [site for site in frame.sites if isinstance(site.node, ast.Call)] if frame else []
