"""The cache group of attention layers, which keep every token of a sequence in blocks."""

from collections.abc import Mapping

import numpy as np
import torch
from vllm.model_executor.layers.attention_layer_base import AttentionLayerBase

from hpu_runtime.attention.metadata import (
    NEVER,
    PADDING_BLOCK,
    DecodeMetadata,
    Metadata,
    PrefillMetadata,
    Window,
)
from hpu_runtime.batch.passes import Pass
from hpu_runtime.cache.group import CacheGroup
from hpu_runtime.compat.cache import Cache
from hpu_runtime.transfer import DEVICE, padded, upload


class PagedGroup(CacheGroup):
    def __init__(
        self,
        layers: Mapping[str, AttentionLayerBase],
        table: int,
        block_size: int,
        dtype: torch.dtype,
    ) -> None:
        super().__init__(layers, table)
        self.block_size = block_size
        self.dtype = dtype
        windows = (layer.impl.sliding_window for layer in layers.values())
        self._windows: list[Window] = list(dict.fromkeys(windows))

    def new_cache(self, layer: AttentionLayerBase, blocks: int) -> Cache:
        return layer.impl.new_cache(blocks, self.block_size, self.dtype)

    def metadata(self, batch: Pass) -> Metadata:
        return self._decode(batch) if batch.shape.decode else self._prefill(batch)

    def _decode(self, batch: Pass) -> DecodeMetadata:
        shape, size, table = batch.shape, self.block_size, self.table
        joined: list[int] = []
        for chunk in batch.chunks:
            joined += chunk.request.blocks[table][: chunk.start // size + 1]
        blocks = padded(joined, shape.blocks, PADDING_BLOCK)
        counts = batch.starts // size + 1
        ends = counts.cumsum()
        owners = np.repeat(np.arange(len(counts)), counts)
        # The distance of each block's first key.
        reach = batch.starts[owners] - (np.arange(len(joined)) - (ends - counts)[owners]) * size

        offsets = torch.arange(size, dtype=torch.int32, device=DEVICE)
        distance = upload(padded(reach, shape.blocks, -1, np.int32).reshape(-1, 1, 1, 1)) - offsets
        device_owners = upload(padded(owners, shape.blocks, shape.batch))
        ownership = torch.arange(shape.batch, device=DEVICE).unsqueeze(1) == device_owners
        return DecodeMetadata(
            block_size=size,
            slot_blocks=upload(padded(blocks[ends - 1], shape.batch, PADDING_BLOCK).reshape(-1, 1)),
            slot_offsets=upload((batch.positions % size).reshape(-1, 1)),
            blocks=upload(blocks),
            owners=device_owners,
            readers=upload(padded(owners, shape.blocks, 0)),
            ownership={dtype: ownership.to(dtype) for dtype in {torch.float32, self.dtype}},
            distance=distance,
            unseen={
                window: distance < 0 if window is None else (distance < 0) | (distance >= window)
                for window in self._windows
            },
        )

    def _prefill(self, batch: Pass) -> PrefillMetadata:
        shape, size = batch.shape, self.block_size
        context = np.full((shape.batch, shape.blocks), PADDING_BLOCK, np.int64)
        # Padding queries continue the sequence: each sees itself, and no real query sees them.
        queries = np.tile(np.arange(shape.query, dtype=np.int32), (shape.batch, 1))
        cached_keys = np.full((shape.batch, shape.blocks * size), NEVER, np.int32)
        slots = []
        for index, chunk in enumerate(batch.chunks):
            table, cached_blocks = chunk.request.blocks[self.table], -(-chunk.start // size)
            queries[index] += chunk.start
            slots.append(np.take(table, queries[index, : len(chunk.tokens)] // size))
            context[index, :cached_blocks] = table[:cached_blocks]
            cached_keys[index, : chunk.start] = np.arange(chunk.start)

        keys = np.concatenate((cached_keys, queries), axis=1)
        query_positions, key_positions = (upload(x[:, None, :, None]) for x in (queries, keys))
        return PrefillMetadata(
            block_size=size,
            slot_blocks=upload(batch.spread(slots, PADDING_BLOCK).reshape(-1, 1)),
            slot_offsets=upload((batch.positions % size).reshape(-1, 1)),
            batch=shape.batch,
            context_blocks=upload(context.ravel()) if shape.blocks else None,
            query_positions=query_positions,
            key_positions=key_positions,
            biases={
                window: self._bias(query_positions, key_positions.mT, window)
                for window in self._windows
            },
        )

    def _bias(self, queries: torch.Tensor, keys: torch.Tensor, window: Window) -> torch.Tensor:
        unseen = keys > queries
        if window is not None:
            unseen |= keys <= queries - window
        return torch.zeros_like(unseen, dtype=self.dtype).masked_fill_(unseen, -torch.inf)
