"""One function for each registry. `target` is vLLM's own class, function or table."""

import importlib
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from hpu_patches.errors import did_you_mean
from hpu_patches.loader import sites, targets
from hpu_patches.loader.change import Change
from hpu_patches.loader.refusals import Refusal
from hpu_patches.manifest import Kernel


def custom_op(change: Change[Kernel], layer: Any) -> None:
    if not isinstance(layer, type) or not hasattr(layer, "register_oot"):
        raise Refusal("the target is neither a CustomOp nor a PluggableLayer.")
    if not isinstance(change.impl, type) or not issubclass(change.impl, layer):
        # vLLM returns it from __new__, and Python would then skip its __init__.
        raise Refusal(f"the implementation must be a subclass of {layer.__name__}.")
    with _recorded(change, layer.register_oot):
        layer.register_oot(change.impl, name=layer.__name__)
    others = sorted({c.__name__ for c in sites.subclasses(layer) if not issubclass(c, change.impl)})
    if others:
        change.note = f"vLLM matches by class name, so this does not cover {', '.join(others)}"


def attention_backend(change: Change[Kernel], register: Any) -> None:
    """Registered by its dotted name, so that vLLM imports the backend when it needs it."""
    assert change.other is not None
    name, backends = change.entry.name, _globals_of(register)["AttentionBackendEnum"]
    if name not in backends.__members__ and not hasattr(backends, "register"):
        raise Refusal(f"vLLM has no backend `{name}`.{did_you_mean(name, backends.__members__)}")
    with _recorded(change, register):
        register(backends.__members__.get(name, name), ".".join(change.other))


def quantization(change: Change[Kernel], register: Any) -> None:
    with _recorded(change, register):
        register(change.entry.name)(change.impl)


def linear_kernel(change: Change[Kernel], register: Any) -> None:
    with _recorded(change, register):
        register(change.impl, _out_of_tree(), change.entry.name)


def platform_table(change: Change[Kernel], table: Any) -> None:
    if not isinstance(table, dict):
        raise Refusal("the target is not a dict of platforms.")
    before = _snapshot(table)
    kernels = table.setdefault(_out_of_tree(), [])
    if change.impl not in kernels:
        kernels.append(change.impl)
    change.undo.extend(_reversals(table, before))


REGISTRIES: dict[str, Callable[[Change[Kernel], Any], None]] = {
    "custom_op": custom_op,
    "attention_backend": attention_backend,
    "quantization": quantization,
    "linear_kernel": linear_kernel,
    "platform_table": platform_table,
}


def register_kernel(change: Change[Kernel]) -> None:
    target = targets.value_of(*targets.owner_of(change.target))
    # After a reload the registry may still hold the last registration.
    while change.undo:
        change.undo.pop()()
    REGISTRIES[change.entry.registry](change, getattr(target, "__func__", target))


def _out_of_tree() -> Any:
    return importlib.import_module("vllm.platforms.interface").PlatformEnum.OOT


def _globals_of(function: Any) -> dict[str, Any]:
    return vars(sys.modules[function.__module__])


@contextmanager
def _recorded(change: Change[Kernel], register: Any) -> Iterator[None]:
    """vLLM has no way to unregister, so note what the call does to its tables."""
    # Before 0.15, the table of ops is an attribute of the class.
    bases = getattr(getattr(register, "__self__", None), "__mro__", ())
    tables = [
        (table, _snapshot(table))
        for scope in (_globals_of(register), *map(vars, bases))
        for name, table in scope.items()
        if type(table) in (dict, list) and not name.startswith("__")
    ]
    yield
    for table, before in tables:
        change.undo.extend(_reversals(table, before))


def _snapshot(table: Any) -> Any:
    if isinstance(table, list):
        return list(table)
    return {key: list(value) if type(value) is list else value for key, value in table.items()}


def _reversals(table: Any, before: Any) -> Iterator[Callable[[], object]]:
    if isinstance(table, list):
        yield from (partial(table.remove, item) for item in table[len(before) :])
        return
    for key, value in table.items():
        if type(value) is list:
            if key not in before:
                yield partial(_drop_if_empty, table, key)
            yield from _reversals(value, before.get(key, []))
        elif key not in before:
            yield partial(table.pop, key, None)
        elif value is not before[key]:
            yield partial(table.__setitem__, key, before[key])


def _drop_if_empty(table: dict[Any, Any], key: Any) -> None:
    if not table.get(key):
        table.pop(key, None)
