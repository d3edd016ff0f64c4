"""The settings of `torch.hpu` that a program can change while it runs."""

import contextlib
from collections.abc import Iterator

import torch

_recompute_sdp = True
_deterministic = False
_dynamic_shapes = False


def enable_recompute_sdp(enabled: bool) -> None:
    """Whether FusedSDPA, by default, recomputes its probabilities in place of keeping them."""
    global _recompute_sdp
    _recompute_sdp = enabled


def recompute_sdp_enabled() -> bool:
    return _recompute_sdp


@contextlib.contextmanager
def sdp_kernel(enable_recompute: bool = True) -> Iterator[dict[str, object]]:
    previous = recompute_sdp_enabled()
    enable_recompute_sdp(enable_recompute)
    try:
        yield {}
    finally:
        enable_recompute_sdp(previous)


def setDeterministic(val: bool) -> None:
    """The simulated kernels are deterministic either way."""
    global _deterministic
    _deterministic = val


def getDeterministic() -> bool:
    return _deterministic


def enable_dynamic_shape() -> None:
    """It decides how many recipes a card compiles for eager ops, and changes no result."""
    global _dynamic_shapes
    _dynamic_shapes = True


def disable_dynamic_shape() -> None:
    global _dynamic_shapes
    _dynamic_shapes = False


def get_dynamic_shape_status() -> bool:
    return _dynamic_shapes


def enable_inference_mode() -> None:
    """Lets a card's compiler fold constants, which changes no result."""


def disable_inference_mode() -> None:
    """Undoes `enable_inference_mode`."""


def is_autocast_hpu_enabled() -> bool:
    return torch.is_autocast_enabled("hpu")


def set_autocast_hpu_enabled(enabled: bool) -> None:
    torch.set_autocast_enabled("hpu", enabled)


def get_autocast_hpu_dtype() -> torch.dtype:
    return torch.get_autocast_dtype("hpu")


def set_autocast_hpu_dtype(dtype: torch.dtype) -> None:
    torch.set_autocast_dtype("hpu", dtype)
