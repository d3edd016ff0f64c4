"""What every kind of cache group does, and the set of groups that one worker has."""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import torch
from vllm.model_executor.layers.attention_layer_base import AttentionLayerBase
from vllm.v1.core.sched.output import NewRequestData

from hpu_runtime.attention.metadata import PADDING_BLOCK, Current, Metadata
from hpu_runtime.batch.keepers import Keeper
from hpu_runtime.batch.passes import Pass
from hpu_runtime.batch.requests import Request
from hpu_runtime.transfer import padded, upload

#: What the groups have built for a pass so far, for those that differ only in their tables.
Built = dict[Hashable, Metadata]

# Every copy moves this many pages, so that it has one shape.
_PAGES_AT_ONCE = 4


class CacheGroup(ABC):
    """Layers, by name, that read the block table at index `table` of each request in one way."""

    keeps_states = False

    def __init__(self, layers: Mapping[str, AttentionLayerBase], table: int) -> None:
        self.layers = layers
        self.table = table
        self.current = Current()
        for layer in layers.values():
            layer.current_pass = self.current

    @abstractmethod
    def metadata(self, batch: Pass, built: Built) -> Metadata:
        """Where the pass's tokens read and write."""

    def rewind(self, request: Request) -> None:  # noqa: B027
        """A token's place in a block is simply written again."""

    def release(self, request_id: str) -> None:  # noqa: B027
        """Forget whatever is kept for the request."""

    def accept(self, request: Request, drafts: int) -> Iterator[tuple[int, int]]:
        """That many of the step's drafts were right. Gives the pages to copy, from and to."""
        return iter(())

    def room(self, request: Request) -> float:
        """How many tokens the request's table has places for."""
        return math.inf


class Caches(Keeper):
    """`pools` is their memory, with a row, or *page*, for each of vLLM's blocks.

    The scheduler decides which pages are valid, so most events are for `hpu_runtime.engine`.
    """

    def __init__(
        self, groups: Sequence[CacheGroup], pools: list[torch.Tensor], block_size: int
    ) -> None:
        self.groups = groups
        self.pools = pools
        self.block_size = block_size  # Of the blocks that attention gathers. A page may hold more.

    def admit(self, request: Request, data: NewRequestData) -> None:
        """The request holds its own block tables."""

    def release(self, request_id: str) -> None:
        """The scheduler frees its blocks."""
        for group in self.groups:
            group.release(request_id)

    def rewind(self, request: Request) -> None:
        for group in self.groups:
            group.rewind(request)

    def adapter_replaced(self, adapter_id: int) -> None:
        """The scheduler no longer finds the old adapter's blocks."""

    def weights_changed(self) -> None:
        """The scheduler forgets every block."""

    def sleep(self) -> None:
        """The scheduler forgets every block."""

    def accept(self, drafts: Mapping[Request, int]) -> None:
        """For each request that drew in this step, how many of its drafts were right."""
        self.copy(
            [
                pair
                for group in self.groups
                if group.keeps_states
                for request, count in drafts.items()
                for pair in group.accept(request, count)
            ]
        )

    def room(self, request: Request) -> float:
        return min(group.room(request) for group in self.groups)

    def copy(self, pairs: Sequence[tuple[int, int]]) -> None:
        """Copy pages, from the first of each pair to the second."""
        for first in range(0, len(pairs), _PAGES_AT_ONCE):
            sources, targets = (
                upload(padded(pages, _PAGES_AT_ONCE, PADDING_BLOCK))
                for pages in zip(*pairs[first : first + _PAGES_AT_ONCE], strict=True)
            )
            for pool in self.pools:
                pool.index_copy_(0, targets, pool.index_select(0, sources))

    @contextmanager
    def serving(self, batch: Pass, states: bool = True) -> Iterator[dict[str, Metadata]]:
        """Show each layer its metadata for one pass. It is also given by name, as vLLM wants it.

        A drafter's pass has no `states`: they are the target's, and know nothing of its positions.
        """
        by_name: dict[str, Metadata] = {}
        built: Built = {}
        for group in self.groups:
            if group.keeps_states and not states:
                continue
            group.current.metadata = group.metadata(batch, built)
            by_name |= dict.fromkeys(group.layers, group.current.metadata)
        try:
            yield by_name
        finally:
            for group in self.groups:
                group.current.metadata = None
