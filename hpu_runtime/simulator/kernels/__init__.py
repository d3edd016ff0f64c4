"""Habana's ops. Each is a function of host tensors, which the device runs on aliases of its own."""

from . import attention, fp8, int4, layers, moe, moe_quantized, softmax
from .op import define

OPS = [
    op
    for module in (attention, fp8, int4, layers, moe, moe_quantized, softmax)
    for op in module.OPS
]


def register() -> None:
    for op in OPS:
        define(op)
