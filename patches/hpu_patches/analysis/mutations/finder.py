"""Pick the mutations out of a module's sites."""

import ast
import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from hpu_patches.analysis import Index, Module
from hpu_patches.analysis.frames import Site
from hpu_patches.analysis.mutations.meanings import MUTATORS, Meaning, Reader, rounds
from hpu_patches.analysis.mutations.mutation import Kind, Mutation, reference_to
from hpu_patches.analysis.scanner import module_frame
from hpu_patches.analysis.syntax import FUNCTIONS, keyword, last_name, string
from hpu_patches.analysis.vllm_ways import REGISTRIES
from hpu_patches.manifest import Reference

BINDERS = ("staticmethod", "classmethod", "property")
# These exist to be assigned to.
_SETTINGS = ("backends", "config", "environ")
_IN_PLACE = "a container is changed in a way that `extend` cannot"
_DEFINITIONS = (*FUNCTIONS, ast.ClassDef)


def find_mutations(module: Module, index: Index) -> list[Mutation]:
    """A module's changes to packages other than the plugin's and the standard library."""
    found: dict[tuple[object, ...], Mutation] = {}
    try:
        for site in filter(_may_mutate, module_frame(module).sites):
            for reader in rounds(site):
                for item in _Finder(site, reader, index).mutations():
                    found.setdefault((item.node, item.target, item.name, item.value[:2]), item)
    except RecursionError:
        module.package.faults[module] = (1, "too deeply nested")
    return sorted(found.values(), key=lambda mutation: mutation.line)


def _may_mutate(site: Site) -> bool:
    node = site.node
    if isinstance(node, (ast.Attribute, ast.Subscript)):
        return not isinstance(node.ctx, ast.Load)
    if isinstance(node, _DEFINITIONS):
        return bool(node.decorator_list)
    # A decorator is met with its definition, and `register(name)(cls)` with the outer call.
    is_call = isinstance(node, ast.Call) and not site.is_called
    return is_call and node not in getattr(site.parent, "decorator_list", ())


class _Finder:
    def __init__(self, site: Site, reader: Reader, index: Index) -> None:
        self.site, self.reader, self.index = site, reader, index

    def mutations(self) -> Iterator[Mutation]:
        node, frame = self.site.node, self.site.frame
        if isinstance(node, _DEFINITIONS):
            name = None if frame.parent else f"{frame.module.name}.{node.name}"
            is_rebound = frame.locals[node.name][-1].node is not node
            for decorator in node.decorator_list:
                yield from self._registration(decorator, Meaning(name, doubtful=is_rebound))
        elif isinstance(node, ast.Attribute):
            yield from self._attribute(node, node.value, node.attr, _stored(node, self.site))
        elif isinstance(node, ast.Subscript):
            yield from self._item(node, _stored(node, self.site))
        elif isinstance(node, ast.Call):
            yield from self._call(node)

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

    def _attribute(
        self, node: ast.expr, holder: ast.expr, name: str | None, value: ast.expr | None
    ) -> Iterator[Mutation]:
        held = self.reader.meaning(holder)
        if (owner := self._foreign(held.path)) is None:
            return
        if name is None or not name.isidentifier():
            yield self._new(node, "other", owner, why="the member's name is computed")
            return
        target = Reference(owner.module, ".".join([*owner.path, name]))
        if value is None:
            # Counting up a member of an object is using the object, not patching it.
            if getattr(self.index.resolve(str(owner)), "kind", None) != "variable":
                yield self._new(node, "other", target, why="it is deleted or changed in place")
            return
        found = self._new(node, "assign", target, value, is_doubtful=held.doubtful)
        if isinstance(value, ast.Call) and last_name(value) in BINDERS:  # noqa: SIM102
            if len(value.args) == 1 and not value.keywords:
                inner = self.reader.meaning(value.args[0])
                found = replace(found, value=inner, binder=last_name(value))
        yield found

    def _item(self, node: ast.Subscript, value: ast.expr | None) -> Iterator[Mutation]:
        path, key = self.reader.path(node.value), self._text(node.slice)
        if path == "sys.modules":
            if key and self._foreign(key):
                yield self._new(node, "module", Reference(key), value)
        elif path and path.endswith(".__dict__"):
            yield from self._attribute(node, getattr(node.value, "value", node.value), key, value)
        elif (table := self._foreign(path)) is None:
            return
        elif last_name(node.slice) == "OOT" and (kernels := getattr(value, "elts", [])):
            for kernel in kernels:
                yield self._new(node, "register", table, kernel, registry="platform_table")
        elif key is not None and value is not None:
            yield self._new(node, "extend", table, value, name=key)
        else:
            yield self._new(node, "other", table, why=_IN_PLACE)

    def _call(self, call: ast.Call) -> Iterator[Mutation]:
        callee, arguments = call.func, call.args
        path = self.reader.path(callee) or ""
        if getattr(callee, "id", None) in ("setattr", "delattr") and len(arguments) >= 2:
            value = arguments[2] if len(arguments) > 2 else None
            yield from self._attribute(call, arguments[0], self.reader.text(arguments[1]), value)
        elif path.endswith(("mock.patch", "mock.patch.object", "mock.patch.dict")) and arguments:
            spelled = self.reader.text(arguments[0]) or self.reader.path(arguments[0])
            if target := self._foreign(spelled):
                yield self._new(call, "other", target, why="`mock.patch` changes it for a while")
        elif isinstance(callee, ast.Attribute) and callee.attr in MUTATORS:
            yield from self._container_call(call, callee.value)
        elif isinstance(callee, ast.Call) and len(arguments) == 1:
            for found in self._registration(callee, self.reader.meaning(arguments[0])):
                yield replace(found, node=call)
        else:
            yield from self._registration(call, None)

    def _container_call(self, call: ast.Call, holder: ast.expr) -> Iterator[Mutation]:
        key, method = None, last_name(call)
        if isinstance(holder, ast.Subscript):
            key, holder = holder.slice, holder.value
        elif isinstance(holder, ast.Call) and last_name(holder) == "setdefault" and holder.args:
            holder, key = getattr(holder.func, "value", holder), holder.args[0]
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
        path = self.reader.path(node.func if isinstance(node, ast.Call) else node)
        target = self._foreign(path) if path and "register" in path.rpartition(".")[2] else None
        if target is None or not target.module.startswith("vllm") or not target.path:
            return
        function = target.path[-1]
        registry, parameters = REGISTRIES.get(function, ("", ()))
        given = dict(zip(parameters, getattr(node, "args", []), strict=False))
        given |= {name: named for name in parameters if (named := keyword(node, name))}
        if not registry or "is_mamba" in given:
            if function.startswith(("register", "direct_register")):
                yield self._new(
                    node, "other-registry", target, why="`kernels` has no such registry"
                )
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
        """A string, which may be a constant of another module."""
        meaning = self.reader.meaning(node)
        if meaning.literal is not None or meaning.path is None:
            return string(meaning.literal)
        symbol = self.index.resolve(str(reference_to(meaning.path, self.index)))
        is_constant = symbol and symbol.kind == "variable"
        return string(getattr(symbol and symbol.node, "value", None)) if is_constant else None


def _stored(target: ast.expr, site: Site) -> ast.expr | None:
    """The value that a target is given. None if it is deleted or changed in place."""
    statement = site.statement
    if not isinstance(statement, (ast.Assign, ast.AnnAssign)) or statement.value is None:
        return None
    if site.parent is statement:
        return statement.value
    targets, values = getattr(site.parent, "elts", []), getattr(statement.value, "elts", [])
    is_paired = site.parent in getattr(statement, "targets", ()) and len(targets) == len(values)
    return values[targets.index(target)] if is_paired else ast.Starred(statement.value)
