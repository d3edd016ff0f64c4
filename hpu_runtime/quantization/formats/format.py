"""What the methods for linear layers and for experts ask of a checkpoint's format."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import torch

from hpu_runtime.quantization.weight import Weight

Tensors = Mapping[str, torch.Tensor]


class Stored(NamedTuple):
    """One of a layer's tensors, as `[outputs, inputs]` or, if `transposed`, the reverse.

    `outputs` and `inputs` say how many of each one element stands for. None is all of them. With
    both None, it is one number for each part of a fused layer.
    """

    name: str
    dtype: torch.dtype | None  # None is the model's.
    outputs: int | None
    inputs: int | None
    transposed: bool = False
    #: Every rank gets all of its inputs, even where the layer's are divided.
    whole: bool = False
    #: Brings the checkpoint's tensor into that shape.
    reshape: Callable[[torch.Tensor], torch.Tensor] | None = None

    def shape(self, outputs: int, inputs: int) -> tuple[int, ...]:
        sizes = (-(-outputs // (self.outputs or outputs)), -(-inputs // (self.inputs or inputs)))
        return sizes[::-1] if self.transposed else sizes

    def empty(self, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        """Scales start as NaN, which shows one that the checkpoint lacks."""
        dtype = self.dtype or dtype
        is_scale = dtype.is_floating_point and dtype.itemsize > 1
        return torch.full(tuple(shape), torch.nan if is_scale else 0, dtype=dtype)


class Format(ABC):
    title: str  # For messages.
    stored: Sequence[Stored]
    #: Tensors that a checkpoint may have, and that change nothing here.
    unused: Sequence[str] = ()
    #: The side of its square blocks, of which a layer's last may be partial.
    block: int | None = None
    #: It makes its stored tensors itself, from each unquantized `weight` that is loaded.
    quantize: Callable[[torch.Tensor], Tensors] | None = None

    @abstractmethod
    def weight(self, tensors: Tensors, widths: Sequence[int]) -> Weight:
        """From a layer's loaded tensors, whose outputs are parts of those `widths`.

        The tensors of experts have one more axis in front.
        """

    def require_whole_groups(self, layer: str, widths: Sequence[int], inputs: int) -> None:
        """A rank's share of the layer must not cut through what one element stands for."""
        for stored in self.stored:
            sizes = [(width, stored.outputs, "outputs") for width in widths]
            for size, group, what in (*sizes, (inputs, stored.inputs, "inputs")):
                if group and size % group and not (stored.whole and what == "inputs"):
                    raise ValueError(
                        f"hpu-patches cannot run {self.title} in {layer}: its {stored.name} has "
                        f"groups of {group} {what}, and a card's share is {size}. Use fewer cards "
                        "for tensor parallelism, or --enable-expert-parallel for experts."
                    )

    def require_loaded(self, layer: str, tensors: Tensors) -> None:
        for stored in self.stored:
            tensor = tensors[stored.name]
            if tensor.is_floating_point() and tensor.itemsize > 1:
                missing = tensor.isnan()
                # A layer that is fused in the checkpoint has one number for all of its parts.
                if missing.any() if stored.outputs else missing.all():
                    raise ValueError(
                        f"{layer} is configured as {self.title}, but the checkpoint gives no "
                        f"{stored.name} for it."
                    )


def by_channel(scales: torch.Tensor, widths: Sequence[int], codes: torch.Tensor) -> torch.Tensor:
    """A scale for each part of a fused layer, as one for each row of `codes`."""
    parts = scales.reshape(-1, len(widths))
    parts = torch.where(parts.isnan(), parts[:, :1], parts)
    spread = torch.cat(
        [parts[:, at, None].expand(-1, width) for at, width in enumerate(widths)], dim=1
    )
    return spread.view(*codes.shape[:-1], 1)


def unsupported(scheme: str) -> ValueError:
    return ValueError(
        f"hpu-patches does not support {scheme}. docs/quantization.md lists those that it runs."
    )
