"""Copies blocks between the card and the host buffers from which NIXL sends.

Those have vLLM's layout, `[blocks, heads, block_size, key then value]`, so that an engine with
another tensor parallelism finds its heads. On the card, a block's values may follow all its keys.
"""

from collections.abc import Mapping, Sequence
from typing import Literal

import torch

from hpu_runtime.attention.metadata import PADDING_BLOCK
from hpu_runtime.attention.paged import Format
from hpu_runtime.transfer import DEVICE, padded, upload

# Every copy moves this many blocks, so that it has one shape.
_BLOCKS_AT_ONCE = 8

Tensors = Mapping[str, torch.Tensor]


class Staging:
    def __init__(self, caches: Tensors, formats: Mapping[str, Format], blocks: int) -> None:
        self._parts = {name: formats[name].parts for name in caches}
        #: The caches in the shapes of their host buffers.
        self.caches = {
            name: caches[name].view(
                blocks, formats[name].heads // parts, -1, formats[name].width * parts
            )
            for name, parts in self._parts.items()
        }
        spare = {name: torch.zeros(x[:1].shape, dtype=x.dtype) for name, x in self.caches.items()}
        self.copy(self.caches, spare, [PADDING_BLOCK], [0], "d2h")
        self.copy(spare, self.caches, [0], [PADDING_BLOCK], "h2d")

    def copy(
        self,
        sources: Tensors,
        targets: Tensors,
        source_blocks: Sequence[int],
        target_blocks: Sequence[int],
        direction: Literal["h2d", "d2h"],
    ) -> None:
        if not next(iter(self.caches.values())).untyped_storage().nbytes():
            return  # The engine sleeps, and the scheduler counts the load as failed.
        for first in range(0, len(source_blocks), _BLOCKS_AT_ONCE):
            these, those = (
                list(x[first : first + _BLOCKS_AT_ONCE]) for x in (source_blocks, target_blocks)
            )
            on_card = upload(
                padded(those if direction == "h2d" else these, _BLOCKS_AT_ONCE, PADDING_BLOCK)
            )
            for name, source in sources.items():
                _, heads, size, _ = source.shape
                parts = self._parts[name]
                if direction == "d2h":
                    pages = source.index_select(0, on_card).cpu()[: len(these)]
                    pages = pages.view(len(these), parts, heads, size, -1).movedim(1, 3)
                    targets[name][those] = pages.flatten(3)
                else:
                    pages = source.new_zeros(_BLOCKS_AT_ONCE, *source.shape[1:])
                    split = source[these].unflatten(3, (parts, -1)).movedim(3, 1)
                    pages[: len(these)] = split.reshape(pages[: len(these)].shape)
                    targets[name].index_copy_(0, on_card, pages.to(DEVICE))
