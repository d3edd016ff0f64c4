"""The cache group of recurrent layers, which keep one state for each request in a page.

With prefix caching a request has a page for each stretch of `page_tokens`. The live state is in
that of its latest token, and vLLM ends a step on the boundary of any page that it means to cache.

With a drafter, the table ends in a spare page for each draft, which takes the state after it. So
whichever draft is the last to be accepted, the next step finds its state.
"""

from collections.abc import Iterator, Mapping
from itertools import pairwise

import numpy as np
from vllm.model_executor.layers.attention_layer_base import AttentionLayerBase

from hpu_runtime.attention.metadata import PADDING_BLOCK, Metadata
from hpu_runtime.batch.passes import Pass
from hpu_runtime.batch.requests import Request
from hpu_runtime.cache.group import Built, CacheGroup
from hpu_runtime.recurrent.state import Chains, StateMetadata
from hpu_runtime.transfer import padded, upload


class StateGroup(CacheGroup):
    keeps_states = True

    def __init__(
        self, layers: Mapping[str, AttentionLayerBase], table: int, page_tokens: int, drafts: int
    ) -> None:
        super().__init__(layers, table)
        self._page_tokens, self._drafts = page_tokens, drafts
        # For each request whose state is in a spare page, that page.
        self._displaced: dict[str, int] = {}

    def release(self, request_id: str) -> None:
        self._displaced.pop(request_id, None)

    def rewind(self, request: Request) -> None:
        """`hpu_runtime.engine.sessions` keeps the scheduler from asking for this."""
        raise RuntimeError(
            f"The scheduler took tokens of request {request.id} back, which its recurrent state "
            "has already taken in."
        )

    def accept(self, request: Request, drafts: int) -> Iterator[tuple[int, int]]:
        self._displaced.pop(request.id, None)
        for position in range(request.computed + 1, request.computed + 1 + drafts):
            page = self._page_after(request, position)
            self._displaced[request.id] = page
            if (position + 1) % self._page_tokens == 0:  # vLLM will cache the page that ends here.
                yield page, self._own_page(request, position)

    def metadata(self, batch: Pass, built: Built) -> Metadata:
        if batch.shape.decode and self._drafts:
            return self._with_drafts(batch)
        sources, targets = [], []
        for request, start, _, _ in batch.chunks:
            # The pages between those of a step's first and last token do not exist.
            targets.append(self._own_page(request, request.computed + request.scheduled - 1))
            continues_step = start > request.computed or start == 0
            sources.append(targets[-1] if continues_step else self._page_before_step(request))
        return self._uploaded(batch, sources, targets)

    def _with_drafts(self, batch: Pass) -> StateMetadata:
        """A request's rows are neighbours, but a pass may end between them."""
        requests, starts = batch.requests, batch.starts.tolist()
        rows = np.arange(batch.shape.batch)
        firsts = rows.copy()
        for row, (earlier, request) in enumerate(pairwise(requests), 1):
            if request is earlier:
                firsts[row] = firsts[row - 1]
        sources = [
            self._page_before_step(request)
            if starts[first] == request.computed
            else self._page_after(request, starts[first] - 1)
            for request, first in zip(requests, firsts.tolist(), strict=False)
        ]
        metadata = self._uploaded(batch, sources, list(map(self._page_after, requests, starts)))
        chains = np.minimum(firsts[:, None] + np.arange(1 + self._drafts), rows[:, None])
        metadata.chains = Chains(upload(chains), upload(rows - firsts + 1))
        return metadata

    def _own_page(self, request: Request, position: int) -> int:
        return request.blocks[self.table][position // self._page_tokens]

    def _page_before_step(self, request: Request) -> int:
        return self._displaced.get(request.id) or self._own_page(request, request.computed - 1)

    def _page_after(self, request: Request, position: int) -> int:
        """Where a decode leaves the state after its own token, or after one of its drafts."""
        draft = position - request.computed - 1
        if draft < 0:
            return self._own_page(request, position)
        return request.blocks[self.table][draft - self._drafts]

    def _uploaded(self, batch: Pass, sources: list[int], targets: list[int]) -> StateMetadata:
        sequences = batch.shape.batch
        lengths = None if batch.shape.decode else [len(chunk.tokens) for chunk in batch.chunks]
        return StateMetadata(
            sources=upload(padded(sources, sequences, PADDING_BLOCK)),
            targets=upload(padded(targets, sequences, PADDING_BLOCK)),
            fresh=upload(padded(batch.starts == 0, sequences, True, np.bool_).reshape(-1, 1)),
            lengths=None if lengths is None else upload(padded(lengths, sequences, 0)),
        )
