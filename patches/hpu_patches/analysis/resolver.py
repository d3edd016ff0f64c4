"""Resolve names across modules and classes, as Python would at run time."""

import ast
import builtins
from collections.abc import Iterable, Iterator

from hpu_patches.analysis import facts, uses
from hpu_patches.analysis.facts import Role
from hpu_patches.analysis.foreign import MARKERS, foreign_members
from hpu_patches.analysis.lazy import lazy_sources
from hpu_patches.analysis.memo import Memo, Reads, remembered
from hpu_patches.analysis.modules import Module, Package
from hpu_patches.analysis.outline import ANY_NAME, Binding
from hpu_patches.analysis.records import generates_init, record_signature
from hpu_patches.analysis.symbols import Symbol, unknown
from hpu_patches.analysis.syntax import dotted
from hpu_patches.contracts.calls import Signature

_NOT_THE_DEFINITION = {"overload", "setter", "deleter"}


class Index:
    """Lookups over some packages. Every name in any other package is `unknown`."""

    def __init__(self, packages: Iterable[Package], reads: Reads | None = None) -> None:
        self.packages = {package.name: package for package in packages}
        self.memo = Memo(reads)

    def module(self, name: str) -> Symbol | None:
        package = self.packages.get(name.partition(".")[0])
        if package is None or package.is_built(name):
            return unknown(name)
        module = package.module(name)
        return Symbol("module", name, module) if module else None

    def resolve(self, target: str) -> Symbol | None:
        """Look up `module` or `module:qualified.name`. None means that it does not exist."""
        module, _, qualname = target.partition(":")
        symbol = self.module(module)
        for name in qualname.split(".") if qualname else ():
            symbol = symbol and self.member(symbol, name)
        return symbol

    def member(self, owner: Symbol, name: str) -> Symbol | None:
        """Look up `owner.name`. A class's members include those that are set on `self`."""
        if owner.kind == "module":
            # In a cycle of imports, or in a package that imports it, this is a submodule.
            return self._module_member(owner, name) or self._submodule(owner, name)
        if owner.kind == "class":
            return self._class_member(owner, name)
        return unknown(owner.child_target(name))

    @remembered()
    def name_in(self, module: Module, name: str) -> Symbol | None:
        """What a dotted name means in a module's own code, its annotations included."""
        first, _, last = name.rpartition(".")
        if first:
            owner = self.name_in(module, first)
            return owner and self.member(owner, last)
        if bindings := self.bindings(module, name):
            return self._choose(Symbol("module", module.name, module), name, bindings)
        found = self._starred(module, name)
        if hasattr(builtins, name) and (found is None or found.kind == "unknown"):
            return unknown(f"builtins:{name}")
        return found

    def bindings(self, module: Module, name: str) -> list[Binding]:
        """The statements that bind a name at a module's top level."""
        if not module.is_upstream:
            self.memo.reads.note("binds", f"{module.name}:{name}")
        return module.scope.get(name, [])

    def mro(self, cls: Symbol) -> list[Symbol]:
        """The class and its ancestors. Those that are outside the index or gone are `unknown`."""
        return self._mro(cls) or [cls]

    def bases(self, cls: Symbol) -> list[Symbol]:
        if cls.module is None or cls.binding is None:
            return []
        found = []
        for name in cls.binding.bases:
            base = self.name_in(cls.module, name)
            if base == cls:  # class Worker(Worker), over an import of the same name.
                earlier = [b for b in self.bindings(cls.module, name) if b.line < cls.binding.line]
                base = self._choose(Symbol("module", cls.module.name, cls.module), name, earlier)
            usable = base and base.kind in ("class", "unknown")
            found.append(base if base and usable else unknown(f"{ANY_NAME}:{name}"))
        return found

    def inherited(self, lineage: list[Symbol], name: str) -> Symbol | None:
        """Look a member up along part of a method resolution order, as `super()` does."""
        attribute = None
        for cls in lineage:
            if found := self.own_member(cls, name):
                if found.kind != "attribute":
                    return found
                attribute = attribute or found
        if attribute or not lineage:
            return attribute
        may_exist = name.startswith("__") and name.endswith("__")
        for cls in lineage:
            if cls.kind == "class":
                may_exist |= ANY_NAME in cls.scope or "__getattr__" in cls.scope
            else:
                members = foreign_members(cls.target)
                may_exist |= members is None or name in members
        return unknown(lineage[0].child_target(name)) if may_exist else None

    def own_member(self, cls: Symbol, name: str) -> Symbol | None:
        """A member that this very class or module defines."""
        module = cls.module if cls.kind == "module" else None
        bindings = self.bindings(module, name) if module else cls.scope.get(name)
        return self._choose(cls, name, bindings) if bindings else None

    def constructor(self, lineage: list[Symbol]) -> Symbol | None:
        """What takes the arguments of `lineage[0](...)`: an `__init__`, or a record class."""
        for position, cls in enumerate(lineage):
            if cls.kind != "class":
                if cls.target not in MARKERS:
                    return None
            elif found := self.own_member(cls, "__init__"):
                return found
            elif generates_init(lineage[position : position + 1] + self.mro(cls)[1:]):
                return cls
        return None

    @remembered()
    def signature(self, symbol: Symbol) -> Signature | None:
        """A function's parameters as written (with `self`), or those of calling a class."""
        return self._signature(symbol)

    def caller_signature(self, symbol: Symbol) -> Signature | None:
        """The parameters that a caller fills, on an instance if this is a method."""
        signature = self.signature(symbol)
        is_method = symbol.kind == "function" and symbol.owner is not None
        is_bound = is_method and "staticmethod" not in symbol.decorators
        return signature.bound() if signature and is_bound else signature

    def subclasses(self, cls: Symbol) -> list[Symbol]:
        """Every top-level class that derives from this one, at any depth."""
        found = [cls]
        for base in found:
            found += [child for child in self.children(base) if child not in found]
        return found[1:]

    def children(self, cls: Symbol) -> Iterator[Symbol]:
        """The top-level classes that derive from this one directly."""
        modules = self.mentioning("reads", cls.name)
        if cls.package == "vllm":
            modules = [*uses.deriving_from(self.packages["vllm"], cls.name), *modules]
        for module in modules:
            yield from self._children(module, cls)

    def definitions_named(self, name: str, near: str = "") -> Iterator[Symbol]:
        """Whatever vLLM defines under this name, at a module's top level or in a class.

        The files that hold the word `near` come first.
        """
        vllm = self.packages["vllm"]
        first = set(vllm.words.holders(near))
        modules = sorted(vllm.holding(name), key=lambda module: module.name not in first)
        for module, classes in uses.definers(modules, name):
            here = Symbol("module", module.name, module)
            for owner in (here, *(self.name_in(module, outer) for outer in classes)):
                found = Index.own_member(self, owner, name) if owner else None
                if found and found.module is module and found.name == name:
                    yield found

    def mentioning(self, role: Role, word: str) -> list[Module]:
        """The plugin's modules that use a word in this way."""
        self.memo.reads.note(role, word)
        own = (package for package in self.packages.values() if package.name != "vllm")
        return [module for package in own for module in facts.mentions(package, role, word)]

    def is_live(self, module: Module, binding: Binding) -> bool:
        """Whether a binding can take effect. A subclass that knows the release can say no."""
        return True

    @remembered()
    def _class_member(self, cls: Symbol, name: str) -> Symbol | None:
        return self.inherited(self.mro(cls), name)

    @remembered()
    def _mro(self, cls: Symbol) -> list[Symbol] | None:
        bases = self.bases(cls)
        merged = _linearize([*(list(self.mro(base)) for base in bases), bases])
        return [cls, *(base for base in merged if base != cls)]

    def _children(self, module: Module, base: Symbol) -> Iterator[Symbol]:
        spellings = {base.name} | {
            name
            for name, bindings in module.scope.items()
            if any(binding.detail.endswith(f":{base.name}") for binding in bindings)
        }
        for name, bindings in module.scope.items():
            if any(text.rpartition(".")[2] in spellings for b in bindings for text in b.bases):
                cls = self.name_in(module, name)
                if cls and cls.module is module and base in self.bases(cls):
                    yield cls

    def _signature(self, symbol: Symbol) -> Signature | None:
        if symbol.kind != "class":
            return Signature.of(symbol.header) if symbol.header else None
        constructor = self.constructor(self.mro(symbol))
        if constructor is None or constructor.kind != "class":
            signature = self.signature(constructor) if constructor else None
            return signature.bound() if signature else None
        lineage = self.mro(constructor)
        if any(cls.kind != "class" and foreign_members(cls.target) is None for cls in lineage):
            return None
        return record_signature(lineage)

    def _submodule(self, owner: Symbol, name: str) -> Symbol | None:
        is_package = owner.kind == "module" and owner.module and owner.module.is_package
        return self.module(f"{owner.target}.{name}") if is_package else None

    @remembered()
    def _module_member(self, owner: Symbol, name: str) -> Symbol | None:
        module = owner.module
        assert module is not None
        bindings = self.bindings(module, name)
        real = [b for b in bindings if not b.typing_only and b.kind != "annotation"]
        found = self._choose(owner, name, real) or self._submodule(owner, name)
        if found := found or self._starred(module, name):
            return found
        if "__getattr__" in module.scope and (sources := lazy_sources(module, name)) is not None:
            served = (s for s in map(self.resolve, sources) if s and s.kind != "unknown")
            found = self._choose(owner, name, bindings) or next(served, None)
            return found or unknown(owner.child_target(name))
        # A bare annotation is usually filled in by a function, through `global`.
        if any(b.kind == "annotation" and not b.typing_only for b in bindings):
            return self._choose(owner, name, bindings)
        is_builtin = name in ("__name__", "__file__", "__dict__", "__doc__", "__path__", "__spec__")
        return unknown(owner.child_target(name)) if is_builtin or ANY_NAME in module.scope else None

    def _starred(self, module: Module, name: str) -> Symbol | None:
        doubt = None
        for binding in module.scope.get("*", ()) if not name.startswith("_") else ():
            found = self.resolve(module.absolute(binding.detail).removesuffix("*") + name)
            if found and found.kind != "unknown":
                return found
            doubt = doubt or found
        return doubt

    def _choose(self, owner: Symbol, name: str, bindings: list[Binding]) -> Symbol | None:
        """Pick the binding that counts: the last plain one, or the first branch that resolves."""
        module = owner.module
        assert module is not None
        live = [b for b in bindings if not b.conditions or self.is_live(module, b)]
        ranked = sorted(live, key=_rank)
        doubt = None
        for binding in ranked:
            if binding.kind == "import":
                found = self.resolve(module.absolute(binding.detail))
            else:
                found = self._defined(owner, name, binding, tuple(live))
            if found and found.kind != "unknown":
                return doubt if doubt and found.kind == "variable" else found
            doubt = doubt or found
        # The name is bound, by an import that fails. That is a fault of the importing module.
        return doubt or (unknown(owner.child_target(name)) if ranked else None)

    def _defined(
        self, owner: Symbol, name: str, binding: Binding, bindings: tuple[Binding, ...]
    ) -> Symbol:
        module = owner.module
        assert module is not None
        if binding.kind == "variable" and len(bindings) == 1 and owner.kind == "module":
            node = module.statement(binding)
            value = dotted(node.value) if isinstance(node, (ast.Assign, ast.AnnAssign)) else None
            other = self.name_in(module, value) if value else None
            if other and other.kind in ("class", "function", "module") and not other.owner:
                return other
        kind = "variable" if binding.kind == "annotation" else binding.kind
        inside = owner if owner.kind == "class" else None
        target = owner.child_target(name)
        return Symbol(kind, target, module, binding, bindings, inside)  # type: ignore[arg-type]


def _rank(binding: Binding) -> tuple[int, int]:
    if binding.kind in ("class", "function"):
        if not _NOT_THE_DEFINITION.isdisjoint(binding.decorators):
            return 3, binding.line
        return (1, binding.line) if binding.conditions or binding.column > 4 else (0, -binding.line)
    if binding.kind == "attribute":
        return (4 if binding.detail == "__init__" else 5), binding.line
    return (1 if binding.kind == "import" else 2), binding.line


def _linearize(lineages: list[list[Symbol]]) -> list[Symbol]:
    """Python's C3 merge. Where there is no consistent order, the leftmost class comes first."""
    merged: list[Symbol] = []
    while lineages := [lineage for lineage in lineages if lineage]:
        heads = [lineage[0] for lineage in lineages]
        free = (head for head in heads if not any(head in other[1:] for other in lineages))
        merged.append(next(free, heads[0]))
        lineages = [[cls for cls in lineage if cls != merged[-1]] for lineage in lineages]
    return merged
