"""Run an entry's `source`, as if it stood in the target's module or class."""

import sys
from collections import ChainMap
from types import CodeType, ModuleType
from typing import Any

from hpu_patches.definitions.functions import FunctionText, nested_code
from hpu_patches.definitions.lookup import SourceTree
from hpu_patches.definitions.statements import INDENT, indented, is_defined_as
from hpu_patches.loader import modules, virtual_files
from hpu_patches.loader.refusals import Refusal
from hpu_patches.loader.sites import ABSENT
from hpu_patches.manifest import Patch


def value_of(entry: Patch, owner: Any, name: str) -> Any:
    """What the source binds to `name`, or for `extend` its value. Nothing else is changed."""
    module, classes = _home(owner)
    assert entry.source is not None
    text = entry.source if entry.action != "extend" else f"{name} = (\n{entry.source}\n)"
    source = FunctionText("\n" * len(classes), indented(text, INDENT * len(classes)), "", classes)
    file = virtual_files.file_name(getattr(module, "__file__", None) or "<source>", source.file)
    virtual_files.register(file, source.file)
    code = source.compile(file, virtual_files.future_flags(module))
    made: dict[str, Any] = {"__annotations__": {}}
    members = dict(vars(owner)) if classes else {}
    with modules.waiting_for_cycles():
        exec(_class_body(code, len(classes)), vars(module), ChainMap(made, members))
    if (value := made.get(name, ABSENT)) is ABSENT:
        raise Refusal(f"`source` has run without defining `{name}`.")
    # This is what Python does at the end of a class body.
    if "__classcell__" in made:
        made["__classcell__"].cell_contents = owner
    if classes and hasattr(type(value), "__set_name__"):
        value.__set_name__(owner, name)
    return value


def is_upstream(entry: Patch, owner: Any) -> bool:
    """Whether the module's own file has the entry's definition."""
    module, classes = _home(owner)
    file = SourceTree().file(module.__name__)
    qualname = ".".join([*classes, entry.target_ref.path[-1]])
    return bool(file and entry.source and is_defined_as(file, qualname, entry.source))


def _home(owner: Any) -> tuple[ModuleType, tuple[str, ...]]:
    if isinstance(owner, ModuleType):
        return owner, ()
    if not isinstance(owner, type) or "<locals>" in owner.__qualname__:
        raise Refusal("`source` needs a target in a module, or in a class of a module.")
    return sys.modules[owner.__module__], tuple(owner.__qualname__.split("."))


def _class_body(code: CodeType, depth: int) -> CodeType:
    """The innermost class's own code. Running it alone makes its members, and no new class."""
    for _ in range(depth):
        code = next(nested_code(code))
    return code
