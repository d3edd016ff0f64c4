"""Weights of four and eight bits: each is `(code - zero) * scale`, by groups of inputs."""

from collections.abc import Sequence

import torch
from torch.nn.functional import pad

from hpu_runtime.ops.gather import rows_of
from hpu_runtime.quantization.weight import Weight

_NIBBLES = 8


def unpack(words: torch.Tensor, bits: int, order: Sequence[int] | None = None) -> torch.Tensor:
    """The unsigned fields of each int32 along the last axis: from the lowest up, or in `order`."""
    places = torch.tensor(order or range(32 // bits), dtype=torch.int32, device=words.device)
    return (words.unsqueeze(-1) >> places * bits & (1 << bits) - 1).flatten(-2)


def pack(codes: torch.Tensor, bits: int) -> torch.Tensor:
    """Unsigned int32 codes as `IntegerWeight` keeps them."""
    if bits == 8:
        return codes.to(torch.uint8).contiguous()
    first, *rest = pad(codes, (0, -codes.shape[-1] % _NIBBLES)).unflatten(-1, (-1, 8)).unbind(-1)
    for place, nibbles in enumerate(rest, 1):
        first = first | nibbles << 4 * place
    return first.contiguous()


class IntegerWeight(Weight):
    """`codes` is `[..., inputs, outputs]` after `pack`, and the others `[..., groups, outputs]`.

    A group is a run of inputs, unless `groups` names the group of each.
    """

    transposed = True

    def __init__(
        self,
        codes: torch.Tensor,
        scales: torch.Tensor,
        zeros: torch.Tensor,
        groups: torch.Tensor | None = None,
    ) -> None:
        super().__init__()
        self._outputs = scales.shape[-1]
        spare = 0 if codes.dtype == torch.uint8 else -self._outputs % _NIBBLES
        self.codes = torch.nn.Buffer(codes)
        self.scales = torch.nn.Buffer(pad(scales, (0, spare)).contiguous())
        # Unpacked, since the bridge's own tests avoid packed zeros that exceed their weight.
        self.zeros = torch.nn.Buffer(pad(zeros.to(scales.dtype), (0, spare)).contiguous())
        self.groups = None if groups is None else torch.nn.Buffer(groups)

    def expand(self, dtype: torch.dtype) -> torch.Tensor:
        codes, scales, zeros = (x.flatten(0, -2) for x in (self.codes, self.scales, self.zeros))
        # The op has no float16, and bfloat16 would round such a checkpoint's scales.
        wide = torch.float32 if dtype == torch.float16 and codes.dtype != torch.uint8 else dtype
        scales, zeros = scales.to(wide), zeros.to(wide)
        if self.groups is not None:  # The op's own index needs packed zeros and bfloat16.
            scales, zeros = rows_of(scales, self.groups), rows_of(zeros, self.groups)
        if codes.dtype == torch.uint8:
            grouped = codes.to(dtype).unflatten(0, (len(scales), -1))
            values = (grouped - zeros.unsqueeze(1)) * scales.unsqueeze(1)
        else:
            values = torch.ops.hpu.convert_from_uint4.default(codes, scales, zeros, wide).to(dtype)
        return values.view(*self.codes.shape[:-1], -1)[..., : self._outputs]
