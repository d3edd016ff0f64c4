"""The value of a call."""

import ast
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from hpu_patches.analysis import Arguments
from hpu_patches.analysis.frames import Frame
from hpu_patches.analysis.syntax import keyword
from hpu_patches.analysis.tracing import literals, members, reflection
from hpu_patches.analysis.tracing.base import Tracing
from hpu_patches.analysis.tracing.definitions import super_in
from hpu_patches.analysis.tracing.evaluation import Evaluator
from hpu_patches.analysis.tracing.scopes import Scope, UndecidedError
from hpu_patches.analysis.tracing.values import (
    Fixed,
    Instance,
    Items,
    Method,
    Named,
    Partial,
    Returning,
    Value,
    class_of,
    element_of,
    foreign_path,
    instance_of,
    options,
    some_of,
)
from hpu_patches.analysis.vllm_ways import LAYER_FINDER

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
_MAX_HELPER_LINES = 30
_EXTREMES = ("builtins.max", "builtins.min")


def result_of_call(tracer: Tracing, call: ast.Call, frame: Frame) -> Value:
    function = call.func
    if isinstance(function, ast.Attribute):
        container = tracer.value(function.value, frame)
        if isinstance(container, Items):
            return _container_method(container, function.attr)
    is_made = isinstance(function, ast.Call) and call.args
    if is_made and foreign_path(tracer.value(function.func, frame)) in _PLAIN_DECORATORS:  # type: ignore[attr-defined]
        return tracer.value(call.args[0], frame)
    callee = tracer.value(function, frame)
    if reflection.is_lookup(callee):
        value_of, text_of = (
            partial(tracer.value, frame=frame),
            partial(literals.text, tracer, frame=frame),
        )
        return reflection.looked_up(tracer, callee, call, value_of, text_of)
    if path := foreign_path(callee):
        return _foreign(tracer, path, call, frame)
    if isinstance(callee, Named) and callee.symbol.name == LAYER_FINDER:
        wanted = call.args[1] if len(call.args) > 1 else keyword(call, "layer_type")
        return Items(None, instance_of(tracer.value(wanted, frame))) if wanted else None
    found = some_of(_result(tracer, option) for option in options(callee))
    return found or _looked_up_by_helper(tracer, callee, call, frame)


def _looked_up_by_helper(tracer: Tracing, callee: Value, call: ast.Call, frame: Frame) -> Value:
    """A short helper around `getattr` or `import_module` gives what its arguments name."""
    helper = callee.symbol if isinstance(callee, (Named, Method)) else None
    if helper is None or helper.is_upstream or helper.kind != "function" or not helper.binding:
        return None
    is_short = helper.binding.end - helper.binding.line < _MAX_HELPER_LINES
    if not (is_short and any(map(helper.spells, ("getattr(", "import_module(", "sys.modules")))):
        return None
    with suppress(UndecidedError):
        return getattr(_Lookups(tracer).constant(call, Scope(frame, {})), "value", None)
    return None


class _Lookups(Evaluator):
    def result(self, results: list[Any]) -> Any:
        """Such a helper returns None where the name is missing."""
        return super().result([result for result in results if result is not None])


def called_on(tracer: Tracing, instance: Instance) -> Value:
    """The method that runs when an object is called: `forward`, for a torch module."""
    for name in ("__call__", "forward"):
        if isinstance(method := members.attribute(tracer, instance, name), Method):
            return method
    return None


def _result(tracer: Tracing, callee: Value) -> Value:
    if isinstance(callee, Partial):
        return _result(tracer, callee.function)
    if isinstance(callee, Returning):
        return callee.result
    if isinstance(callee, Instance):
        callee = called_on(tracer, callee)
    if isinstance(callee, Method):
        return members.returned(tracer, callee.symbol, callee.receiver)
    if not isinstance(callee, Named):
        return None
    if callee.symbol.kind != "class":
        return members.returned(tracer, callee.symbol, is_original=callee.is_original)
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
    if path == "typing.cast":
        return tracer.annotation(call.args[0], frame) if call.args else None
    given = (tracer.value(argument, frame) for argument in call.args)
    if path == "builtins.super":
        return super_in(tracer, frame, next(given, None))
    if not call.args:
        return None
    if path in _SAME_AS_FIRST_ARGUMENT:
        return next(given)
    if path in ("functools.partial", "functools.partialmethod"):
        shape, function = Arguments.of(call), next(given)
        return function and Partial(function, replace(shape, positional=shape.positional - 1))
    if path == "builtins.type" and len(call.args) == 1:
        return class_of(next(given))
    return _of_elements(path, call, map(element_of, given))


def _of_elements(path: str, call: ast.Call, elements: Iterator[Value]) -> Value:
    """The result of a function that goes through its arguments. `elements` has one for each."""
    if path in _SAME_ELEMENTS:
        each = next(elements)
        return Items(each, each)
    if path == "builtins.next" or (path in _EXTREMES and len(call.args) == 1):
        return next(elements)
    if path == "builtins.filter":
        return Items(list(elements)[-1], None)
    if path == "itertools.chain":
        return Items(some_of(elements), None)
    if path == "itertools.chain.from_iterable":
        return Items(element_of(next(elements)), None)
    if path == "builtins.enumerate":
        return Items(Fixed((None, next(elements))), None)
    if path == "builtins.zip" and not any(isinstance(item, ast.Starred) for item in call.args):
        return Items(Fixed(tuple(elements)), None)
    return None
