"""MXFP4: floats of four bits, where each run of 32 inputs shares a power of two."""

import torch

from hpu_runtime.quantization.weight import Weight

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
        values = self.pairs.to(dtype).index_select(0, self.codes.flatten().int())
        factors = (self.exponents.float() - _EXPONENT_BIAS).exp2().to(dtype).unsqueeze(-1)
        return (values.view(*self.exponents.shape, BLOCK) * factors).flatten(-2)

    def packed_experts(
        self, down: Weight, x: torch.Tensor, biased: bool
    ) -> tuple[torch.Tensor, dict[str, object]] | None:
        if x.dtype != torch.bfloat16 or not torch.compiler.is_compiling():  # The op needs both.
            return None
        assert isinstance(down, Mxfp4Weight)
        return x, {
            "w12": list(self.codes),
            "w3": list(down.codes),
            "d_scale_w12": list(self.exponents),
            "d_scale_w3": list(down.exponents),
            "block_size": BLOCK,
            "is_fp4": True,
        }
