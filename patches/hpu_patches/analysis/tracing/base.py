"""What every part of the tracer may ask of the whole, and the lookups that need no evaluation."""

import ast
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator, Mapping
from operator import attrgetter

from hpu_patches.analysis import Module, Symbol, facts
from hpu_patches.analysis.facts import Role
from hpu_patches.analysis.frames import Frame, Guard, Local, Site, start_of
from hpu_patches.analysis.memo import Reads
from hpu_patches.analysis.outline import Binding
from hpu_patches.analysis.scanner import module_frame
from hpu_patches.analysis.tracing.annotations import annotated
from hpu_patches.analysis.tracing.values import Instance, Named, Super, Value, instance_of, options
from hpu_patches.analysis.view import Setting, View

#: The modules that run, each with the qualified names of its definitions that do not.
Live = Mapping[str, Collection[str]]


# A name that may come from more assignments than this is unknown, which keeps time linear.
_MAX_REACHING = 32


class Tracing(ABC):
    """One release's answers about the plugin's code and vLLM's. `Tracer` completes it."""

    def __init__(
        self, setting: Setting, reads: Reads | None = None, live: Live | None = None
    ) -> None:
        self.setting = setting
        self.index = View(setting, reads, self.binding_is_live)
        self.memo = self.index.memo
        self.vllm = self.index.packages["vllm"]
        self._live = live

    @abstractmethod
    def value(self, node: ast.AST, frame: Frame) -> Value:
        """What an expression stands for."""

    @abstractmethod
    def assigned(self, local: Local, frame: Frame) -> Value:
        """What one assignment puts into its name."""

    @abstractmethod
    def supplied(self, owner: Symbol, name: str) -> Value:
        """The function that the plugin sets on a class or a module which lacks the name."""

    @abstractmethod
    def holds(self, guard: Guard) -> bool | None:
        """Whether a guard lets its code run, if the release alone decides that."""

    @abstractmethod
    def binding_is_live(self, module: Module, binding: Binding) -> bool:
        """Whether the tests around a binding let it take effect."""

    def can_run(self, guards: Iterable[Guard]) -> bool:
        """Whether the code is reached, and an assignment in it takes effect."""
        return all(self.holds(guard) is not False for guard in guards)

    def is_live(self, site: Site) -> bool:
        """Whether the manifest leads to a site of the plugin's, and replaces nothing around it."""
        if self._live is None:
            return True
        dead = self._live.get(site.frame.module.name)
        if not dead:
            return dead is not None
        own = getattr(site.node, "name", None)
        names = [
            f"{site.frame.qualname}.{own}".lstrip("."),
            *(f.qualname for f in site.frame.chain),
        ]
        return not any(name in dead for name in names)

    def own_sites(self, role: Role, word: str) -> Iterator[Site]:
        """The plugin's live sites that use a word in this role."""
        for module in self.index.mentioning(role, word):
            if self._live is None or module.name in self._live:
                yield from filter(self.is_live, facts.sites_of(module, role, word))

    def symbol(self, node: ast.AST, frame: Frame) -> Symbol | None:
        """The definition that a name or an attribute refers to, even if it is a variable."""
        if isinstance(node, ast.Attribute):
            return self.lookup(self.value(node.value, frame), node.attr)
        if not isinstance(node, ast.Name):
            return None
        home, assignments = self.reaching(node, frame)
        if home is None or home.parent is None:
            return self.index.name_in(frame.module, node.id)
        imports = (local.source for local in assignments if local.origin == "import")
        return next(filter(None, (self.imported(source, frame) for source in imports)), None)

    def imported(self, source: str, frame: Frame) -> Symbol | None:
        return self.index.resolve(frame.module.absolute(source))

    def lookup(self, owner: Value, name: str) -> Symbol | None:
        """The member that `owner.name` finds. None if it is missing, or `owner` is unknown."""
        for option in options(owner):
            if isinstance(option, Super):
                found = self.index.inherited(list(option.lineage), name)
            elif isinstance(option, (Named, Instance)):
                found = self.index.member(option.symbol, name)
            else:
                continue
            if found:
                return found
        return None

    def reaching(self, node: ast.Name, frame: Frame) -> tuple[Frame | None, list[Local]]:
        """The frame that a name lives in, and the assignments that can reach this use.

        There is no frame for a global, unless top-level code reads one that it assigns repeatedly.
        """
        for home in frame.chain:
            found = home.locals.get(node.id)
            if not found or (home.is_class and home is not frame):
                continue
            if home.parent is None:
                if frame.functions or not _varies(found):
                    break
                self.index.bindings(home.module, node.id)
            # A closure may be called after any of them, and a loop may come round from a later one.
            is_closure = frame.functions and frame.functions[0] not in home.chain
            earlier = [] if is_closure else self._before(node, found)
            if earlier or not home.is_class:
                return home, earlier or self._running(found)
        return None, []

    def _before(self, node: ast.Name, found: list[Local]) -> list[Local]:
        """The assignments above a use, back to one that hides those above it."""
        earlier: list[Local] = []
        for at in reversed(range(bisect_right(found, start_of(node), key=attrgetter("start")))):
            if len(earlier) == _MAX_REACHING:
                return [Local("other", node), *earlier[::-1]]
            if len(found) == 1 or self.can_run(found[at].guards):
                earlier.append(found[at])
                if node.lineno <= found[at].until:
                    break
        return earlier[::-1]

    def _running(self, found: list[Local]) -> list[Local]:
        if len(found) > _MAX_REACHING:
            return [Local("other", found[0].node)]
        return [local for local in found if len(found) == 1 or self.can_run(local.guards)]

    def bound_to(self, node: ast.Name, frame: Frame) -> tuple[Frame, list[Local]]:
        """Like `reaching`, but a global of the plugin's comes with all of its assignments."""
        home, assignments = self.reaching(node, frame)
        return (home, assignments) if home else self.global_assignments(frame.module, node.id)

    def global_assignments(self, module: Module, name: str) -> tuple[Frame, list[Local]]:
        self.index.bindings(module, name)
        home = module_frame(module)
        return home, home.locals.get(name, [])

    def annotation(self, node: ast.expr | None, frame: Frame) -> Value:
        """The value that an annotation promises."""
        promised = annotated(self.index, node, frame.module)
        if promised is None and isinstance(node, ast.Name) and self.reaching(node, frame)[0]:
            return instance_of(self.value(node, frame))  # A class imported inside a function.
        return promised


def _varies(found: list[Local]) -> bool:
    is_repeated = len(found) > 1 and any(local.origin == "value" for local in found)
    return is_repeated or found[0].origin == "element"
