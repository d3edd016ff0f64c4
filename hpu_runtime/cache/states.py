"""The cache group of recurrent layers, which keep one state for each request in a page.

With prefix caching a request has a page for each stretch of `page_tokens`. The live state is in
that of its latest token, and vLLM ends a step on the boundary of any page that it means to cache.
"""

from collections.abc import Mapping

import numpy as np
from vllm.model_executor.layers.attention_layer_base import AttentionLayerBase

from hpu_runtime.attention.metadata import PADDING_BLOCK, Metadata
from hpu_runtime.batch.passes import Pass
from hpu_runtime.batch.requests import Request
from hpu_runtime.cache.group import Built, CacheGroup
from hpu_runtime.recurrent.state import StateMetadata
from hpu_runtime.transfer import padded, upload


class StateGroup(CacheGroup):
    def __init__(
        self, layers: Mapping[str, AttentionLayerBase], table: int, page_tokens: int
    ) -> None:
        super().__init__(layers, table)
        self._page_tokens = page_tokens

    def rewind(self, request: Request) -> None:
        """`hpu_runtime.engine.sessions` keeps the scheduler from asking for this."""
        raise RuntimeError(
            f"The scheduler took tokens of request {request.id} back, which its recurrent state "
            "has already taken in."
        )

    def metadata(self, batch: Pass, built: Built) -> Metadata:
        sources, targets, size = [], [], self._page_tokens
        for request, start, _, _ in batch.chunks:
            pages = request.blocks[self.table]
            # The pages between those of a step's first and last token do not exist.
            targets.append(pages[(request.computed + request.scheduled - 1) // size])
            continues_step = start > request.computed or start == 0
            sources.append(targets[-1] if continues_step else pages[(start - 1) // size])
        sequences = batch.shape.batch
        lengths = [len(chunk.tokens) for chunk in batch.chunks]
        return StateMetadata(
            sources=upload(padded(sources, sequences, PADDING_BLOCK)),
            targets=upload(padded(targets, sequences, PADDING_BLOCK)),
            fresh=upload(padded(batch.starts == 0, sequences, True, np.bool_).reshape(-1, 1)),
            lengths=None if batch.shape.decode else upload(padded(lengths, sequences, 0)),
        )
