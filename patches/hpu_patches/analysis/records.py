"""The constructors that dataclasses, named tuples and msgspec structs generate."""

import ast
from collections.abc import Iterator, Sequence

from hpu_patches.analysis.symbols import Symbol
from hpu_patches.analysis.syntax import is_constant, keyword, last_name, statements
from hpu_patches.contracts.calls import Parameter, Signature

# `config` is vLLM's own decorator, which makes a dataclass of its configuration classes.
_DECORATORS = ("dataclass", "config")
_RECORD_BASES = {"typing:NamedTuple", "typing_extensions:NamedTuple", "msgspec:Struct"}


def is_record(lineage: Sequence[Symbol]) -> bool:
    """Whether the first class of a method resolution order gets a generated constructor."""
    return any(name in _DECORATORS for name in lineage[0].decorators) or any(
        base.target in _RECORD_BASES for base in lineage
    )


def generates_init(lineage: Sequence[Symbol]) -> bool:
    return is_record(lineage) and not any(
        is_constant(keyword(options, "init"), False) for options in _options(lineage[0])
    )


def record_signature(lineage: Sequence[Symbol]) -> Signature:
    fields: dict[str, Parameter | None] = {}
    for position in reversed(range(len(lineage))):
        if lineage[position].kind == "class" and is_record(lineage[position:]):
            fields.update(_fields(lineage[position], fields))
    taken = [field for field in fields.values() if field]
    return Signature(tuple(sorted(taken, key=lambda field: field.kind == "keyword-only")))


def _options(cls: Symbol) -> list[ast.AST]:
    node = cls.node
    assert isinstance(node, ast.ClassDef)
    return [node, *node.decorator_list]


def _fields(
    cls: Symbol, inherited: dict[str, Parameter | None]
) -> Iterator[tuple[str, Parameter | None]]:
    node = cls.node
    assert isinstance(node, ast.ClassDef)
    keywords_only = any(is_constant(keyword(item, "kw_only"), True) for item in _options(cls))
    for statement in statements(node.body):
        if not (isinstance(statement, ast.AnnAssign) and isinstance(statement.target, ast.Name)):
            continue
        name, value = statement.target.id, statement.value
        annotation = ast.unparse(statement.annotation)
        if last_name(statement.annotation) == "KW_ONLY":
            keywords_only = True
        elif "ClassVar" in annotation or is_constant(keyword(value, "init"), False):
            yield name, None
        else:
            chosen = keyword(value, "kw_only")
            by_keyword = is_constant(chosen, True) if chosen else keywords_only
            # A field that is declared again keeps its base's default, as a class attribute.
            earlier = inherited.get(name)
            default = _default(value) if value or not earlier else earlier.default
            kind = "keyword-only" if by_keyword else "either"
            yield name, Parameter(name, kind, default, annotation)  # type: ignore[arg-type]


def _default(value: ast.expr | None) -> str | None:
    if isinstance(value, ast.Call) and last_name(value) in ("field", "Field"):
        if factory := keyword(value, "default_factory"):
            return f"{ast.unparse(factory)}()"
        value = keyword(value, "default") or next(iter(value.args), None)
        if is_constant(value, ...):
            return None
    return ast.unparse(value) if value else None
