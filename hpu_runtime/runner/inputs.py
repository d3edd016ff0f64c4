"""Pads one pass to its bucket and puts it on the device."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch

from hpu_runtime.attention.metadata import (
    PADDING_BLOCK,
    DecodeMetadata,
    Metadata,
    PrefillMetadata,
    Window,
    decode_biases,
    prefill_biases,
)
from hpu_runtime.runner.plan import Pass
from hpu_runtime.transfer import DEVICE, padded, upload

_NEVER = 2**30  # A key position that no query reaches.


class Inputs(NamedTuple):
    tokens: torch.Tensor
    positions: torch.Tensor
    rows: torch.Tensor
    metadata: Metadata


class InputBuilder:
    def __init__(
        self, block_size: int, spare_row: int, windows: Iterable[Window], dtype: torch.dtype
    ) -> None:
        self._block_size = block_size
        self._spare_row = spare_row
        self._windows = list(dict.fromkeys(windows))
        self._dtype = dtype

    def build(self, batch: Pass) -> Inputs:
        return self._decode(batch) if batch.shape.decode else self._prefill(batch)

    def _decode(self, batch: Pass) -> Inputs:
        shape, chunks = batch
        size = self._block_size
        tables: list[int] = []
        for chunk in chunks:
            tables += chunk.request.blocks[: chunk.start // size + 1]
        blocks = padded(tables, shape.blocks, PADDING_BLOCK)
        positions = np.array([chunk.start for chunk in chunks], dtype=np.int64)
        counts = positions // size + 1
        ends = counts.cumsum()
        owners = np.repeat(np.arange(len(chunks)), counts)
        # The distance of each block's first key.
        reach = positions[owners] - (np.arange(len(tables)) - (ends - counts)[owners]) * size

        offsets = torch.arange(size, dtype=torch.int32, device=DEVICE)
        distance = upload(padded(reach, shape.blocks, -1, np.int32).reshape(-1, 1, 1, 1)) - offsets
        device_owners = upload(padded(owners, shape.blocks, 0))
        rows = torch.arange(shape.batch, device=DEVICE).unsqueeze(1)
        metadata = DecodeMetadata(
            block_size=size,
            slot_blocks=upload(padded(blocks[ends - 1], shape.batch, PADDING_BLOCK).reshape(-1, 1)),
            slot_offsets=upload(padded(positions % size, shape.batch, 0).reshape(-1, 1)),
            distance=distance,
            biases=decode_biases(distance, self._windows),
            blocks=upload(blocks),
            owners=device_owners,
            ownership=(rows == device_owners).float(),
        )
        return Inputs(
            upload(padded([chunk.tokens[0] for chunk in chunks], shape.batch, 0)),
            upload(padded(positions, shape.batch, 0)),
            upload(padded([chunk.rows[0] for chunk in chunks], shape.batch, self._spare_row)),
            metadata,
        )

    def _prefill(self, batch: Pass) -> Inputs:
        shape, chunks = batch
        size = self._block_size
        grid = (shape.batch, shape.query)
        tokens, positions = np.zeros(grid, np.int64), np.zeros(grid, np.int64)
        rows = np.full(grid, self._spare_row, np.int64)
        slot_blocks = np.full(grid, PADDING_BLOCK, np.int64)
        context = np.full((shape.batch, shape.blocks), PADDING_BLOCK, np.int64)
        # Padding queries continue the sequence: each sees itself, and no real query sees them.
        queries = np.tile(np.arange(shape.query, dtype=np.int32), (shape.batch, 1))
        cached_keys = np.full((shape.batch, shape.blocks * size), _NEVER, np.int32)
        for index, chunk in enumerate(chunks):
            count, cached_blocks = len(chunk.tokens), -(-chunk.start // size)
            queries[index] += chunk.start
            tokens[index, :count] = chunk.tokens
            positions[index, :count] = queries[index, :count]
            rows[index, :count] = chunk.rows
            slot_blocks[index, :count] = np.take(
                chunk.request.blocks, queries[index, :count] // size
            )
            context[index, :cached_blocks] = chunk.request.blocks[:cached_blocks]
            cached_keys[index, : chunk.start] = np.arange(chunk.start)

        keys = np.concatenate((cached_keys, queries), axis=1)
        distance = upload(queries).view(shape.batch, 1, -1, 1) - upload(keys).view(
            shape.batch, 1, 1, -1
        )
        metadata = PrefillMetadata(
            block_size=size,
            slot_blocks=upload(slot_blocks.reshape(-1, 1)),
            slot_offsets=upload((positions % size).reshape(-1, 1)),
            distance=distance,
            biases=prefill_biases(distance, self._windows, self._dtype),
            batch=shape.batch,
            context_blocks=upload(context.ravel()) if shape.blocks else None,
        )
        return Inputs(
            upload(tokens.ravel()), upload(positions.ravel()), upload(rows.ravel()), metadata
        )
