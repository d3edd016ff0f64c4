"""Turns a function of host tensors into an op that exists on the device only."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from .. import card, native

FLOATS = (torch.float32, torch.bfloat16, torch.float16)
FP32_OR_BF16 = (torch.float32, torch.bfloat16)


@dataclass(frozen=True)
class Op:
    schema: str
    kernel: Callable[..., Any] | None
    """None if the compiled library has it."""
    fake: Callable[..., Any]
    """Gives empty results of the right shape, so that dynamo can trace the op."""
    confirmed: bool = True
    """False if no published source has this schema whole. It is then inferred from callers."""


def require(condition: bool, message: str) -> None:
    if not condition:
        raise RuntimeError(message)


def require_in_strict_mode(condition: bool, message: str) -> None:
    """For what a card may accept, but does not promise to."""
    require(condition or not card.current().strict, message + card.STRICT_NOTE)


def require_dtype(what: str, dtype: torch.dtype | None, allowed: tuple[torch.dtype, ...]) -> None:
    if dtype not in allowed:
        raise RuntimeError(f"{what} must be {' or '.join(map(str, allowed))}, not {dtype}")


def product(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """`a @ b` in float32, with each row's result independent of the other rows."""
    multiply = torch.ops.hpu_simulator.float32_product.default
    if b.dim() == 2:
        return multiply(a.flatten(0, -2), b).view(*a.shape[:-1], b.shape[-1])
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (x.expand(*batch, -1, -1).flatten(0, -3) for x in (a, b))
    return multiply(a, b).unflatten(0, batch)


@functools.cache
def _library(namespace: str) -> torch.library.Library:
    return torch.library.Library(namespace, "FRAGMENT")


def define(op: Op) -> None:
    namespace, _, signature = op.schema.partition("::")
    full_name = signature.partition("(")[0]
    _library(namespace).define(signature)
    _library(namespace).impl(full_name, op.fake, "Meta")
    # The kernel goes on a twin, since Habana's ops take no host tensors.
    _library("hpu_host").define(signature)
    if op.kernel is not None:
        _library("hpu_host").impl(full_name, torch._disable_dynamo(op.kernel), "CPU")
    name, _, overload = full_name.partition(".")
    native.library().bind(namespace.encode(), name.encode(), overload.encode())
