"""How the plugin spells a value: as a dotted path, or as a literal. An entry has to say the same.

The tracer knows what a value is, but not by which name the loader can import it.
"""

import ast
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from hpu_patches.analysis.frames import Frame, Local, Site, start_of
from hpu_patches.analysis.modules import Module
from hpu_patches.analysis.scanner import module_frame
from hpu_patches.analysis.syntax import receiver_of, string
from hpu_patches.analysis.tracing.scopes import Scope

#: The methods that change a dict, a list or a set in place.
MUTATORS = frozenset(
    {"add", "append", "clear", "extend", "insert", "pop", "remove", "setdefault", "update"}
)
_LITERALS = (ast.Constant, ast.Dict, ast.List, ast.Tuple, ast.Set, ast.UnaryOp)


class Meaning(NamedTuple):
    """The dotted `path` that leads to a value, and its `literal` source, which is in `frame`.

    It is `doubtful` if the name may hold something else too, here or by the end of its module.
    """

    path: str | None = None
    literal: ast.expr | None = None
    frame: Frame | None = None
    doubtful: bool = False


@dataclass(frozen=True)
class Reader:
    """Reads the expressions of one frame. `bound` has the loop variables of one round."""

    frame: Frame
    bound: Mapping[str, Meaning] = field(default_factory=dict)
    #: Each name is worked out once. Otherwise every `if c: x = x.y` would double the work.
    known: dict[ast.Name, Meaning] = field(default_factory=dict)

    @classmethod
    def of_round(cls, site: Site, scope: Scope) -> "Reader":
        """A loop's variables are in doubt if its table is."""
        loops = [(g.node.iter, g.frame) for g in site.guards if isinstance(g.node, ast.For)]
        tables = (cls(frame).meaning(receiver_of(node) or node) for node, frame in loops)
        is_doubtful = any(table.doubtful for table in tables)
        items = {name: cls(frame).meaning(node) for name, (node, frame) in scope.names.items()}
        bound = {n: m._replace(doubtful=m.doubtful or is_doubtful) for n, m in items.items()}
        return cls(site.frame, bound)

    def meaning(self, node: ast.AST | None) -> Meaning:
        if isinstance(node, ast.Name):
            if node not in self.known:
                self.known[node] = Meaning()
                self.known[node] = self._name(node)
            return self.known[node]
        if isinstance(node, _LITERALS):
            return Meaning(literal=node, frame=self.frame)
        if isinstance(node, ast.Attribute):
            return _member(self.meaning(node.value), node.attr)
        if isinstance(node, ast.Subscript) and self.path(node.value) == "sys.modules":
            return Meaning(self.text(node.slice))
        if isinstance(node, ast.Call) and node.args:
            if getattr(node.func, "id", None) == "getattr" and len(node.args) > 1:
                return _member(self.meaning(node.args[0]), self.text(node.args[1]))
            if self.path(node.func) in ("importlib.import_module", "sys.modules.get"):
                name = self.text(node.args[0])
                return Meaning(name and self.frame.module.absolute(name))
        return Meaning()

    def path(self, node: ast.AST | None) -> str | None:
        return self.meaning(node).path

    def text(self, node: ast.AST | None) -> str | None:
        return string(self.meaning(node).literal)

    def _name(self, node: ast.Name) -> Meaning:
        home, reaching = _reaching(node, self.frame)
        meanings = [self._assigned(node.id, local, home) for local in reaching]
        # `except ImportError: module = None` says nothing of what the name is when it is used.
        meanings = [m for m in meanings if getattr(m.literal, "value", ...) is not None] or meanings
        if not meanings:
            return Meaning()
        last, is_own = meanings[-1], meanings[-1].path == f"{home.module.name}.{node.id}"
        is_rebound = is_own and home.locals[node.id][-1] is not reaching[-1]
        is_changed = last.literal is not None and node.id in _changed_names(home.module)
        is_mixed = len({meaning[:2] for meaning in meanings}) > 1
        return last._replace(doubtful=last.doubtful or is_rebound or is_changed or is_mixed)

    def _assigned(self, name: str, local: Local, home: Frame) -> Meaning:
        if local.origin == "import":
            return Meaning(home.module.absolute(local.source).replace(":", "."))
        if local.origin == "element":
            return self.bound.get(name, Meaning())
        own = None if home.parent else f"{home.module.name}.{name}"
        if (value := local.value) is None:
            return Meaning(own)
        reader = replace(self, frame=home)
        meaning = reader.meaning(value)
        for position in local.path:
            items = getattr(meaning.literal, "elts", [])
            meaning = reader.meaning(items[position]) if position < len(items) else Meaning()
        return meaning._replace(path=meaning.path or own)


def _reaching(name: ast.Name, frame: Frame) -> tuple[Frame, list[Local]]:
    """The frame that binds a name, and the assignments there that can reach this use of it."""
    for home in frame.chain:
        # A method does not see the names of its class.
        if name.id not in home.locals or (home.is_class and home is not frame):
            continue
        found = home.locals[name.id]
        if home.functions[:1] != frame.functions[:1]:
            hiding = [n for n, local in enumerate(found) if local.guards == home.guards]
        else:
            found = [local for local in found if local.start <= start_of(name)]
            hiding = [n for n, local in enumerate(found) if local.until >= name.lineno]
        if found:
            return home, found[max(hiding, default=0) :]
    return frame, []


def _member(owner: Meaning, name: str | None) -> Meaning:
    return Meaning(f"{owner.path}.{name}" if owner.path and name else None, doubtful=owner.doubtful)


def _changed_names(module: Module) -> set[str]:
    """The names whose container is changed in place somewhere in the module."""
    if _changed_names not in module.derived:
        holders = (
            getattr(site.node, "value", None)
            for site in module_frame(module).sites
            if isinstance(site.node, ast.Subscript) or getattr(site.node, "attr", "") in MUTATORS
        )
        names = {node.id for node in holders if isinstance(node, ast.Name)}
        statements = (site.statement for site in module_frame(module).sites)
        names |= {getattr(s.target, "id", "") for s in statements if isinstance(s, ast.AugAssign)}
        module.derived[_changed_names] = names
    return module.derived[_changed_names]
