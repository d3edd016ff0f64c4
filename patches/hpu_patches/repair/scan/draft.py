"""Turn mutations into manifest entries, and say why some cannot be."""

import ast
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from packaging.version import Version

from hpu_patches.analysis import Index, Symbol
from hpu_patches.analysis.mutations import Mutation, reference_to
from hpu_patches.manifest import Reference

_WORD_BOUNDARY = r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])"
_NOT_JSON: Any = object()


@dataclass
class DraftEntry:
    """`fields` are the entry's keys. `review` says how it differs from its `sources`."""

    section: str
    fields: dict[str, Any]
    sources: list[Mutation]
    review: list[str]


@dataclass
class Draft:
    entries: list[DraftEntry] = field(default_factory=list)
    unexpressed: list[tuple[Mutation, str]] = field(default_factory=list)


class _UnexpressedError(Exception):
    pass


def draft_manifest(mutations: Iterable[Mutation], index: Index, release: Version) -> Draft:
    mutations = list(mutations)
    drafter = _Drafter(index, {m.target for m in mutations if m.kind == "assign"})
    draft = Draft()
    claims: dict[tuple[object, ...], DraftEntry] = {}
    for mutation in mutations:
        try:
            entry = drafter.entry(mutation)
        except _UnexpressedError as error:
            draft.unexpressed.append((mutation, str(error)))
            continue
        first = claims.setdefault(drafter.claim(entry), entry)
        if first is entry:
            draft.entries.append(entry)
        elif {**first.fields, "target": None} == {**entry.fields, "target": None}:
            first.sources.append(mutation)
        else:
            rival = f"{first.sources[0].module.file}:{first.sources[0].line}"
            why = f"{rival} decides it too. Give the two entries a `when` or a range each"
            draft.unexpressed.append((mutation, why))
    _complete(draft.entries, release)
    return draft


def _complete(entries: list[DraftEntry], release: Version) -> None:
    taken: set[str] = set()
    for entry in entries:
        fields = entry.fields
        reference = Reference.parse(fields["impl"] if "registry" in fields else fields["target"])
        words = re.sub(_WORD_BOUNDARY, "-", reference.qualname or reference.module)
        name = stem = re.sub(r"[^a-z0-9]+", "-", words.lower()).strip("-") or "entry"
        number = 1
        while name in taken:
            number += 1
            name = f"{stem}-{number}"
        taken.add(name)
        places = ", ".join(f"{source.module.file}:{source.line}" for source in entry.sources)
        entry.fields = {
            "id": name,
            **fields,
            "vllm": f">={release}",
            "phase": "load_general_plugins",
            "reason": f"Drafted from {places}",
        }


class _Drafter:
    def __init__(self, index: Index, assigned: set[Reference]) -> None:
        self._index, self._assigned = index, assigned

    def entry(self, mutation: Mutation) -> DraftEntry:
        review = [f"done only if `{test}`" for test in mutation.conditions]
        if mutation.inside:
            review.append(f"done only when `{mutation.inside}` runs")
        if mutation.kind == "register":
            return DraftEntry("kernels", self._kernel(mutation), [mutation], review)
        if mutation.kind == "module":
            return DraftEntry("patches", self._alias(mutation), [mutation], review)
        if mutation.kind == "assign":
            return DraftEntry("patches", self._patch(mutation, review), [mutation], review)
        raise _UnexpressedError(mutation.why)

    def claim(self, entry: DraftEntry) -> tuple[object, ...]:
        """What the entry decides. The loader rebinds every name of a function or a class."""
        fields = entry.fields
        target = self._index.resolve(fields["target"])
        is_rebound = target and target.kind in ("class", "function") and not target.owner
        is_list = fields.get("registry") in ("linear_kernel", "platform_table")
        site = target.target if target and is_rebound else fields["target"]
        return site, fields.get("registry"), fields.get("name"), is_list and fields["impl"]

    def _patch(self, mutation: Mutation, review: list[str]) -> dict[str, Any]:
        target = mutation.target
        owner = self._index.resolve(str(Reference(target.module, ".".join(target.path[:-1]))))
        if owner is None:
            raise _UnexpressedError("what holds it does not exist on this vLLM")
        if owner.kind not in ("module", "class", "unknown") or str(target).startswith("torch:ops."):
            raise _UnexpressedError("it is a member of an object, not of a module or a class")
        old = self._index.member(owner, target.path[-1])
        exists = old is not None and old.kind != "attribute"
        fields: dict[str, Any] = {"target": str(target)}
        if (literal := _json_value(mutation.value.literal)) is not _NOT_JSON:
            return fields | {"action": "set" if exists else "add", "value": literal}
        if mutation.value.path == str(target).replace(":", "."):
            raise _UnexpressedError("it puts the original back, and an entry is never taken off")
        impl = self._name(mutation)
        if impl in self._assigned and not exists:
            raise _UnexpressedError("it saves an original, which a `wrap` entry is given instead")
        if mutation.binder and not exists:
            review.append(f"decorate the implementation with @{mutation.binder}")
        if (
            old
            and old.kind in ("class", "function")
            and not old.owner
            and old.target != str(target)
        ):
            review.append(f"the entry replaces {old.target} everywhere, not in this module alone")
        return fields | {"action": "replace" if exists else "add", "impl": str(impl)}

    def _alias(self, mutation: Mutation) -> dict[str, Any]:
        to = mutation.value.path and self._index.module(mutation.value.path)
        if not to or self._index.module(mutation.target.module) is not None:
            raise _UnexpressedError("`alias` only gives a missing module's name to one that exists")
        return {"target": mutation.target.module, "action": "alias", "to": to.target}

    def _kernel(self, mutation: Mutation) -> dict[str, Any]:
        impl, target = self._name(mutation), str(mutation.target)
        fields = {"target": target, "registry": mutation.registry}
        if mutation.registry != "platform_table" and not mutation.name:
            raise _UnexpressedError("the name to register it under is computed")
        if mutation.registry == "custom_op":
            fields["target"] = self._overridden(impl, mutation.name).target
        elif mutation.name:
            fields["name"] = mutation.name
        return fields | {"impl": str(impl)}

    def _overridden(self, impl: Reference, name: str | None) -> Symbol:
        cls = self._index.resolve(str(impl))
        for base in self._index.mro(cls) if cls else ():
            if base.package == "vllm" and base.name == name:
                return base
        raise _UnexpressedError(f"{impl.qualname} is not a subclass of vLLM's {name}")

    def _name(self, mutation: Mutation) -> Reference:
        """The value, as an `impl`."""
        path = mutation.value.path
        if path is None or not all(part.isidentifier() for part in path.split(".")):
            raise _UnexpressedError("`impl` needs the value to have a name at a module's top level")
        reference = reference_to(path, self._index)
        if not reference.qualname:
            module, _, name = reference.module.rpartition(".")
            reference = Reference(module, name)
        if not reference.module or self._index.resolve(str(reference)) is None:
            raise _UnexpressedError(f"the value, {path}, cannot be named as an `impl`")
        return reference


def _json_value(node: ast.expr | None) -> Any:
    """A literal's value, if YAML would give back the very same."""
    try:
        value = ast.literal_eval(node) if node else _NOT_JSON
        text = json.dumps(value, allow_nan=False, ensure_ascii=False)
        return value if json.loads(text.encode()) == value else _NOT_JSON
    except (ValueError, TypeError, RecursionError):
        return _NOT_JSON
