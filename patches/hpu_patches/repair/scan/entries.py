"""The entry that does what one mutation does."""

import ast
import json
import re
from dataclasses import dataclass, field
from typing import Any

from hpu_patches.analysis import Index, Symbol
from hpu_patches.analysis.mutations import Mutation, reference_to
from hpu_patches.analysis.mutations.meanings import Reader
from hpu_patches.manifest import Reference
from hpu_patches.repair.scan.circumstances import Circumstances

NOT_JSON: Any = object()
_MODEL_REGISTRY = "vllm.model_executor.models.registry:ModelRegistry"
_DOUBTFUL = "a name on this line is bound or changed more than once"


class StaysError(Exception):
    """No entry can stand for a line. The message says why."""


@dataclass(eq=False)
class DraftEntry:
    """`fields` are the entry's keys. `review` says how it differs from its `sources`."""

    section: str
    fields: dict[str, Any]
    sources: list[Mutation]
    review: list[str] = field(default_factory=list)
    circumstances: Circumstances = Circumstances()  # noqa: RUF009 (immutable)
    #: The name that the edit gives the implementation, and its definition, if it has none yet.
    new_name: str = ""
    definition: str = ""


class Entries:
    def __init__(self, index: Index) -> None:
        self._index = index
        self._given: set[tuple[str, str]] = set()

    def entry(self, mutation: Mutation) -> DraftEntry:
        """Raises StaysError."""
        if mutation.why:
            raise StaysError(mutation.why)
        if mutation.is_doubtful or mutation.value.doubtful:
            raise StaysError(_DOUBTFUL)
        section = "kernels" if mutation.kind == "register" else "patches"
        entry = DraftEntry(section, {"target": str(mutation.target)}, [mutation])
        writers = {"assign": self._patch, "extend": self._extend, "module": self._alias}
        entry.fields |= writers.get(mutation.kind, self._kernel)(mutation, entry)
        return entry

    def _patch(self, mutation: Mutation, entry: DraftEntry) -> dict[str, Any]:
        target = mutation.target
        owner = self._index.resolve(str(Reference(target.module, ".".join(target.path[:-1]))))
        if owner is None:
            raise StaysError("what holds it does not exist on this vLLM")
        if owner.kind not in ("module", "class", "unknown") or str(target).startswith("torch:ops."):
            raise StaysError("it is a member of an object, not of a module or a class")
        old = self._index.member(owner, target.path[-1])
        exists = old is not None and old.kind != "attribute"
        if old and old.kind == "unknown":
            entry.review.append("the target's source was not read. Use `add` if it is new")
        if mutation.value.path == str(target).replace(":", "."):
            raise StaysError("it puts the original back, and an entry is never taken off")
        if old and old.binding and old.binding.kind == "variable" and _is_field(old):
            raise StaysError("it sets a field on the class, where an entry changes its default")
        # The loader binds a plain function as the target is bound.
        binding = set(old.decorators if old else ()) & {"staticmethod", "classmethod", "property"}
        if old and old.kind != "unknown" and not mutation.binder and binding:
            value = self._symbol(mutation)
            if value and value.kind == "function" and not binding & set(value.decorators):
                raise StaysError(f"it puts a plain function in the place of a {binding.pop()}")
        needs_binder = bool(mutation.binder) and mutation.binder not in binding
        given = self._new_name(mutation, entry) if needs_binder else self._value(mutation, entry)
        action = "add" if not exists else "set" if "value" in given else "replace"
        return {"action": action, **given}

    def _extend(self, mutation: Mutation, entry: DraftEntry) -> dict[str, Any]:
        symbol = self._symbol(mutation)
        given = self._value(mutation, entry)
        if mutation.name is not None:
            if "value" in given:
                return {"action": "extend", "value": {mutation.name: given["value"]}}
            return {"action": "extend", "key": mutation.name, **given}
        if "value" in given and not mutation.many:
            return {"action": "extend", "value": [given["value"]]}
        is_many = isinstance(given.get("value") or mutation.value.literal, (list, dict, ast.Dict))
        is_one = symbol is not None and symbol.kind in ("class", "function")
        if not (is_many if mutation.many else is_one):
            raise StaysError("whether it adds one item or several cannot be told from the value")
        return {"action": "extend", **given}

    def _alias(self, mutation: Mutation, entry: DraftEntry) -> dict[str, Any]:
        to = mutation.value.path and self._index.module(mutation.value.path)
        if not to or self._index.module(mutation.target.module) is not None:
            raise StaysError("`alias` only gives a missing module's name to one that exists")
        return {"action": "alias", "to": to.target}

    def _kernel(self, mutation: Mutation, entry: DraftEntry) -> dict[str, Any]:
        impl, fields = self._impl(mutation), {"registry": mutation.registry}
        if mutation.registry != "platform_table" and not mutation.name:
            raise StaysError("the name to register it under is computed")
        if mutation.registry == "custom_op":
            fields["target"] = self._overridden(impl, mutation.name).target
        elif mutation.name:
            fields["name"] = mutation.name
        if mutation.registry == "model":
            fields["target"] = _MODEL_REGISTRY
        return fields | {"impl": str(impl)}

    def _overridden(self, impl: Reference, name: str | None) -> Symbol:
        cls = self._index.resolve(str(impl))
        for base in self._index.mro(cls) if cls else ():
            if base.package == "vllm" and base.name == name:
                return base
        raise StaysError(f"{impl.qualname} is not a subclass of vLLM's {name}")

    def _value(self, mutation: Mutation, entry: DraftEntry) -> dict[str, Any]:
        """The entry's `value` or `impl`."""
        literal = json_value(mutation.value.literal)
        # A list or a dict that has a name may be shared.
        if literal is not NOT_JSON and not (mutation.value.path and type(literal) in (list, dict)):
            return {"value": literal}
        if isinstance(node := mutation.expression, ast.Attribute) and node.attr == "__name__":
            named = self._resolve(Reader(mutation.site.frame).path(node.value))
            if named and named.kind in ("class", "function"):
                return {"value": named.name}
        if mutation.value.path is None:
            return self._new_name(mutation, entry)
        return {"impl": str(self._impl(mutation))}

    def _new_name(self, mutation: Mutation, entry: DraftEntry) -> dict[str, Any]:
        """`vllm.a.b = EXPRESSION` at a module's top level becomes `patched_b = EXPRESSION`."""
        site, module = mutation.site, mutation.module
        is_alone = getattr(site.statement, "targets", None) == [mutation.node]
        if site.frame.parent or not is_alone or any(g.kind == "block" for g in site.guards):
            raise StaysError("`impl` needs the value to have a name at a module's top level")
        assert mutation.expression is not None
        member = mutation.name or mutation.target.path[-1]
        name = "patched_" + re.sub(r"\W", "_", member, flags=re.ASCII).strip("_")
        while name in module.text or (module.name, name) in self._given:
            name += "_"
        self._given.add((module.name, name))
        entry.new_name, entry.definition = name, f"{name} = {ast.unparse(mutation.expression)}"
        return {"impl": f"{module.name}:{name}"}

    def _impl(self, mutation: Mutation) -> Reference:
        path = mutation.value.path
        if path is None or not all(part.isidentifier() for part in path.split(".")):
            raise StaysError("`impl` needs the value to have a name at a module's top level")
        reference = reference_to(path, self._index)
        if not reference.qualname:
            module, _, name = reference.module.rpartition(".")
            reference = Reference(module, name)
        if not reference.module or self._index.resolve(str(reference)) is None:
            raise StaysError(f"the value, {path}, cannot be named as an `impl`")
        return reference

    def _symbol(self, mutation: Mutation) -> Symbol | None:
        return self._resolve(mutation.value.path)

    def _resolve(self, path: str | None) -> Symbol | None:
        return self._index.resolve(str(reference_to(path, self._index))) if path else None


def _is_field(member: Symbol) -> bool:
    owner, annotation = member.owner, getattr(member.node, "annotation", None)
    is_record = owner is not None and not {"dataclass", "config"}.isdisjoint(owner.decorators)
    return is_record and annotation is not None and "ClassVar" not in ast.unparse(annotation)


def json_value(node: ast.expr | None) -> Any:
    """A literal's value, if YAML would give back the very same. Otherwise NOT_JSON."""
    try:
        value = ast.literal_eval(node) if node else NOT_JSON
        text = json.dumps(value, allow_nan=False, ensure_ascii=False)
        return value if json.loads(text.encode()) == value else NOT_JSON
    except (ValueError, TypeError, RecursionError):
        return NOT_JSON
