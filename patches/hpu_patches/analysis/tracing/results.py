"""The value of a call."""

import ast
from typing import TYPE_CHECKING

from hpu_patches.analysis import Index, Symbol
from hpu_patches.analysis.syntax import string
from hpu_patches.analysis.tracing import members
from hpu_patches.analysis.tracing.frames import Frame
from hpu_patches.analysis.tracing.values import (
    Fixed,
    Instance,
    Items,
    Method,
    Named,
    Value,
    class_of,
    either,
    element_of,
    foreign_path,
    instance_of,
    options,
)

if TYPE_CHECKING:
    from hpu_patches.analysis.tracing.tracer import Tracer

_SAME_AS_FIRST_ARGUMENT = {
    *("builtins.classmethod", "builtins.staticmethod", "copy.copy", "copy.deepcopy"),
    *("dataclasses.replace", "torch.compile", "weakref.proxy"),
}
_SAME_ELEMENTS = {f"builtins.{name}" for name in ("iter", "list", "reversed", "set", "sorted")}


def result_of_call(tracer: "Tracer", call: ast.Call, frame: Frame) -> Value:
    if isinstance(call.func, ast.Attribute):
        container = tracer.value(call.func.value, frame)
        if isinstance(container, Items):
            return _container_method(container, call.func.attr)
    callee = tracer.value(call.func, frame)
    if path := foreign_path(callee):
        return _foreign(tracer, path, call, frame)
    return (
        either(_result(tracer, option) for option in options(callee)) if options(callee) else None
    )


def called_on(tracer: "Tracer", instance: Instance) -> Value:
    """The method that runs when an object is called: `forward`, for a torch module."""
    for name in ("__call__", "forward"):
        if isinstance(method := members.attribute(tracer, instance, name), Method):
            return method
    return None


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


def _result(tracer: "Tracer", callee: Value) -> Value:
    if isinstance(callee, Instance):
        callee = called_on(tracer, callee)
    if isinstance(callee, Method):
        return members.returned(tracer, callee.symbol, callee.receiver)
    if not isinstance(callee, Named):
        return None
    if callee.symbol.kind != "class":
        return members.returned(tracer, callee.symbol)
    is_replaced = any(entry.action == "replace" for entry in tracer.index.patches(callee.symbol))
    return instance_of(callee, exact=not is_replaced)


def _container_method(container: Items, name: str) -> Value:
    if name in ("get", "pop", "popleft", "setdefault"):
        return container.indexed
    if name == "values":
        return Items(container.indexed, None)
    if name == "items":
        return Items(Fixed((container.each, container.indexed)), None)
    return container if name in ("copy", "keys") else None


def _foreign(tracer: "Tracer", path: str, call: ast.Call, frame: Frame) -> Value:
    def argument(position: int) -> Value:
        return tracer.value(call.args[position], frame) if position < len(call.args) else None

    if path == "builtins.super":
        return tracer.definitions.super_in(frame, argument(0))
    if not call.args:
        return None
    if path in _SAME_AS_FIRST_ARGUMENT:
        return argument(0)
    if path in _SAME_ELEMENTS:
        return Items(element_of(argument(0)), element_of(argument(0)))
    if path == "builtins.next":
        return element_of(argument(0))
    if path == "builtins.enumerate":
        return Items(Fixed((None, element_of(argument(0)))), None)
    if path == "builtins.zip" and not any(isinstance(item, ast.Starred) for item in call.args):
        return Items(Fixed(tuple(element_of(argument(n)) for n in range(len(call.args)))), None)
    if path == "builtins.type" and len(call.args) == 1:
        return class_of(argument(0))
    if path == "builtins.getattr" and len(call.args) > 1 and (name := string(call.args[1])):
        return members.attribute(tracer, argument(0), name)
    if path == "typing.cast":
        return tracer.annotation(call.args[0], frame)
    if path in ("importlib.import_module", "sys.modules.get") and (name := string(call.args[0])):
        return members.value_of(tracer, tracer.index.module(name))
    return None
