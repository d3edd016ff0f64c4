"""A recurrent layer's state, and the steps that all such layers share.

A page holds the convolution's last inputs, then any `[heads, value, key]` matrix. They are in one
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
class Chains:
    """Each row's state follows from its source and its request's rows up to itself."""

    rows: torch.Tensor  # [batch, 1 + drafts]: those rows, padded with the row itself
    lengths: torch.Tensor  # [batch]: how many they are


@dataclass
class StateMetadata(Metadata):
    sources: torch.Tensor  # [batch]: the page that has each sequence's state
    targets: torch.Tensor  # [batch]: the page that takes its new one
    fresh: torch.Tensor  # [batch, 1]: true where the sequence starts here, with a state of zeros
    lengths: torch.Tensor | None  # [batch]: its tokens without padding. None in a decode.
    #: In a decode that verifies drafts, a request has a row for each. None if there is no drafter.
    chains: Chains | None = None


class Recurrent:
    """For subclasses of vLLM's `MambaBase`. They set `channels` and `matrix` when constructed."""

    conv_kernel_size: int
    kv_cache: torch.Tensor
    current_pass: Current
    get_state_dtype: Callable[[], tuple[torch.dtype, ...]]

    fetched: torch.Tensor | None = None
    channels: int  # Of the convolution.
    matrix: tuple[int, int, int] = (0, 0, 0)

    def state_size(self) -> int:
        return self._tail_size() + prod(self.matrix)

    def state_dtype(self) -> torch.dtype:
        return self.get_state_dtype()[-1]

    def fetch(self) -> torch.Tensor:
        """The pass's states, to become `fetched`. This is a recipe of its own, before the layer's.

        If a graph also reads the tensor that it then writes, Gaudi's compiler copies all of it.
        """
        return rows_of(self.kv_cache, self._metadata().sources)

    def _metadata(self) -> StateMetadata:
        assert isinstance(self.current_pass.metadata, StateMetadata)
        return self.current_pass.metadata

    def advance(
        self,
        filters: nn.Module,
        inputs: torch.Tensor,
        terms_of: Callable[[torch.Tensor], scan.Terms],
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Convolves `inputs`, `[tokens, channels]`, and scans the terms that follow from that.

        Gives the scan's `[tokens, heads, value]` and the convolution's SiLU, both in fp32.
        """
        tail, matrix = self._stored().split([self._tail_size(), prod(self.matrix)], dim=1)
        convolved, tail = self._convolve(filters, inputs, tail)
        mixed = silu(convolved)
        output, matrix = self._scan(terms_of(mixed), matrix.unflatten(1, self.matrix))
        self._store(torch.cat((tail, matrix.flatten(1)), dim=1))
        return output, mixed

    def advance_convolution(self, filters: nn.Module, inputs: torch.Tensor) -> torch.Tensor:
        """For a layer that has no matrix."""
        convolved, tail = self._convolve(filters, inputs, self._stored())
        self._store(tail)
        return convolved

    def _tail_size(self) -> int:
        return (self.conv_kernel_size - 1) * self.channels

    def _stored(self) -> torch.Tensor:
        assert self.fetched is not None
        return self.fetched[:, : self.state_size()].masked_fill(self._metadata().fresh, 0).float()

    def _store(self, states: torch.Tensor) -> None:
        spare = self.kv_cache.shape[1] - self.state_size()
        pages = pad(states.to(self.kv_cache.dtype), (0, spare))
        self.kv_cache.index_copy_(0, self._metadata().targets, pages)

    def _convolve(
        self, filters: nn.Module, inputs: torch.Tensor, tail: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The result for each token, and each sequence's new tail."""
        metadata, size = self._metadata(), self.conv_kernel_size
        chains, inputs = metadata.chains, inputs.float()
        if chains is not None:
            inputs = inputs.index_select(0, chains.rows.flatten())
        history = torch.cat(
            (tail.unflatten(1, (-1, self.channels)), inputs.unflatten(0, (len(tail), -1))), dim=1
        )
        if chains is not None:  # What a plain decode of the row's own token would see.
            history = _runs(history, chains.lengths - 1, size)
        if metadata.lengths is None:
            tail = history[:, 1:]
        else:
            tail = _runs(history, metadata.lengths, size - 1)
        return _filtered(filters, history).flatten(0, 1), tail.flatten(1)

    def _scan(self, terms: scan.Terms, matrix: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        metadata = self._metadata()
        if metadata.lengths is not None:
            return scan.sequences(terms, matrix, metadata.lengths, metadata.nan)
        if (chains := metadata.chains) is None:
            return scan.step(terms, matrix)
        terms = terms.at(chains.rows.flatten())
        outputs, matrix = scan.sequences(terms, matrix, chains.lengths, metadata.nan)
        firsts = torch.arange(len(matrix), device=matrix.device) * chains.rows.shape[1]
        return outputs.index_select(0, firsts + chains.lengths - 1), matrix


def _runs(history: torch.Tensor, starts: torch.Tensor, length: int) -> torch.Tensor:
    """Of each sequence in `[batch, tokens, channels]`, that many tokens from its own start."""
    places = starts.unsqueeze(1) + torch.arange(length, device=history.device)
    return history.gather(1, places.unsqueeze(2).expand(-1, -1, history.shape[2]))


def _filtered(filters: nn.Module, history: torch.Tensor) -> torch.Tensor:
    """Each channel with its own causal filter, as a sum of shifted copies."""
    taps = cast(torch.Tensor, filters.weight).float().view(history.shape[2], -1).unbind(1)
    length = history.shape[1] - len(taps) + 1
    total = history[:, :length] * taps[0]
    for shift, tap in enumerate(taps[1:], 1):
        total = total + history[:, shift : shift + length] * tap
    bias = cast(torch.Tensor | None, filters.bias)
    return total if bias is None else total + bias


def require_silu(activation: str) -> None:
    if activation not in ("silu", "swish"):
        raise ValueError(f"Recurrent layers on HPU do not support the activation {activation}.")
