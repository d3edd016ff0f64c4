"""How a token's keys and values lie together in the rows of a paged cache."""

from abc import ABC, abstractmethod

import torch

from hpu_runtime.attention import paged
from hpu_runtime.attention.codec import codec_for

#: Keys and values, with their heads on the second axis.
Pair = tuple[torch.Tensor, torch.Tensor]


class Packing(ABC):
    format: paged.Format

    @abstractmethod
    def take_scales(self, of_keys: torch.Tensor, of_values: torch.Tensor) -> None:
        """The checkpoint's, for a cache in FP8. This comes before any other call."""

    @abstractmethod
    def pack(self, key: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
        """As the cache stores them."""

    @abstractmethod
    def unpack(self, stored: torch.Tensor, dtype: torch.dtype) -> Pair:
        """The reverse."""

    @abstractmethod
    def gather(
        self, cache: torch.Tensor, blocks: torch.Tensor, size: int, dtype: torch.dtype
    ) -> Pair:
        """The listed blocks of `size` tokens, each as `[blocks, heads, size, width]`."""


class ByHeads(Packing):
    """Values are further heads, after the keys."""

    def __init__(self, heads: int, width: int, dtype: torch.dtype | None) -> None:
        self._heads, self.format = heads, paged.Format(2 * heads, width, dtype, parts=2)

    def take_scales(self, of_keys: torch.Tensor, of_values: torch.Tensor) -> None:
        self._codec = codec_for(self.format.dtype, self._heads, of_keys, of_values)

    def pack(self, key: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
        return self._codec.encode(torch.cat((key, value), dim=1))

    def unpack(self, stored: torch.Tensor, dtype: torch.dtype) -> Pair:
        key, value = self._codec.decode(stored, dtype).chunk(2, dim=1)
        return key, value

    def gather(
        self, cache: torch.Tensor, blocks: torch.Tensor, size: int, dtype: torch.dtype
    ) -> Pair:
        """Each is gathered alone, to be contiguous."""
        heads = self._heads
        keys, values = (
            self._codec.part(slice(half * heads, (half + 1) * heads)).decode(
                paged.gather(cache, 2 * blocks + half, heads, size), dtype
            )
            for half in range(2)
        )
        return keys, values


class SideBySide(Packing):
    """Each head's value follows its key, for a model in which they are not equally wide."""

    def __init__(self, heads: int, widths: tuple[int, int], dtype: torch.dtype | None) -> None:
        self._widths, self.format = widths, paged.Format(heads, sum(widths), dtype)

    def take_scales(self, of_keys: torch.Tensor, of_values: torch.Tensor) -> None:
        heads, dtype = self.format.heads, self.format.dtype
        self._keys, self._values = (codec_for(dtype, heads, x) for x in (of_keys, of_values))

    def pack(self, key: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
        return torch.cat((self._keys.encode(key), self._values.encode(value)), dim=-1)

    def unpack(self, stored: torch.Tensor, dtype: torch.dtype) -> Pair:
        key, value = stored.split(list(self._widths), dim=-1)
        return self._keys.decode(key, dtype), self._values.decode(value, dtype)

    def gather(
        self, cache: torch.Tensor, blocks: torch.Tensor, size: int, dtype: torch.dtype
    ) -> Pair:
        return self.unpack(paged.gather(cache, blocks, self.format.heads, size), dtype)
