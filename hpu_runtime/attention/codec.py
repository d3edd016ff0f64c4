"""Turns keys and values into what a cache stores, and back."""

from __future__ import annotations

import torch

from hpu_runtime.quantization import fp8

#: vLLM's names for the dtypes of a KV cache. None is the model's own.
CACHE_DTYPES = {
    "auto": None,
    "bfloat16": None,
    "float16": None,
    "fp8": torch.float8_e4m3fn,
    "fp8_e4m3": torch.float8_e4m3fn,
    "fp8_inc": torch.float8_e4m3fn,
    "fp8_e5m2": torch.float8_e5m2,
}


class Codec:
    """Stores them as they are. Heads are the second axis of whatever it is given."""

    def encode(self, x: torch.Tensor) -> torch.Tensor:
        return x

    def decode(self, stored: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        return stored

    def part(self, heads: slice) -> Codec:
        """For those heads alone."""
        return self


class Fp8Codec(Codec):
    """A scale for each head. Scales are tensors, so that layers share their graphs."""

    def __init__(self, dtype: torch.dtype, scales: torch.Tensor) -> None:
        self._dtype, self._scales = dtype, scales

    def encode(self, x: torch.Tensor) -> torch.Tensor:
        # In fp32: a card would round the scale to bfloat16, and the op takes no float16.
        factors = self._scales.reciprocal().view(-1, 1)
        cast = torch.ops.hpu.cast_to_fp8_v2.default
        return cast(x.float(), factors, False, False, self._dtype)[0]

    def decode(self, stored: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        scales = self._scales.view(-1, *[1] * (stored.dim() - 2))
        wide = torch.float32 if dtype == torch.float16 else dtype
        return torch.ops.hpu.cast_from_fp8.default(stored, scales, wide).to(dtype)

    def part(self, heads: slice) -> Codec:
        return Fp8Codec(self._dtype, self._scales[heads])


def codec_for(dtype: torch.dtype | None, heads: int, *scales: torch.Tensor) -> Codec:
    """Each of the checkpoint's `scales`, one number or one a head, serves that many `heads`."""
    if dtype is None:
        return Codec()
    joined = torch.cat([scale.float().flatten().expand(heads) for scale in scales])
    return Fp8Codec(dtype, joined * fp8.headroom() if dtype == fp8.FP8 else joined)
