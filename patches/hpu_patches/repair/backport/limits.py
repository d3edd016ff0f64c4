"""The changes that an entry could make in the text, but that would not take full effect."""

import ast

from hpu_patches.analysis import Index, Symbol
from hpu_patches.contracts.edits import (
    REPEATABLE,
    changes_parameters,
    decorator_names,
    header_changes,
)
from hpu_patches.definitions.anchors import EditError
from hpu_patches.definitions.functions import FunctionText
from hpu_patches.definitions.import_time import ImportTime
from hpu_patches.definitions.lookup import FUNCTIONS, names_bound_by
from hpu_patches.repair.backport.parts import Part

# These bases build a class's constructor, schema or members from its body.
_RECORD_BASES = ("BaseModel", "Struct", "NamedTuple", "TypedDict", "Enum", "Flag")
_PYDANTIC_HOOKS = ("validator", "serializer", "computed_field")
# Python, or the class's decorator or base, looks for these only while it builds the class.
_READ_WITH_THE_CLASS = {
    *("__new__", "__init_subclass__", "__class_getitem__", "__slots__", "__eq__"),
    *("__post_init__", "model_post_init", "model_config"),
}
# vLLM's `support_torch_compile` wraps the first two, and reads the parameters of the last.
_READ_BY_DECORATORS = ("__init__", "__call__", "forward")


class CannotCarry(Exception):
    """The message says why, as the rest of a sentence about a part."""


def is_field(part: Part, cls: Symbol, index: Index) -> bool:
    """Whether a class's constructor, schema or list of members is built from this variable."""
    annotations = [
        ast.unparse(s.annotation) for s in part.statements if isinstance(s, ast.AnnAssign)
    ]
    if part.kind != "value" or any("ClassVar" in annotation for annotation in annotations):
        return False
    if any(base.kind != "class" and base.target.endswith(_RECORD_BASES) for base in index.mro(cls)):
        return True
    return bool(annotations) and not {"dataclass", "config"}.isdisjoint(cls.decorators)


def check_member(part: Part, cls: Symbol, index: Index) -> None:
    """For a member that comes, goes, or gets another value."""
    if is_field(part, cls, index):
        raise CannotCarry("it is a field, and the class has been built from its fields")
    functions = [statement for statement in part.statements if isinstance(statement, FUNCTIONS)]
    if any(name.endswith(_PYDANTIC_HOOKS) for f in functions for name in decorator_names(f)):
        raise CannotCarry("pydantic has compiled the class's validators")
    is_wrapped = part.name in _READ_BY_DECORATORS and bool(
        {*cls.decorators} - {"register", "final"}
    )
    if part.name in _READ_WITH_THE_CLASS or is_wrapped:
        raise CannotCarry("it counts only while the class is being built")


def check_edit(
    part: Part, old: FunctionText, new: FunctionText, cls: Symbol | None, at_import: ImportTime
) -> None:
    if line := at_import.runs.get(part.qualname):
        raise CannotCarry(f"line {line} runs it on import, before any entry applies")
    try:
        changes = list(filter(None, header_changes(old, new)))
    except EditError as error:
        raise CannotCarry(str(error).partition(". ")[0].removesuffix(".")) from None
    for change in changes:
        has_new_parameters = changes_parameters(change.old, change.new)
        if has_new_parameters and (others := {*decorator_names(change.old)} - REPEATABLE):
            raise CannotCarry(f"its parameters change, and `@{min(others)}` may have read them")
        if (
            has_new_parameters
            and cls
            and part.name == "forward"
            and "support_torch_compile" in cls.decorators
        ):
            raise CannotCarry("its parameters change, and `@support_torch_compile` has read them")
        line = at_import.passes.get(part.name) if has_new_parameters else None
        line = line or (at_import.reads.get(part.name) if change.needs_decorating else None)
        if line and cls is None:
            raise CannotCarry(f"its signature changes, and line {line} has used it on import")


def check_rebinding(part: Part, at_import: ImportTime) -> None:
    """The loader follows a constant into defaults and copies, and `verify` says where it cannot."""
    line = at_import.reads_in_calls.get(part.name)
    is_constant = all(isinstance(s, ast.Assign | ast.AnnAssign) for s in part.statements)
    if line := line or (None if is_constant else at_import.reads.get(part.name)):
        raise CannotCarry(f"line {line} has used it on import, before any entry applies")


def check_dropped_import(part: Part, fixed: ast.Module) -> None:
    """An import that moves into a function was too early, or must not run at all."""
    functions = (node for node in ast.walk(fixed) if isinstance(node, FUNCTIONS))
    for node in (inner for function in functions for inner in ast.walk(function)):
        if isinstance(node, ast.Import | ast.ImportFrom) and part.name in names_bound_by(node):
            raise CannotCarry(
                "the change delays this import, which has run before any entry applies"
            )
