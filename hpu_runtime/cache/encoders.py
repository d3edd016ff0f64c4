"""The groups of layers that see both ways: an encoder's own, and those that attend to it."""

from collections.abc import Mapping

import numpy as np
import torch
from vllm.model_executor.layers.attention_layer_base import AttentionLayerBase

from hpu_runtime.attention.metadata import PADDING_BLOCK, CrossMetadata, EncoderMetadata, Metadata
from hpu_runtime.batch.passes import Pass
from hpu_runtime.cache.group import Built, CacheGroup
from hpu_runtime.cache.paged import Paging
from hpu_runtime.transfer import DEVICE, padded, upload


class EncoderGroup(CacheGroup):
    """It stores nothing. With a `window`, a token sees those that are less than that far away."""

    def __init__(
        self, layers: Mapping[str, AttentionLayerBase], window: int | None, dtype: torch.dtype
    ) -> None:
        super().__init__(layers, table=-1)
        self._window, self._dtype = window, dtype

    def metadata(self, batch: Pass, built: Built) -> Metadata:
        lengths = padded(
            [len(chunk.tokens) for chunk in batch.chunks], batch.shape.batch, 0, np.int32
        )
        positions = torch.arange(batch.shape.query, dtype=torch.int32, device=DEVICE).unsqueeze(1)
        padding = positions >= upload(lengths.reshape(-1, 1, 1, 1))
        unseen = padding != padding.mT  # Padding sees itself, so that no query sees nothing.
        if self._window is not None:
            unseen |= (positions - positions.T).abs() >= self._window
        bias = torch.zeros_like(unseen, dtype=self._dtype).masked_fill_(unseen, -torch.inf)
        return EncoderMetadata(padding, bias)


class CrossGroup(CacheGroup):
    """Each request's encoder has `length` outputs. The pass that starts its prompt stores them."""

    def __init__(
        self, layers: Mapping[str, AttentionLayerBase], table: int, paging: Paging, length: int
    ) -> None:
        super().__init__(layers, table)
        self._paging, self._length = paging, length

    def metadata(self, batch: Pass, built: Built) -> Metadata:
        size = self._paging.block_size
        count = -(-self._length // size)
        blocks = np.full((batch.shape.batch, count), PADDING_BLOCK, np.int64)
        for row, chunk in zip(blocks, batch.chunks, strict=False):
            row[:] = self._paging.of_one(chunk.request.blocks[self.table], 0, count)
        numbers, offsets = np.divmod(np.arange(self._length * batch.shape.starts_prompts), size)
        return CrossMetadata(
            block_size=size,
            overlaid=self._paging.overlaid,
            slot_blocks=upload(blocks[:, numbers].reshape(-1, 1)),
            slot_offsets=upload(np.tile(offsets, len(blocks)).reshape(-1, 1)),
            passed_over=None,
            blocks=upload(blocks),
            length=self._length,
        )
