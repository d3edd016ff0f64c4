"""Keeps the resizing of learned positions off the card, whose linear upsampling drifts."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import torch
from torch.nn.functional import interpolate
from torch.overrides import TorchFunctionMode


class _OnHost(TorchFunctionMode):
    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if function is not interpolate:
            return function(*args, **kwargs or {})
        table, *rest = args
        return function(table.cpu().float(), *rest, **kwargs or {}).to(table)


def resize_on_host(uncompiled: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(uncompiled)
    def call(*args: object, **kwargs: object) -> object:
        with _OnHost():
            return uncompiled(*args, **kwargs)

    return call


def resize_anew(
    self: object,
    weight: torch.Tensor,
    tgt_size: int,
    compute_fn: Callable[[torch.Tensor, int], torch.Tensor],
) -> torch.Tensor:
    """Replaces `InterpolatedPosEmbedCache.get_or_compute`."""
    return compute_fn(weight, tgt_size)
