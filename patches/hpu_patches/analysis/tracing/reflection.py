"""What a name in a string stands for: `getattr`, `import_module`, `sys.modules` and their kin."""

import ast
from collections.abc import Callable

from hpu_patches.analysis import Index, Symbol
from hpu_patches.analysis.tracing import members
from hpu_patches.analysis.tracing.base import Tracing
from hpu_patches.analysis.tracing.values import Named, Value, foreign_path

MODULE_TABLE = "sys.modules"
_OF_ATTRIBUTE = {"builtins.getattr", "inspect.getattr_static"}
_OF_MODULE = {"importlib.import_module", "sys.modules.get"}
_OF_PATH = {"pkgutil.resolve_name", "pydoc.locate", "resolve_obj_by_qualname"}


def is_lookup(callee: Value) -> bool:
    """Whether a function finds something by a name that it is given."""
    return _spelling(callee) in _OF_ATTRIBUTE | _OF_MODULE | _OF_PATH


def looked_up(
    tracer: Tracing,
    callee: Value,
    call: ast.Call,
    value_of: Callable[[ast.AST], Value],
    text_of: Callable[[ast.AST], str | None],
) -> Value:
    """The result of a call for which `is_lookup` holds. The caller reads the arguments."""
    spelling = _spelling(callee)
    position = int(spelling in _OF_ATTRIBUTE)
    name = text_of(call.args[position]) if position < len(call.args) else None
    if not name:
        return None
    if spelling in _OF_ATTRIBUTE:
        return members.attribute(tracer, value_of(call.args[0]), name)
    if spelling in _OF_MODULE:
        return module_named(tracer, name)
    return members.value_of(tracer, resolve_dotted(tracer.index, name)[1])


def module_named(tracer: Tracing, name: str | None) -> Value:
    return members.value_of(tracer, tracer.index.module(name)) if name else None


def resolve_dotted(index: Index, path: str) -> tuple[str, Symbol | None]:
    """Resolve `a.b.C.d` or `a.b:C.d`. Returns the target that was found, or the first missing."""
    if ":" in path:
        module, _, rest = path.partition(":")
        names = rest.split(".")
    else:
        module, *names = path.split(".")
        while names and index.module(f"{module}.{names[0]}"):
            module = f"{module}.{names.pop(0)}"
    target, symbol = module, index.module(module)
    for name in names:
        if symbol is None:
            break
        target += f"{'.' if ':' in target else ':'}{name}"
        symbol = index.member(symbol, name)
    return target, symbol


def _spelling(callee: Value) -> str:
    return foreign_path(callee) or (callee.symbol.name if isinstance(callee, Named) else "")
