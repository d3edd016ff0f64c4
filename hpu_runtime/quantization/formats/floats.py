"""The layouts of FP8 and MXFP4 weights, which their makers mostly share."""

from collections.abc import Callable, Sequence
from typing import Literal

import torch
from torch.nn.functional import pad

from hpu_runtime.quantization import fp8, mxfp4
from hpu_runtime.quantization.formats.format import Format, Stored, Tensors, by_channel
from hpu_runtime.quantization.fp8_weight import BlockWeight, ChannelWeight
from hpu_runtime.quantization.weight import Weight

#: What shares a scale. A number is the side of a square block.
Scaling = Literal["tensor", "channel"] | int
#: How activations are scaled, if they are quantized.
Activations = Literal["static", "dynamic"] | None


class Fp8(Format):
    def __init__(
        self,
        maker: str,
        scaling: Scaling,
        activations: Activations,
        reshape: Callable[[torch.Tensor], torch.Tensor] | None = None,
    ) -> None:
        self.block = scaling if isinstance(scaling, int) else None
        self.title = f"{maker} FP8 by {f'blocks of {scaling}' if self.block else scaling}"
        self._rounds = activations is not None
        outputs = None if scaling == "tensor" else self.block or 1
        self.stored = [
            Stored("weight", fp8.FP8, 1, 1),
            Stored("weight_scale", torch.float32, outputs, self.block, reshape=reshape),
        ]
        if activations == "static" and not self.block:
            self.stored.append(Stored("input_scale", torch.float32, None, None))
        else:
            self.unused = ["input_scale"]

    def weight(self, tensors: Tensors, widths: Sequence[int]) -> Weight:
        codes, scales = tensors["weight"], tensors["weight_scale"]
        if self.stored[1].outputs is None:
            scales = by_channel(scales, widths, codes)
        input_scale = tensors.get("input_scale")
        if input_scale is not None:  # The parts of a fused layer have one input.
            input_scale = input_scale.nan_to_num(0).amax()
        if self.quantize is None:
            fp8.fit_to_card(codes, scales, input_scale)
        if self.block:
            return BlockWeight(codes, scales, self.block, self._rounds)
        return ChannelWeight(codes, scales, input_scale, self._rounds)


class Fp8WhileLoading(Fp8):
    """Each tensor is quantized whole as it arrives, so no card ever holds the model unquantized."""

    def __init__(self, scaling: Scaling, activations: Activations) -> None:
        super().__init__("load-time", "channel" if scaling == "tensor" else scaling, activations)
        self._by_tensor = scaling == "tensor"
        self.quantize = self._quantize

    def _quantize(self, weight: torch.Tensor) -> Tensors:
        weight, limit = weight.float(), fp8.card_limit()
        if self.block is None:
            scales = fp8.dynamic_scale(weight, limit)
            if self._by_tensor:
                scales = scales.amax(-2, keepdim=True).expand_as(scales)
            return {"weight": fp8.quantize(weight, scales), "weight_scale": scales}
        (outputs, inputs), side = weight.shape[-2:], self.block
        tiles = pad(weight, (0, -inputs % side, 0, -outputs % side))
        tiles = tiles.unflatten(-1, (-1, side)).unflatten(-3, (-1, side))
        scales = fp8.dynamic_scale(tiles, limit).amax(-3, keepdim=True)
        codes = fp8.quantize(tiles, scales).flatten(-2).flatten(-3, -2)
        return {"weight": codes[..., :outputs, :inputs], "weight_scale": scales[..., 0, :, 0]}


class Mxfp4(Format):
    def __init__(self, maker: str, name: str) -> None:
        self.title = f"{maker} MXFP4"
        self.stored = [
            Stored(name, torch.uint8, 1, 2),
            Stored("weight_scale", torch.uint8, 1, mxfp4.BLOCK),
        ]

    def weight(self, tensors: Tensors, widths: Sequence[int]) -> Weight:
        return mxfp4.Mxfp4Weight(*(tensors[stored.name] for stored in self.stored))
