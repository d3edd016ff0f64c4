"""The C functions of the compiled library."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any

_SIGNATURES: dict[str, tuple[type | None, list[type]]] = {
    "become_accelerator": (None, []),
    "bind": (None, [ctypes.c_char_p] * 3),
    "bind_aten": (None, []),
    "device_reads": (ctypes.c_int64, []),
    "eager_shapes": (ctypes.c_int64, []),
    "exchange_compiled": (ctypes.c_bool, [ctypes.c_bool]),
    "free_recording": (None, [ctypes.c_void_p]),
    "is_compiled": (ctypes.c_bool, []),
    "memory_stats": (None, [ctypes.c_void_p]),
    "reset_peak": (None, []),
    "set_fp8_max": (None, [ctypes.c_double]),
    "set_memory_limit": (None, [ctypes.c_int64]),
    "set_strict": (None, [ctypes.c_bool]),
    "stop_recorder": (None, []),
    "wait_for_device": (None, []),
}


class MemoryStats(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_int64) for name in ("limit", "in_use", "peak", "allocations", "frees")
    )


@functools.cache
def library() -> ctypes.PyDLL:
    """Loads the library, which registers the device type with torch and cannot be undone."""
    from .build import library_path  # It imports torch, which under `hpu-sim` imports this module.

    loaded = ctypes.PyDLL(str(library_path()))
    for name, (result, arguments) in _SIGNATURES.items():
        function = getattr(loaded, f"hpu_simulator_{name}")
        function.restype, function.argtypes = result, arguments
        setattr(loaded, name, function)
    return loaded


def memory_stats() -> MemoryStats:
    stats = MemoryStats()
    library().memory_stats(ctypes.byref(stats))
    return stats


def call(
    function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], *, compiled: bool
) -> Any:
    """Calls `function`, whose ops belong to a compiled graph or else count as eager shapes."""
    previous = library().exchange_compiled(compiled)
    try:
        return function(*args, **kwargs)
    finally:
        library().exchange_compiled(previous)
