"""Keeps rotary angles off the card, whose sine and cosine fail above about 150,000 radians.

The fastest frequency turns by one radian a position, so that is also where recall would fail.
"""

from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

#: Up to this many positions, a model may work out its angles on the card.
SAFE_POSITIONS = 100_000


class _OnHost(TorchFunctionMode):
    """Some releases name the platform's device, which a default device does not override."""

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: Sequence[object] = (),
        kwargs: dict[str, object] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        return function(*args, **(kwargs | {"device": "cpu"} if "device" in kwargs else kwargs))


def build_on_host(
    original: Callable[..., None], self: nn.Module, *args: object, **kwargs: object
) -> None:
    """Wraps the constructor of a rotary embedding, which fills its table of angles."""
    device = torch.get_default_device()
    with torch.device("cpu"), _OnHost():
        original(self, *args, **kwargs)
    self.to(device)


def rotate_images_on_host(model: nn.Module) -> None:
    """For Gemma 4's tower, whose angles lose accuracy on a card from transformers 5.19 on.

    The tower runs uncompiled, once for each image, so reading its positions costs little.
    """
    for module in model.modules():
        if type(module).__name__ == "Gemma4VisionRotaryEmbedding":
            module.forward = partial(_tables_from, deepcopy(module).cpu())


def _tables_from(
    on_host: nn.Module, x: torch.Tensor, position_ids: torch.Tensor
) -> tuple[torch.Tensor, ...]:
    like = torch.zeros(0, dtype=x.dtype, device="cpu")
    return tuple(table.to(x.device) for table in on_host(like, position_ids.cpu()))
