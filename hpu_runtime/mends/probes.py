"""Keeps vLLM from logging tracebacks about packages that only a GPU can use."""

import importlib
from collections.abc import Callable


def quietly(original: Callable[[str], bool], module_name: str) -> bool:
    """Wraps `_has_module`, which logs a traceback for a module that fails to import."""
    if module_name.endswith("triton_kernels"):
        return False
    if module_name.partition(".")[0] == "torchcodec":
        try:
            importlib.import_module(module_name)
        except Exception:  # Without FFmpeg or CUDA, its libraries fail in many ways.
            return False
    return original(module_name)
