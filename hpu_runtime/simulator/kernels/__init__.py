"""Habana's ops. Each is a function of host tensors, which the device runs on aliases of its own."""

from . import attention, fp8, layers, moe
from .op import define


def register() -> None:
    for module in (attention, fp8, layers, moe):
        for op in module.OPS:
            define(op)
