"""MXFP4: floats of four bits, where each run of 32 inputs shares a power of two."""

import torch

from hpu_runtime.ops.gather import rows_of
from hpu_runtime.quantization.weight import Packed, Weight

BLOCK = 32
_MAGNITUDES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
_EXPONENT_BIAS = 127


class Mxfp4Weight(Weight):
    """Both are bytes: `codes` has two inputs in each, the first in its low half."""

    def __init__(self, codes: torch.Tensor, exponents: torch.Tensor) -> None:
        super().__init__()
        self.codes, self.exponents = torch.nn.Buffer(codes), torch.nn.Buffer(exponents)
        values = [*_MAGNITUDES, *(-each for each in _MAGNITUDES)]
        pairs = [(low, high) for high in values for low in values]
        self.pairs = torch.nn.Buffer(torch.tensor(pairs, dtype=torch.float32, device=codes.device))

    def expand(self, dtype: torch.dtype) -> torch.Tensor:
        values = rows_of(self.pairs.to(dtype), self.codes.flatten().int())
        factors = (self.exponents.float() - _EXPONENT_BIAS).exp2().to(dtype).unsqueeze(-1)
        return (values.view(*self.exponents.shape, BLOCK) * factors).flatten(-2)

    def packed_experts(self, down: Weight, x: torch.Tensor, biased: bool) -> Packed | None:
        if x.dtype != torch.bfloat16:
            return None
        assert isinstance(down, Mxfp4Weight)
        weights = {
            "w12": self.codes,
            "w3": down.codes,
            "d_scale_w12": list(self.exponents),
            "d_scale_w3": list(down.exponents),
            "block_size": BLOCK,
            "is_fp4": True,
        }
        return Packed("mxfp4_fused_weights", x, weights)
