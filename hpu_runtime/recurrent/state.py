"""A recurrent layer's state, and the steps that all such layers share.

A page holds the convolution's last inputs, then a `[heads, value, key]` matrix. They are in one
dtype and one tensor, since a compiled graph can write in place to no views of a shared tensor.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import cast

import torch
from torch import nn
from torch.nn.functional import pad, silu

from hpu_runtime.attention.metadata import Current, Metadata
from hpu_runtime.ops.gather import rows_of
from hpu_runtime.recurrent import scan


@dataclass
class StateMetadata(Metadata):
    sources: torch.Tensor  # [batch]: the page that has each sequence's state
    targets: torch.Tensor  # [batch]: the page that takes its new one
    fresh: torch.Tensor  # [batch, 1]: true where the sequence starts here, with a state of zeros
    lengths: torch.Tensor | None  # [batch]: its tokens without padding. None in a decode.


class Recurrent:
    """For subclasses of vLLM's `MambaBase`. They set `channels` and `matrix` when constructed."""

    conv1d: nn.Module
    conv_kernel_size: int
    kv_cache: torch.Tensor
    current_pass: Current
    get_state_dtype: Callable[[], tuple[torch.dtype, ...]]

    fetched: torch.Tensor | None = None
    channels: int  # Of the convolution.
    matrix: tuple[int, int, int]

    def state_size(self) -> int:
        return (self.conv_kernel_size - 1) * self.channels + prod(self.matrix)

    def state_dtype(self) -> torch.dtype:
        return self.get_state_dtype()[1]

    def fetch(self) -> torch.Tensor:
        """The pass's states, to become `fetched`. This is a recipe of its own, before the layer's.

        If a graph also reads the tensor that it then writes, Gaudi's compiler copies all of it.
        """
        return rows_of(self.kv_cache, self._metadata().sources)

    def _metadata(self) -> StateMetadata:
        assert isinstance(self.current_pass.metadata, StateMetadata)
        return self.current_pass.metadata

    def advance(
        self, inputs: torch.Tensor, terms_of: Callable[[torch.Tensor], scan.Terms]
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Convolves `inputs`, `[tokens, channels]`, and scans the terms that follow from that.

        Gives the scan's `[tokens, heads, value]` and the convolution's result, both in fp32.
        """
        metadata = self._metadata()
        assert self.fetched is not None
        batch, size = len(metadata.sources), self.state_size()
        pages = self.fetched[:, :size]
        stored = pages.masked_fill(metadata.fresh, 0).float()
        tail, matrix = stored.split([size - prod(self.matrix), prod(self.matrix)], dim=1)
        matrix = matrix.unflatten(1, self.matrix)

        history = torch.cat(
            (tail.unflatten(1, (-1, self.channels)), inputs.float().unflatten(0, (batch, -1))), 1
        )
        mixed = self._convolve(history).flatten(0, 1)
        terms = terms_of(mixed)
        if metadata.lengths is None:
            tail = history[:, 1:]
            output, matrix = scan.step(terms, matrix)
        else:
            last = metadata.lengths.unsqueeze(1) + torch.arange(
                self.conv_kernel_size - 1, device=inputs.device
            )
            tail = history.gather(1, last.unsqueeze(2).expand(-1, -1, self.channels))
            output, matrix = scan.sequences(terms, matrix, metadata.lengths, metadata.nan)

        state = torch.cat((tail.flatten(1), matrix.flatten(1)), dim=1).to(pages.dtype)
        self.kv_cache.index_copy_(
            0, metadata.targets, pad(state, (0, self.kv_cache.shape[1] - size))
        )
        return output, mixed

    def _convolve(self, history: torch.Tensor) -> torch.Tensor:
        """Each channel with its own causal filter, as a sum of shifted copies."""
        taps = self.conv1d.weight.float().view(self.channels, -1).unbind(1)  # type: ignore[operator]
        length = history.shape[1] - len(taps) + 1
        total = history[:, :length] * taps[0]
        for shift, tap in enumerate(taps[1:], 1):
            total = total + history[:, shift : shift + length] * tap
        bias = cast(torch.Tensor | None, self.conv1d.bias)
        return silu(total if bias is None else total + bias)


def require_silu(activation: str) -> None:
    if activation not in ("silu", "swish"):
        raise ValueError(f"Recurrent layers on HPU do not support the activation {activation}.")
