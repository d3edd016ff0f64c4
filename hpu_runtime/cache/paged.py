"""The cache group of attention layers, which keep the tokens that they can still see in blocks."""

from __future__ import annotations

from array import array
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from vllm.model_executor.layers.attention_layer_base import AttentionLayerBase

from hpu_runtime.attention import masks
from hpu_runtime.attention.metadata import (
    NEVER,
    PADDING_BLOCK,
    DecodeMetadata,
    Metadata,
    PrefillMetadata,
    Reach,
)
from hpu_runtime.batch.passes import Pass
from hpu_runtime.batch.requests import Request
from hpu_runtime.cache.group import Built, CacheGroup
from hpu_runtime.compiler import Compiler
from hpu_runtime.transfer import padded, upload


class Blocks(NamedTuple):
    ids: np.ndarray
    rows: np.ndarray  # Whose block each is.
    numbers: np.ndarray  # Which of that row's blocks it is.


class Paging(NamedTuple):
    """How the blocks that attention gathers lie in vLLM's pages."""

    block_size: int
    used: int = 1  # The blocks of a page that hold tokens.
    stride: int = 1  # The blocks that a page has room for.
    overlaid: bool = False  # Layers of another format use the same pages.

    def blocks(self, tables: Sequence[array[int]], firsts: np.ndarray, ends: np.ndarray) -> Blocks:
        """Each table's blocks from number `first` to before `end`, one table after another."""
        counts = ends - firsts
        rows = np.arange(len(tables)).repeat(counts)
        numbers = np.arange(len(rows)) - (counts.cumsum() - ends)[rows]
        pages = np.frombuffer(b"".join(tables), np.int64)
        lengths = np.fromiter(map(len, tables), np.int64, len(tables))
        table_starts = (lengths.cumsum() - lengths)[rows]
        if self.stride == 1:
            return Blocks(pages[table_starts + numbers], rows, numbers)
        ids = pages[table_starts + numbers // self.used] * self.stride + numbers % self.used
        return Blocks(ids, rows, numbers)

    def of_one(self, table: array[int], first: int, end: int) -> np.ndarray:
        """The ids alone, for one table."""
        return self.blocks([table], np.array([first]), np.array([end])).ids


class PagedGroup(CacheGroup):
    """It never reads a block that has left its reach, which vLLM may have given to another."""

    def __init__(
        self,
        layers: Mapping[str, AttentionLayerBase],
        table: int,
        paging: Paging,
        reach: Reach,
        dtype: torch.dtype,
        compiler: Compiler,
    ) -> None:
        super().__init__(layers, table)
        self._paging, self._reach, self._dtype = paging, reach, dtype
        self._decode_masks, self._bias = compiler(masks.for_decode), compiler(masks.for_prefill)

    def metadata(self, batch: Pass, built: Built) -> Metadata:
        alike = built.get(self._reach)
        if batch.shape.decode:
            assert alike is None or isinstance(alike, DecodeMetadata)
            built[self._reach] = self._decode(batch, alike)
        else:
            assert alike is None or isinstance(alike, PrefillMetadata)
            built[self._reach] = self._prefill(batch, alike)
        return built[self._reach]

    def room(self, request: Request) -> float:
        return len(request.blocks[self.table]) * self._paging.used * self._paging.block_size

    def _most_blocks(self, blocks: int, sequences: int) -> int:
        """Of a bucket's `blocks`, how many that many queries can see."""
        if self._reach.most is None:
            return blocks
        return min(blocks, sequences * (-(-(self._reach.most - 1) // self._paging.block_size) + 1))

    def _decode(self, batch: Pass, alike: DecodeMetadata | None) -> DecodeMetadata:
        shape, size, starts = batch.shape, self._paging.block_size, batch.starts
        length = self._most_blocks(shape.blocks, shape.batch)
        earliest = self._reach.first(starts)
        firsts, ends, table = earliest // size, starts // size + 1, self.table
        tables = [request.blocks[table] for request in batch.requests]
        ids, rows, numbers = self._paging.blocks(tables, firsts, ends)
        blocks = upload(padded(ids, length, PADDING_BLOCK))
        latest = ids[(ends - firsts).cumsum() - 1]
        slot_blocks = upload(padded(latest, shape.batch, PADDING_BLOCK).reshape(-1, 1))
        if alike is not None:
            return replace(alike, blocks=blocks, slot_blocks=slot_blocks)

        def within_blocks(positions: np.ndarray) -> torch.Tensor:
            places = padded(positions[rows] - numbers * size, length, -1, np.int32)
            return upload(places.reshape(-1, 1, 1, 1))

        owners, lasts = upload(padded(rows, length, shape.batch)), within_blocks(starts)
        bounds = lasts, within_blocks(earliest) if self._reach.most else None
        unseen, ownership = self._decode_masks(owners, *bounds, slot_blocks, size, self._dtype)
        return DecodeMetadata(
            block_size=size,
            overlaid=self._paging.overlaid,
            slot_blocks=slot_blocks,
            slot_offsets=upload((batch.positions % size).reshape(-1, 1)),
            passed_over=None,
            blocks=blocks,
            owners=owners,
            readers=upload(padded(rows, length, 0)),
            ownership=ownership,
            first_distance=lasts,
            unseen=unseen,
        )

    def _prefill(self, batch: Pass, alike: PrefillMetadata | None) -> PrefillMetadata:
        shape, size = batch.shape, self._paging.block_size
        length = self._most_blocks(shape.blocks, 1)
        context = np.full((shape.batch, length), PADDING_BLOCK, np.int64)
        # Padding queries continue the sequence: each sees itself, and no real query sees them.
        queries = np.tile(np.arange(shape.query, dtype=np.int32), (shape.batch, 1))
        cached_keys = np.full((shape.batch, length * size), NEVER, np.int32)
        slots = []
        for index, first in enumerate((self._reach.first(batch.starts) // size).tolist()):
            chunk = batch.chunks[index]
            start, count = chunk.start, len(chunk.tokens)
            blocks = self._paging.of_one(
                chunk.request.blocks[self.table], first, (start + count - 1) // size + 1
            )
            queries[index] += start
            slots.append(np.take(blocks, queries[index, :count] // size - first))
            cached = -(-start // size) - first
            context[index, :cached] = blocks[:cached]
            cached_keys[index, : start - first * size] = np.arange(first * size, start)
        slot_blocks = upload(batch.spread(slots, PADDING_BLOCK).reshape(-1, 1))
        context_blocks = upload(context.ravel()) if length else None
        if alike is not None:
            return replace(alike, slot_blocks=slot_blocks, context_blocks=context_blocks)

        keys = np.concatenate((cached_keys, queries), axis=1)
        query_positions, key_positions = (upload(x[:, None, :, None]) for x in (queries, keys))
        lasts = _last_seen(batch, queries) if self._reach.spans else queries
        firsts, last_seen = (
            upload(x[:, None, :, None]) for x in (self._reach.first(queries), lasts)
        )
        most = self._reach.most
        return PrefillMetadata(
            block_size=size,
            overlaid=self._paging.overlaid,
            slot_blocks=slot_blocks,
            slot_offsets=upload((batch.positions % size).reshape(-1, 1)),
            passed_over=None,
            batch=shape.batch,
            context_blocks=context_blocks,
            query_positions=query_positions,
            key_positions=key_positions,
            bias=self._bias(key_positions, firsts, last_seen, self._dtype),
            last_seen=last_seen,
            only_causal=not (length or self._reach.spans or (most or shape.query) < shape.query),
        )


def _last_seen(batch: Pass, queries: np.ndarray) -> np.ndarray:
    lasts = queries.copy()
    for row, chunk in zip(lasts, batch.chunks, strict=False):
        for first, last in chunk.request.spans:
            row[(row >= first) & (row < last)] = last
    return lasts
