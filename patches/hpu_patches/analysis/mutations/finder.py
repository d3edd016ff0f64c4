"""Pick the mutations out of a module's sites. The tracer finds the assignments among them."""

import ast
import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from hpu_patches.analysis import Module, facts
from hpu_patches.analysis.frames import Site
from hpu_patches.analysis.mutations.meanings import MUTATORS, Meaning, Reader
from hpu_patches.analysis.mutations.mutation import Kind, Mutation, reference_to
from hpu_patches.analysis.scanner import module_frame
from hpu_patches.analysis.syntax import (
    FUNCTIONS,
    arguments_of,
    dotted,
    keyword,
    last_name,
    receiver_of,
    string,
)
from hpu_patches.analysis.tracing import literals
from hpu_patches.analysis.tracing.assignments import Assignment, made_at, parts_at, stored_at
from hpu_patches.analysis.tracing.base import Tracing
from hpu_patches.analysis.tracing.values import Named, Value
from hpu_patches.analysis.vllm_ways import REGISTRAR_PREFIXES, REGISTRIES
from hpu_patches.manifest import Reference

BINDERS = ("staticmethod", "classmethod", "property")
# These exist to be assigned to.
_SETTINGS = ("backends", "config", "environ")
_IN_PLACE = "a container is changed in a way that `extend` cannot"
_THROUGH = "`{}` sets it, and may do more than an entry would"
_DEFINITIONS = (*FUNCTIONS, ast.ClassDef)


def find_mutations(tracer: Tracing, module: Module) -> list[Mutation]:
    """A module's changes to packages other than the plugin's and the standard library."""
    found: dict[tuple[object, ...], Mutation] = {}
    try:
        for site in module_frame(module).sites:
            for item in mutations_at(tracer, site):
                found.setdefault((item.node, item.target, item.name, item.value[:2]), item)
    except RecursionError:
        module.package.faults[module] = (1, "too deeply nested")
    return sorted(found.values(), key=lambda mutation: mutation.line)


def mutations_at(tracer: Tracing, site: Site) -> Iterator[Mutation]:
    if not _may_mutate(site):
        return
    readers = [Reader.of_round(site, scope) for scope in literals.rounds(tracer, site)]
    # `register_buffer` and its kin set a name on a layer, and patch nothing.
    is_registering = last_name(site.node).startswith(("register_", "add_")) and isinstance(
        site.node, ast.Call
    )
    assigned = [made for made in made_at(tracer, site) if made.helper or not is_registering]
    for made in assigned:
        yield from _Finder(tracer, site, readers[0 if made.helper else made.number]).assigned(made)
    for reader in [] if assigned and not isinstance(site.node, _DEFINITIONS) else readers:
        yield from _Finder(tracer, site, reader).others()


def _may_mutate(site: Site) -> bool:
    node = site.node
    if isinstance(node, (ast.Attribute, ast.Subscript)):
        is_own = dotted(node.value) == "self"
        return not (is_own or isinstance(node.ctx, ast.Load))
    if isinstance(node, _DEFINITIONS):
        return bool(node.decorator_list) or facts.may_be_placed(site) or facts.may_be_patch(node)
    # A decorator is met with its definition, and `register(name)(cls)` with the outer call.
    is_call = isinstance(node, ast.Call) and not site.is_called
    return is_call and node not in getattr(site.parent, "decorator_list", ())


class _Finder:
    def __init__(self, tracer: Tracing, site: Site, reader: Reader) -> None:
        self.tracer, self.index, self.site, self.reader = tracer, tracer.index, site, reader

    def assigned(self, made: Assignment) -> Iterator[Mutation]:
        """The mutation that an assignment is, if its owner is another package's."""
        node: Any = self.site.node
        if made.is_of_module:
            if self._foreign(made.name):
                why = _THROUGH.format(made.helper) if made.helper else ""
                yield self._new(node, "module", Reference(made.name), self._stored(), why=why)
            return
        spelled = self._spelled_owner(made)
        owner = self._foreign(spelled.path or _traced_path(made.owner))
        if owner is None:
            return
        if not made.name.isidentifier():
            yield self._new(node, "other", owner, why="the member's name is computed")
            return
        target = Reference(owner.module, ".".join([*owner.path, made.name]))
        if why := self._why_not_plain(made, spelled):
            yield self._new(node, "other", target, why=why)
        else:
            yield self._plain(target, is_doubtful=spelled.doubtful)

    def others(self) -> Iterator[Mutation]:
        """Registrations, changes to a container, and names that are deleted or changed in place."""
        node, frame = self.site.node, self.site.frame
        if isinstance(node, _DEFINITIONS):
            name = None if frame.parent else f"{frame.module.name}.{node.name}"
            is_rebound = frame.locals[node.name][-1].node is not node
            for decorator in node.decorator_list:
                yield from self._registration(decorator, Meaning(name, doubtful=is_rebound))
        elif isinstance(node, ast.Attribute) and not self.site.is_store:
            yield from self._taken_away(node, node.value, node.attr)
        elif isinstance(node, ast.Subscript):
            yield from self._item(node, stored_at(self.site) if self.site.is_store else None)
        elif isinstance(node, ast.Call):
            yield from self._call(node)

    def _spelled_owner(self, made: Assignment) -> Meaning:
        parts = None if made.helper else parts_at(self.site)
        if parts and parts.owner is None:
            return Meaning((self.reader.text(parts.name) or "").rpartition(".")[0] or None)
        return self.reader.meaning(parts.owner) if parts else Meaning()

    def _why_not_plain(self, made: Assignment, spelled: Meaning) -> str:
        """Why removing the line would not leave just this one change undone."""
        node = self.site.node
        if made.helper:
            return _THROUGH.format(made.helper)
        if isinstance(node, ast.Call) and last_name(node) in ("patch", "object"):
            return "`mock.patch` changes it for a while"
        if spelled.path is None:
            return "its owner is reached through a variable"
        return "" if made.written else "its value is one of several that are unpacked"

    def _plain(self, target: Reference, *, is_doubtful: bool) -> Mutation:
        node: Any = self.site.node
        value = self._stored()
        found = self._new(node, "assign", target, value, is_doubtful=is_doubtful)
        is_bound = isinstance(value, ast.Call) and last_name(value) in BINDERS
        if is_bound and len(arguments_of(value)) == len(value.args) == 1:
            return replace(found, value=self.reader.meaning(value.args[0]), binder=last_name(value))
        return found

    def _foreign(self, path: str | None) -> Reference | None:
        if path is None or not all(part.isidentifier() for part in path.split(".")):
            return None
        reference = reference_to(path, self.index)
        package = reference.module.partition(".")[0]
        if package == "vllm":
            return reference
        is_ours = package in self.index.packages or package in sys.stdlib_module_names
        return None if is_ours or any(part in _SETTINGS for part in path.split(".")) else reference

    def _new(
        self,
        node: ast.expr,
        kind: Kind,
        target: Reference,
        value: ast.expr | None = None,
        **more: Any,
    ) -> Mutation:
        return Mutation(self.site, node, kind, target, self.reader.meaning(value), value, **more)

    def _stored(self) -> Any:
        parts = parts_at(self.site)
        return parts.value if parts else None

    def _taken_away(self, node: ast.expr, holder: ast.expr, name: str | None) -> Iterator[Mutation]:
        owner = self._foreign(self.reader.path(holder))
        # Counting up a member of an object is using the object, not patching it.
        if owner and getattr(self.index.resolve(str(owner)), "kind", None) != "variable":
            target = Reference(owner.module, ".".join([*owner.path, *filter(None, [name])]))
            yield self._new(node, "other", target, why="it is deleted or changed in place")

    def _item(self, node: ast.Subscript, value: ast.expr | None) -> Iterator[Mutation]:
        table, key = self._foreign(self.reader.path(node.value)), self._text(node.slice)
        if table is None:
            return
        if last_name(node.slice) == "OOT" and (kernels := getattr(value, "elts", [])):
            for kernel in kernels:
                yield self._new(node, "register", table, kernel, registry="platform_table")
        elif key is not None and value is not None:
            yield self._new(node, "extend", table, value, name=key)
        else:
            yield self._new(node, "other", table, why=_IN_PLACE)

    def _call(self, call: ast.Call) -> Iterator[Mutation]:
        callee, arguments = call.func, call.args
        if dotted(callee) == "delattr" and len(arguments) == 2:
            yield from self._taken_away(call, arguments[0], self._text(arguments[1]))
        elif (self.reader.path(callee) or "").endswith("mock.patch.dict") and arguments:
            if target := self._foreign(self._text(arguments[0]) or self.reader.path(arguments[0])):
                yield self._new(call, "other", target, why="`mock.patch` changes it for a while")
        elif isinstance(callee, ast.Attribute) and callee.attr in MUTATORS:
            yield from self._container_call(call, callee.value)
        elif isinstance(callee, ast.Call) and len(arguments) == 1:
            for found in self._registration(callee, self.reader.meaning(arguments[0])):
                yield replace(found, node=call)
        else:
            yield from self._registration(call, None)

    def _container_call(self, call: ast.Call, holder: ast.expr) -> Iterator[Mutation]:
        (holder, key), method = _row_of(holder), last_name(call)
        table = self._foreign(self.reader.path(holder))
        symbol = table and self.index.resolve(str(table))
        # In `table.setdefault(key, []).append(x)`, the outer call speaks for both.
        is_inner = method == "setdefault" and getattr(self.site.parent, "attr", "") in MUTATORS
        if not table or not symbol or symbol.kind != "variable" or is_inner:
            return
        value = call.args[0] if len(call.args) == 1 and not call.keywords else None
        if value and last_name(key) == "OOT" and method == "append":
            yield self._new(call, "register", table, value, registry="platform_table")
        elif value and key is None and method in ("add", "append", "extend", "update"):
            yield self._new(call, "extend", table, value, many=method in ("extend", "update"))
        else:
            yield self._new(call, "other", table, why=_IN_PLACE)

    def _registration(self, node: ast.expr, decorated: Meaning | None) -> Iterator[Mutation]:
        path = self.reader.path(node.func if isinstance(node, ast.Call) else node) or ""
        function = path.rpartition(".")[2]
        target = self._foreign(path) if function.startswith(REGISTRAR_PREFIXES) else None
        if target is None or not target.module.startswith("vllm") or not target.path:
            return
        registry, given = registration_arguments(function, node)
        if not registry or "is_mamba" in given:
            yield self._new(node, "other-registry", target, why="`kernels` has no such registry")
            return
        value, name = self._registered(registry, given, decorated or Meaning())
        if registry == "custom_op":
            if layer := keyword(node, "_decorated_layer_cls"):
                value = self.reader.meaning(layer)
            name = name if "name" in given else target.qualname.rpartition(".")[0]
        yield replace(
            self._new(node, "register", target, registry=registry, name=name), value=value
        )

    def _registered(
        self, registry: str, given: dict[str, ast.expr], decorated: Meaning
    ) -> tuple[Meaning, str | None]:
        """The class that a registry is given, and the name for it."""

        def cls(parameter: str) -> Meaning:
            if parameter not in given:
                return decorated
            meaning, text = self.reader.meaning(given[parameter]), self._text(given[parameter])
            return Meaning(text.replace(":", "."), doubtful=meaning.doubtful) if text else meaning

        if registry == "custom_op":
            return cls("_decorated_op_cls"), self._text(given.get("name"))
        if registry == "attention_backend":
            return cls("class_path"), last_name(given.get("backend"))
        if registry == "quantization":
            return decorated, self._text(given.get("quantization"))
        if registry == "model":
            return cls("model_cls"), self._text(given.get("model_arch"))
        kind = self._text(given["kernel_type"]) if "kernel_type" in given else "mp"
        return cls("kernel_class"), kind

    def _text(self, node: ast.expr | None) -> str | None:
        known = string(self.reader.meaning(node).literal)
        return known or (literals.text(self.tracer, node, self.site.frame) if node else None)


def registration_arguments(function: str, node: ast.AST) -> tuple[str, dict[str, ast.expr]]:
    """The registry that one of vLLM's functions fills, or "", and a call's arguments by name."""
    registry, parameters = REGISTRIES.get(function, ("", ()))
    given = dict(zip(parameters, getattr(node, "args", []), strict=False))
    return registry, given | {name: named for name in parameters if (named := keyword(node, name))}


def _row_of(holder: ast.expr) -> tuple[ast.expr, ast.expr | None]:
    """The table and the key in `table[key]` or `table.setdefault(key, ...)`."""
    if isinstance(holder, ast.Subscript):
        return holder.value, holder.slice
    if isinstance(holder, ast.Call) and last_name(holder) == "setdefault" and holder.args:
        return receiver_of(holder) or holder, holder.args[0]
    return holder, None


def _traced_path(owner: Value) -> str | None:
    is_sure = isinstance(owner, Named) and owner.exact and owner.symbol.kind != "function"
    return owner.symbol.target.replace(":", ".") if is_sure else None  # type: ignore[union-attr]
