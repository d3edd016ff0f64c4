"""What every kind of cache group does, and the set of groups that one worker has."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from vllm.model_executor.layers.attention_layer_base import AttentionLayerBase

from hpu_runtime.attention.metadata import Current, Metadata
from hpu_runtime.batch.passes import Pass
from hpu_runtime.compat import cache as compat
from hpu_runtime.compat.cache import Cache


class CacheGroup(ABC):
    """Layers, by name, that share the block table at index `table` of each request."""

    def __init__(self, layers: Mapping[str, AttentionLayerBase], table: int) -> None:
        self.layers = layers
        self.table = table
        self.current = Current()
        for layer in layers.values():
            layer.current_pass = self.current

    @abstractmethod
    def new_cache(self, layer: AttentionLayerBase, blocks: int) -> Cache:
        """One layer's storage for that many blocks."""

    @abstractmethod
    def metadata(self, batch: Pass) -> Metadata:
        """Where the pass's tokens read and write."""


class Caches:
    def __init__(self, groups: Sequence[CacheGroup]) -> None:
        self.groups = groups

    def allocate(self, blocks: int) -> dict[str, Cache]:
        """Give each layer a new cache. Returns them by the layer's name."""
        caches = {}
        for group in self.groups:
            for name, layer in group.layers.items():
                caches[name] = group.new_cache(layer, blocks)
                compat.bind_cache(layer, caches[name])
        return caches

    @contextmanager
    def serving(self, batch: Pass) -> Iterator[dict[str, Metadata]]:
        """Show each layer its metadata for one pass. It is also given by name, as vLLM wants it."""
        by_name: dict[str, Metadata] = {}
        for group in self.groups:
            group.current.metadata = group.metadata(batch)
            by_name |= dict.fromkeys(group.layers, group.current.metadata)
        try:
            yield by_name
        finally:
            for group in self.groups:
                group.current.metadata = None
