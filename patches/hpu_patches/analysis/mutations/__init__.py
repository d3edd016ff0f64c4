"""Find the statements that change another package, or register something with vLLM."""

import ast
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from hpu_patches.analysis import Index, Module
from hpu_patches.analysis.mutations.walk import Meaning, Place, walk
from hpu_patches.analysis.syntax import FUNCTIONS, assigned, keyword, last_name, string
from hpu_patches.manifest import Reference

Kind = Literal["assign", "module", "register", "other-registry", "other"]

#: vLLM's functions that a `kernels` entry can call: the registry, and their parameters in order.
REGISTRIES = {
    "register_oot": ("custom_op", ("_decorated_op_cls", "name")),
    "register_backend": ("attention_backend", ("backend", "class_path")),
    "register_quantization_config": ("quantization", ("quantization",)),
    "register_linear_kernel": ("linear_kernel", ("kernel_class", "platform", "kernel_type")),
}
_MUTATORS = {"add", "append", "clear", "extend", "insert", "pop", "remove", "setdefault", "update"}
_BINDERS = ("staticmethod", "classmethod", "property")
# These exist to be assigned to.
_SETTINGS = ("backends", "config", "environ")


@dataclass(frozen=True)
class Mutation:
    """One change to `target`, which is spelled as the plugin spells it.

    `assign` sets it to `value`, inside `binder` if that is `staticmethod` or the like. `module`
    puts `value` in `sys.modules`. `register` hands the class `value` to `registry` under `name`.
    For the two others, `why` says what happens.
    """

    module: Module
    line: int
    kind: Kind
    target: Reference
    value: Meaning = Meaning()  # noqa: RUF009 (immutable)
    binder: str = ""
    registry: str = ""
    name: str | None = None
    why: str = ""
    inside: str = ""
    conditions: tuple[str, ...] = ()

    @property
    def package(self) -> str:
        return self.target.module.partition(".")[0]

    @property
    def source(self) -> str:
        return self.module.lines[self.line - 1].strip()


def find_mutations(module: Module, index: Index) -> list[Mutation]:
    """A module's changes to packages other than the plugin's and the standard library."""
    found: dict[tuple[object, ...], Mutation] = {}
    try:
        for statement, place in walk(module):
            for item in _Finder(place, index).in_statement(statement):
                found.setdefault((item.line, item.target, item.value.path), item)
    except RecursionError:
        module.fault = (1, "too deeply nested")
    return sorted(found.values(), key=lambda mutation: mutation.line)


def reference_to(path: str, index: Index) -> Reference:
    """Split a dotted path where its module ends. A plugin's re-export gives way to the original."""
    parts = path.split(".")
    if parts[0] not in index.packages:
        if path.startswith("torch.ops."):
            return Reference("torch", path.removeprefix("torch."))
        # With no source to ask, go by convention: classes are capitalized and modules are not.
        length = next((i for i, part in enumerate(parts) if i and part[:1].isupper()), len(parts))
        return Reference(".".join(parts[:length]), ".".join(parts[length:]))
    length = 1
    while length < len(parts):
        module = ".".join(parts[:length])
        found = index.resolve(f"{module}:{parts[length]}")
        if found and (found.kind == "module" or found.package != parts[0] != "vllm"):
            if found.target != f"{module}.{parts[length]}":
                rest = [found.target.replace(":", "."), *parts[length + 1 :]]
                return reference_to(".".join(rest), index)
        elif found is not None or parts[length][:1].isupper():
            break
        length += 1
    return Reference(".".join(parts[:length]), ".".join(parts[length:]))


class _Finder:
    def __init__(self, place: Place, index: Index) -> None:
        self.place, self.index = place, index

    def in_statement(self, node: ast.stmt) -> Iterator[Mutation]:
        if isinstance(node, (*FUNCTIONS, ast.ClassDef)):
            name = None if self.place.inside else f"{self.place.module.name}.{node.name}"
            for decorator in node.decorator_list:
                yield from self._registration(decorator, Meaning(name))
            return
        for target, value in _stores(node):
            if isinstance(target, ast.Attribute):
                yield from self._attribute(target, target.value, target.attr, value)
            elif isinstance(target, ast.Subscript):
                yield from self._item(target, value)
        pending = [n for n in ast.iter_child_nodes(node) if isinstance(n, (ast.expr, ast.withitem))]
        while pending:
            if isinstance(call := pending.pop(), ast.Call) and (found := list(self._call(call))):
                yield from found
            elif not isinstance(call, ast.Lambda):
                pending += ast.iter_child_nodes(call)  # type: ignore[arg-type]

    def _foreign(self, path: str | None) -> Reference | None:
        if path is None or not all(part.isidentifier() for part in path.split(".")):
            return None
        reference = reference_to(path, self.index)
        package = reference.module.partition(".")[0]
        if package == "vllm":
            return reference
        is_ours = package in self.index.packages or package in sys.stdlib_module_names
        return None if is_ours or any(part in _SETTINGS for part in path.split(".")) else reference

    def _new(self, node: ast.expr, kind: Kind, target: Reference, why: str = "") -> Mutation:
        place = self.place
        found = Mutation(place.module, node.lineno, kind, target, why=why)
        return replace(
            found, inside=place.inside, conditions=tuple(map(ast.unparse, place.conditions))
        )

    def _attribute(
        self, node: ast.expr, holder: ast.expr, name: str | None, value: ast.expr | None
    ) -> Iterator[Mutation]:
        if (owner := self._foreign(self.place.path(holder))) is None:
            return
        if name is None or not name.isidentifier():
            yield self._new(node, "other", owner, "the member's name is computed")
            return
        target = Reference(owner.module, ".".join([*owner.path, name]))
        if value is None:
            # Counting up a member of an object is using the object, not patching it.
            if getattr(self.index.resolve(str(owner)), "kind", None) != "variable":
                yield self._new(node, "other", target, "it is deleted or changed in place")
            return
        binder = ""
        if isinstance(value, ast.Call) and last_name(value) in _BINDERS and len(value.args) == 1:
            binder, value = last_name(value), value.args[0]
        meaning = self.place.meaning(value)
        yield replace(self._new(node, "assign", target), value=meaning, binder=binder)

    def _item(self, node: ast.Subscript, value: ast.expr | None) -> Iterator[Mutation]:
        path, key = self.place.path(node.value), self.place.text(node.slice)
        if path == "sys.modules":
            if key and self._foreign(key):
                found = self._new(node, "module", Reference(key))
                yield replace(found, value=self.place.meaning(value))
        elif path and path.endswith(".__dict__"):
            holder = getattr(node.value, "value", node.value)
            yield from self._attribute(node, holder, key, value)
        elif table := self._foreign(path):
            kernels = getattr(value, "elts", []) if last_name(node.slice) == "OOT" else []
            yield from self._table(node, table, kernels)

    def _table(
        self, node: ast.expr, table: Reference, kernels: list[ast.expr]
    ) -> Iterator[Mutation]:
        for kernel in kernels:
            found = self._new(node, "register", table)
            yield replace(found, registry="platform_table", value=self.place.meaning(kernel))
        if not kernels:
            yield self._new(node, "other", table, "a container is changed in place")

    def _call(self, call: ast.Call) -> Iterator[Mutation]:
        callee, arguments = call.func, call.args
        path = self.place.path(callee) or ""
        if getattr(callee, "id", None) in ("setattr", "delattr") and len(arguments) >= 2:
            value = arguments[2] if len(arguments) > 2 else None
            yield from self._attribute(call, arguments[0], self.place.text(arguments[1]), value)
        elif path.endswith(("mock.patch", "mock.patch.object", "mock.patch.dict")) and arguments:
            if target := self._foreign(
                self.place.text(arguments[0]) or self.place.path(arguments[0])
            ):
                yield self._new(call, "other", target, "it is patched for a while, by `mock.patch`")
        elif isinstance(callee, ast.Attribute) and callee.attr in _MUTATORS:
            yield from self._container_call(call, callee.value)
        elif isinstance(callee, ast.Call) and len(arguments) == 1:
            yield from self._registration(callee, self.place.meaning(arguments[0]))
        else:
            yield from self._registration(call, None)

    def _container_call(self, call: ast.Call, holder: ast.expr) -> Iterator[Mutation]:
        key = None
        if isinstance(holder, ast.Subscript):
            key, holder = holder.slice, holder.value
        elif isinstance(holder, ast.Call) and last_name(holder) == "setdefault" and holder.args:
            holder, key = getattr(holder.func, "value", holder), holder.args[0]
        table = self._foreign(self.place.path(holder))
        symbol = table and self.index.resolve(str(table))
        if table and symbol and symbol.kind == "variable":
            adds = last_name(key) == "OOT" and last_name(call) in ("append", "insert")
            yield from self._table(call, table, call.args[-1:] if adds else [])

    def _registration(self, node: ast.expr, decorated: Meaning | None) -> Iterator[Mutation]:
        callee = node.func if isinstance(node, ast.Call) else node
        path = self.place.path(callee)
        target = self._foreign(path) if path and "register" in path.rpartition(".")[2] else None
        if target is None or not target.module.startswith("vllm") or not target.path:
            return
        if target.path[-1] not in REGISTRIES:
            if target.path[-1].startswith(("register", "direct_register")):
                yield self._new(node, "other-registry", target, "`kernels` has no such registry")
            return
        registry, parameters = REGISTRIES[target.path[-1]]
        given = dict(zip(parameters, getattr(node, "args", []), strict=False))
        given |= {name: named for name in parameters if (named := keyword(node, name))}
        found = replace(self._new(node, "register", target), registry=registry)
        if registry == "custom_op":
            cls = given.get("_decorated_op_cls") or keyword(node, "_decorated_layer_cls")
            value = decorated or self.place.meaning(cls)
            name = (
                self._text(given["name"]) if "name" in given else target.qualname.rpartition(".")[0]
            )
        elif registry == "attention_backend":
            value = decorated or Meaning(self._text(given.get("class_path")))
            name = last_name(given.get("backend"))
        elif registry == "quantization":
            value, name = decorated or Meaning(), self._text(given.get("quantization"))
        else:
            value = self.place.meaning(given.get("kernel_class"))
            name = self._text(given["kernel_type"]) if "kernel_type" in given else "mp"
        yield replace(found, value=value, name=name)

    def _text(self, node: ast.expr | None) -> str | None:
        """A string, which may be a constant of another module."""
        meaning = self.place.meaning(node)
        if meaning.literal is not None or meaning.path is None:
            return string(meaning.literal)
        symbol = self.index.resolve(str(reference_to(meaning.path, self.index)))
        return string(getattr(symbol and symbol.node, "value", None))


def _stores(node: ast.stmt) -> Iterator[tuple[ast.expr, ast.expr | None]]:
    """What a statement assigns or deletes, each with its value where that stands alone."""
    if isinstance(node, ast.Delete):
        yield from ((target, None) for target in node.targets)
    elif isinstance(node, ast.AugAssign):
        yield node.target, None
    elif isinstance(node, (ast.Assign, ast.AnnAssign)) and node.value:
        targets = list(assigned(node))
        is_unpacked = isinstance(getattr(node, "targets", [None])[0], (ast.Tuple, ast.List))
        values = getattr(node.value, "elts", []) if is_unpacked else [node.value] * len(targets)
        computed = [ast.Starred(node.value)] * len(targets)
        yield from zip(targets, values if len(values) == len(targets) else computed, strict=True)
