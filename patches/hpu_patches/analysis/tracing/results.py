"""The value of a call."""

import ast
from dataclasses import replace

from hpu_patches.analysis import Arguments, Index, Symbol
from hpu_patches.analysis.frames import Frame
from hpu_patches.analysis.syntax import keyword
from hpu_patches.analysis.tracing import literals, members
from hpu_patches.analysis.tracing.base import Tracing
from hpu_patches.analysis.tracing.definitions import super_in
from hpu_patches.analysis.tracing.values import (
    Fixed,
    Instance,
    Items,
    Method,
    Named,
    Partial,
    Value,
    class_of,
    element_of,
    foreign_path,
    instance_of,
    options,
    some_of,
)

_SAME_AS_FIRST_ARGUMENT = {
    *("builtins.classmethod", "builtins.staticmethod", "copy.copy", "copy.deepcopy"),
    *("dataclasses.replace", "functools.cache", "functools.update_wrapper", "torch.compile"),
    *("torch.compiler.disable", "torch._dynamo.disable", "weakref.proxy"),
}
# Called, each gives a decorator that leaves a function's parameters and result as they are.
_PLAIN_DECORATORS = {
    *("functools.lru_cache", "functools.wraps", "torch.compile", "torch.inference_mode"),
    "torch.no_grad",
}
_SAME_ELEMENTS = {
    *(f"builtins.{name}" for name in ("iter", "list", "reversed", "set", "sorted", "tuple")),
    *("builtins.frozenset", "collections.deque", "itertools.islice", "torch.nn.ModuleList"),
}
_EXTREMES = ("builtins.max", "builtins.min")


def result_of_call(tracer: Tracing, call: ast.Call, frame: Frame) -> Value:
    if isinstance(call.func, ast.Attribute):
        container = tracer.value(call.func.value, frame)
        if isinstance(container, Items):
            return _container_method(container, call.func.attr)
    elif isinstance(call.func, ast.Call) and call.args:  # noqa: SIM102
        if foreign_path(tracer.value(call.func.func, frame)) in _PLAIN_DECORATORS:
            return tracer.value(call.args[0], frame)
    callee = tracer.value(call.func, frame)
    if path := foreign_path(callee):
        return _foreign(tracer, path, call, frame)
    if isinstance(callee, Named) and callee.symbol.name == "resolve_obj_by_qualname" and call.args:
        name = literals.text(tracer, call.args[0], frame)
        return members.value_of(tracer, resolve_dotted(tracer.index, name)[1]) if name else None
    if isinstance(callee, Named) and callee.symbol.name == "get_layers_from_vllm_config":
        wanted = call.args[1] if len(call.args) > 1 else keyword(call, "layer_type")
        return Items(None, instance_of(tracer.value(wanted, frame))) if wanted else None
    return some_of(_result(tracer, option) for option in options(callee))


def called_on(tracer: Tracing, instance: Instance) -> Value:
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


def _result(tracer: Tracing, callee: Value) -> Value:
    if isinstance(callee, Partial):
        return _result(tracer, callee.function)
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


def _foreign(tracer: Tracing, path: str, call: ast.Call, frame: Frame) -> Value:
    def argument(position: int) -> Value:
        return tracer.value(call.args[position], frame) if position < len(call.args) else None

    if path == "builtins.super":
        return super_in(tracer, frame, argument(0))
    if not call.args:
        return None
    if path in _SAME_AS_FIRST_ARGUMENT:
        return argument(0)
    if path in _SAME_ELEMENTS:
        return Items(element_of(argument(0)), element_of(argument(0)))
    if path in ("functools.partial", "functools.partialmethod"):
        given = Arguments.of(call)
        return argument(0) and Partial(argument(0), replace(given, positional=given.positional - 1))
    if path == "builtins.next" or (path in _EXTREMES and len(call.args) == 1):
        return element_of(argument(0))
    if path == "builtins.filter":
        return Items(element_of(argument(1)), None)
    if path == "itertools.chain":
        return Items(some_of(element_of(argument(n)) for n in range(len(call.args))), None)
    if path == "itertools.chain.from_iterable":
        return Items(element_of(element_of(argument(0))), None)
    if path == "builtins.enumerate":
        return Items(Fixed((None, element_of(argument(0)))), None)
    if path == "builtins.zip" and not any(isinstance(item, ast.Starred) for item in call.args):
        return Items(Fixed(tuple(element_of(argument(n)) for n in range(len(call.args)))), None)
    if path == "builtins.type" and len(call.args) == 1:
        return class_of(argument(0))
    if path == "builtins.getattr" and len(call.args) > 1:
        name = literals.text(tracer, call.args[1], frame)
        return members.attribute(tracer, argument(0), name) if name else None
    if path == "typing.cast":
        return tracer.annotation(call.args[0], frame)
    if path in ("importlib.import_module", "sys.modules.get"):
        name = literals.text(tracer, call.args[0], frame)
        return members.value_of(tracer, tracer.index.module(name)) if name else None
    return None
