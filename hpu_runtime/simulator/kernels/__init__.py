"""Habana's ops. Each is a function of host tensors, which the device runs on aliases of its own."""

from . import (
    attention,
    attention_training,
    fp8,
    fp8_layers,
    int4,
    layers,
    moe,
    moe_quantized,
    softmax,
)
from .op import define

_ATTENTION = (attention, attention_training, softmax)
_OTHERS = (fp8, fp8_layers, int4, layers, moe, moe_quantized)
OPS = [op for module in (*_ATTENTION, *_OTHERS) for op in module.OPS]


def register() -> None:
    for op in OPS:
        define(op)
