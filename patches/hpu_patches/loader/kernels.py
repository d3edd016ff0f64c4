"""One function for each registry. `target` is vLLM's own class, function or table."""

import importlib
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from hpu_patches.loader import checks, sites, targets
from hpu_patches.loader.change import Change
from hpu_patches.manifest import Kernel


def custom_op(change: Change[Kernel], layer: Any) -> None:
    with _recorded(change, layer.register_oot):
        layer.register_oot(change.impl, name=layer.__name__)
    others = sorted({c.__name__ for c in sites.subclasses(layer) if not issubclass(c, change.impl)})
    if others:
        change.note = f"vLLM matches by class name, so this does not cover {', '.join(others)}"


def attention_backend(change: Change[Kernel], register: Any) -> None:
    """Registered by its dotted name, so that vLLM imports the backend when it needs it."""
    assert change.other is not None
    name, backends = change.entry.name, _globals_of(register)["AttentionBackendEnum"]
    with _recorded(change, register):
        register(backends.__members__.get(name, name), ".".join(change.other))


def quantization(change: Change[Kernel], register: Any) -> None:
    with _recorded(change, register):
        register(change.entry.name)(change.impl)


def linear_kernel(change: Change[Kernel], register: Any) -> None:
    with _recorded(change, register):
        register(change.impl, _out_of_tree(), change.entry.name)


def platform_table(change: Change[Kernel], table: Any) -> None:
    before = _snapshot(table)
    kernels = table.setdefault(_out_of_tree(), [])
    if change.impl not in kernels:
        kernels.append(change.impl)
    change.undo.extend(_reversals(table, before))


def model(change: Change[Kernel], target: Any) -> None:
    """Registered as `module:Class`, so that vLLM imports the model when it needs it."""
    registry = getattr(target, "__self__", target)
    before = _snapshot(registry.models)
    registry.register_model(change.entry.name, str(change.other))
    change.undo.extend(_reversals(registry.models, before))


REGISTRIES: dict[str, Callable[[Change[Kernel], Any], None]] = {
    "custom_op": custom_op,
    "attention_backend": attention_backend,
    "quantization": quantization,
    "linear_kernel": linear_kernel,
    "platform_table": platform_table,
    "model": model,
}


def register_kernel(change: Change[Kernel]) -> None:
    target = targets.value_of(*targets.owner_of(change.target))
    checks.check_kernel(change, target)
    # After a reload the registry may still hold the last registration.
    change.take_back()
    REGISTRIES[change.entry.registry](change, target)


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
