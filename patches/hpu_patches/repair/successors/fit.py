"""Whether a definition can be used as the one that it succeeds was."""

import ast
import re
from collections.abc import Container

from hpu_patches.analysis import Index, Signature, Symbol
from hpu_patches.analysis.scanner import frame_of
from hpu_patches.repair.successors.model import Confidence, Successor

# Optional parameters further on than this are passed by keyword, so their order is no matter.
_BY_POSITION = 8
_UNION_WORDS = {"None", "Optional", "Union"}
_PLAIN_TYPES = {
    *("any", "bool", "bytes", "callable", "dict", "float", "int", "iterable", "list", "mapping"),
    *("ndarray", "sequence", "set", "str", "tensor", "tuple", "type"),
}


def judged(old_index: Index, new_index: Index, old: Symbol, found: Successor) -> Successor:
    """`found`, less sure than it was if its signature or its result differs from that of `old`."""
    new = new_index.resolve(found.target) if found.target else None
    if new is None or new.module is None:
        return found
    if _use(old) != _use(new):
        return found.capped(Confidence.POSSIBLE, f"that is {_use(new)}")
    if not types_agree(declared_type(old), declared_type(new), new.module.scope):
        return found.capped(Confidence.POSSIBLE, f"its {_kind_of_type(new)} differs")
    if (lengths := _tuple_lengths(old)) and lengths.isdisjoint(_tuple_lengths(new) or lengths):
        return found.capped(Confidence.POSSIBLE, "it returns another number of values")
    if has_become_abstract(old_index, new_index, old, new):
        found = found.capped(Confidence.LIKELY, "it is abstract")
    if old.kind == "class":
        found = _with_interface(new_index, old, new, found)
    return _with_parameters(
        old_index.signature(old), new_index.signature(new), old.name == new.name, found
    )


def _with_parameters(
    was: Signature | None, now: Signature | None, is_namesake: bool, found: Successor
) -> Successor:
    if was is None or now is None or _takes_every_call(was, now):
        return found
    # Under its own name it is the same thing, changed, and the rules will check the calls to it.
    is_close = is_namesake or not _needs_more(was, now)
    limit = Confidence.LIKELY if is_close else Confidence.POSSIBLE
    return found.capped(limit, "its parameters differ")


def _with_interface(index: Index, old: Symbol, new: Symbol, found: Successor) -> Successor:
    """A class is used through its public members, and its subclasses fill in the abstract ones."""
    public = [
        name
        for name, bindings in old.scope.items()
        if not name.startswith("_") and bindings[0].kind != "attribute"
    ]
    lost = [name for name in public if index.member(new, name) is None]
    asks_more = any(
        "abstractmethod" in bindings[0].decorators and name not in old.scope
        for name, bindings in new.scope.items()
    )
    is_reshaped = 2 * len(lost) > len(public)
    if old.name == new.name:
        return found.capped(Confidence.LIKELY, "its members differ") if is_reshaped else found
    if is_reshaped or (lost and asks_more):
        return found.capped(Confidence.POSSIBLE, "its members differ")
    return found.capped(Confidence.LIKELY, "its members differ") if lost or asks_more else found


def has_become_abstract(old_index: Index, new_index: Index, old: Symbol, new: Symbol) -> bool:
    """Whether a class that could be built is compared with one that cannot."""
    are_classes = old.kind == new.kind == "class"
    return are_classes and _is_abstract(new_index, new) and not _is_abstract(old_index, old)


def _is_abstract(index: Index, cls: Symbol) -> bool:
    scopes = (base.scope for base in index.mro(cls))
    names = (
        n
        for scope in scopes
        for n, found in scope.items()
        if "abstractmethod" in found[0].decorators
    )
    return any((member := index.member(cls, name)) and member.is_abstract for name in names)


def of_same_type(old: Symbol | None, new: Symbol | None, found: Successor) -> Successor:
    """A type may have changed in one release, and the name have moved in another."""
    if (
        old
        and new
        and new.module
        and not types_agree(declared_type(old), declared_type(new), new.module.scope)
    ):
        return found.capped(Confidence.LIKELY, f"its {_kind_of_type(new)} differs")
    return found


def _kind_of_type(symbol: Symbol) -> str:
    return "result" if _use(symbol) == "a function" else "type"


def declared_type(symbol: Symbol) -> str | None:
    """A function's result, or a variable's annotation."""
    node = getattr(symbol.node, "returns", None) or getattr(symbol.node, "annotation", None)
    return ast.unparse(node) if node else None


def types_agree(old: str | None, new: str | None, new_names: Container[str]) -> bool:
    """Whether two annotations have one shape. `new_names` are those of the new one's module.

    A class may give way to another if the module no longer knows the first: it was renamed.
    """
    if old is None or new is None:
        return True
    if _is_optional(new) and not _is_optional(old):
        return False
    was, now = _type_names(old), _type_names(new)
    if sorted(was) == sorted(now):
        return was == now or "|" in new
    return len(was) == len(now) and all(
        a.lower() == b.lower() or (_is_own(a) and _is_own(b) and a not in new_names)
        for a, b in zip(was, now, strict=True)
    )


def is_telling(annotation: str | None) -> bool:
    """Whether a type is rare enough to tell one parameter from another."""
    return any(map(_is_own, _type_names(annotation or "")))


def _tuple_lengths(symbol: Symbol) -> set[int]:
    """The lengths of the tuples that a function spells out, which no annotation need show."""
    frame = frame_of(symbol) if symbol.kind == "function" else None
    results = (getattr(site.node, "value", None) for site in frame.returns) if frame else ()
    return {
        len(result.elts)
        for result in results
        if isinstance(result, ast.Tuple)
        if not any(isinstance(item, ast.Starred) for item in result.elts)
    }


def _is_own(name: str) -> bool:
    return name.lower() not in _PLAIN_TYPES


def _is_optional(annotation: str) -> bool:
    return not {"None", "Optional"}.isdisjoint(re.findall(r"\w+", annotation))


def _type_names(annotation: str) -> list[str]:
    names = (dotted.rpartition(".")[2] for dotted in re.findall(r"\w[\w.]*", annotation))
    return [name for name in names if name not in _UNION_WORDS]


def _use(symbol: Symbol) -> str:
    if symbol.kind == "class":
        return "a class"
    if symbol.kind != "function" or symbol.is_property:
        return "a value"
    return "a coroutine" if isinstance(symbol.node, ast.AsyncFunctionDef) else "a function"


def _takes_every_call(old: Signature, new: Signature) -> bool:
    ordered = [p.name for at, p in enumerate(old.positional) if p.required or at < _BY_POSITION]
    if ordered != [p.name for p in new.positional[: len(ordered)]] or _needs_more(old, new):
        return False
    pairs = [(parameter, new.get(parameter.name)) for parameter in old.parameters]
    return all(now and (was.required or was.default == now.default) for was, now in pairs)


def _needs_more(old: Signature, new: Signature) -> bool:
    return sum(p.required for p in new.parameters) > sum(p.required for p in old.parameters)
