"""Describe source code for the contracts, as the loader describes the objects that it becomes."""

import ast

from hpu_patches.analysis.foreign import MARKERS, foreign_members
from hpu_patches.analysis.outline import ANY_NAME
from hpu_patches.analysis.records import is_record, record_signature
from hpu_patches.analysis.resolver import Index
from hpu_patches.analysis.symbols import Symbol
from hpu_patches.analysis.syntax import dotted, last_name, statements, string
from hpu_patches.contracts import Compiled, Holding, Member, Nature, Sort

_PYDANTIC_HOOKS = {
    *("validator", "root_validator", "field_validator", "model_validator"),
    *("field_serializer", "model_serializer", "computed_field"),
}
_BUILT_IN_FIELDS = ("NamedTuple", "Struct", "BaseModel")
_MANAGERS = {
    "contextmanager": Nature.CONTEXT_MANAGER,
    "asynccontextmanager": Nature.ASYNC_CONTEXT_MANAGER,
}
_LITERALS: dict[type, Sort] = {
    **dict.fromkeys([ast.Dict, ast.DictComp], Sort.DICT),
    **dict.fromkeys([ast.List, ast.ListComp], Sort.LIST),
    **dict.fromkeys([ast.Set, ast.SetComp], Sort.SET),
    **dict.fromkeys([ast.Constant, ast.JoinedStr], Sort.DATA),
    ast.Tuple: Sort.FROZEN,
}
_BUILT_BY = {
    **dict.fromkeys(["builtins:dict", "collections:defaultdict"], Sort.DICT),
    **dict.fromkeys(["builtins:tuple", "builtins:frozenset"], Sort.FROZEN),
    "builtins:list": Sort.LIST,
    "builtins:set": Sort.SET,
}


def describe(symbol: Symbol, index: Index, owner: Symbol | None = None) -> Member:
    """`owner` is the module or class through which an entry reaches the symbol."""
    if symbol.kind == "module":
        return Member(Sort.MODULE, symbol.name, symbol.target)
    if symbol.kind == "class":
        return _describe_class(symbol, index)
    member = Member(Sort.UNKNOWN, symbol.name, symbol.target, _holding(symbol, index, owner))
    if symbol.kind == "variable":
        sort, members = _value(symbol, index)
        return member._replace(sort=sort, members=members)
    if symbol.function is None:
        return member
    is_bound = "staticmethod" not in symbol.decorators
    return member._replace(
        sort=Sort.PROPERTY if symbol.is_property else Sort.FUNCTION,
        nature=_nature(symbol),
        signature=index.signature(symbol),
        has_receiver=is_bound and owner is not None and owner.kind == "class",
        binds=True,
        has_setter=any("setter" in binding.decorators for binding in symbol.bindings),
        compiled=None if _may_be_compiled(symbol) else Compiled.NO,
        choices=_kernel_types(symbol, index),
    )


def is_dataclass(symbol: Symbol, index: Index) -> bool:
    """Whether it is a class that the dataclass decorator has processed, or inherits from one."""
    lineage = index.mro(symbol) if symbol.kind == "class" else []
    return any(is_record([cls]) for cls in lineage if cls.kind == "class")


def is_struct(symbol: Symbol, index: Index) -> bool:
    return symbol.kind == "class" and any(c.target == "msgspec:Struct" for c in index.mro(symbol))


def _describe_class(cls: Symbol, index: Index) -> Member:
    lineage = index.mro(cls)
    members = _members(lineage)
    return Member(
        Sort.CLASS,
        cls.name,
        cls.target,
        nature=Nature.PLAIN,
        signature=index.signature(cls),
        binds=False,
        lineage=None if _has_unseen_base(lineage) else [base.target for base in lineage],
        has_python_constructor=False if is_struct(cls, index) else None,
        members=members,
    )


def _has_unseen_base(lineage: list[Symbol]) -> bool:
    return any(cls.kind != "class" and foreign_members(cls.target) is None for cls in lineage)


def _members(lineage: list[Symbol]) -> list[str] | None:
    names = [name for cls in lineage for name in cls.scope or foreign_members(cls.target) or ()]
    return None if _has_unseen_base(lineage) or ANY_NAME in names else names


def _value(symbol: Symbol, index: Index) -> tuple[Sort, list[str] | None]:
    """The sort of a variable that is assigned once, and its attributes if its class is known."""
    node = symbol.node
    if len(symbol.bindings) > 1 or not isinstance(node, (ast.Assign, ast.AnnAssign)):
        return Sort.UNKNOWN, None
    if node.value is None:
        return (Sort.ANNOTATION if symbol.owner else Sort.UNKNOWN), None
    if isinstance(node, ast.Assign) and not all(isinstance(t, ast.Name) for t in node.targets):
        return Sort.UNKNOWN, None
    if not isinstance(node.value, ast.Call):
        return _LITERALS.get(type(node.value), Sort.UNKNOWN), []
    name = dotted(node.value.func)
    made_by = index.name_in(symbol.module, name) if name and symbol.module else None
    if made_by is None or made_by.kind != "class":
        return _BUILT_BY.get(made_by.target if made_by else "", Sort.UNKNOWN), None
    lineage = index.mro(made_by)
    members = _members(lineage)
    is_plain = all(cls.kind == "class" or cls.target in MARKERS for cls in lineage)
    if not is_plain or members is None or {"__new__", "__getattr__"}.intersection(members):
        return Sort.UNKNOWN, None
    return (Sort.CALLABLE if "__call__" in members else Sort.DATA), members


def _holding(symbol: Symbol, index: Index, owner: Symbol | None) -> Holding | None:
    if symbol.owner is None:
        return None
    if not _PYDANTIC_HOOKS.isdisjoint(symbol.decorators):
        return Holding.PYDANTIC_HOOK
    lineage = index.mro(symbol.owner)
    if symbol.name == "__post_init__" and is_struct(symbol.owner, index):
        return Holding.STRUCT_HOOK
    if symbol.kind != "variable":
        return None
    is_public = not symbol.name.startswith("_")
    if any(cls.target.startswith("enum:") for cls in lineage):
        return Holding.ENUM_MEMBER if is_public else None
    node = symbol.node
    if not isinstance(node, ast.AnnAssign) or _is_pseudo_field(node.annotation):
        return None
    if any(cls.kind == "unknown" and cls.name in _BUILT_IN_FIELDS for cls in lineage):
        return Holding.BUILT_IN_FIELD if is_public else None
    if not is_record(lineage):
        return None
    parameter = record_signature(lineage).get(symbol.name)
    if parameter is None:
        return Holding.COMPUTED_FIELD
    if parameter.required:
        return Holding.REQUIRED_FIELD
    is_inherited = owner is not None and owner.kind == "class" and not owner.decorators
    return Holding.INHERITED_FIELD if is_inherited else Holding.FIELD


def _is_pseudo_field(annotation: ast.expr) -> bool:
    return any(name in ast.unparse(annotation) for name in ("ClassVar", "InitVar"))


def _may_be_compiled(symbol: Symbol) -> bool:
    is_assigned = any(binding.kind == "variable" for binding in symbol.bindings)
    decorators = (name for binding in symbol.bindings for name in binding.decorators)
    return is_assigned or any("compile" in name for name in decorators)


def _nature(symbol: Symbol) -> Nature:
    for name in symbol.decorators:
        if name in _MANAGERS:
            return _MANAGERS[name]
    function = symbol.function
    assert function is not None
    yields = any(
        isinstance(getattr(statement, "value", None), (ast.Yield, ast.YieldFrom))
        for statement in statements(function.body)
    )
    if isinstance(function, ast.AsyncFunctionDef):
        return Nature.ASYNC_GENERATOR if yields else Nature.COROUTINE
    return Nature.GENERATOR if yields else Nature.PLAIN


def _kernel_types(symbol: Symbol, index: Index) -> list[str] | None:
    """The strings that a function compares its third parameter with, if it does nothing else."""
    signature = index.signature(symbol)
    if symbol.function is None or signature is None or len(signature.positional) < 3:
        return None
    tests = [
        string(node.comparators[0])
        for node in ast.walk(symbol.function)
        if isinstance(node, ast.Compare) and last_name(node.left) == signature.positional[2].name
    ]
    kinds = [kind for kind in tests if kind]
    return kinds if kinds and kinds == tests else None
