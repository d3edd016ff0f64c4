"""Gives a worker's layers their caches, in the memory that the engine has budgeted.

The engine sorts the layers into lists that each have a block table, and draws all tables' blocks
from one set of ids. So the n-th layers of all lists can share one *pool* of memory.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import NamedTuple

import torch
from vllm.config import VllmConfig, get_layers_from_vllm_config
from vllm.model_executor.layers.attention_layer_base import AttentionLayerBase
from vllm.v1.kv_cache_interface import KVCacheConfig

from hpu_runtime.attention.backend import HPUBackend
from hpu_runtime.attention.metadata import Reach
from hpu_runtime.cache.group import CacheGroup, Caches
from hpu_runtime.cache.paged import PagedGroup, Paging
from hpu_runtime.cache.states import StateGroup
from hpu_runtime.compat import cache as compat
from hpu_runtime.recurrent.state import Recurrent
from hpu_runtime.transfer import DEVICE

Layers = Mapping[str, AttentionLayerBase]


class Table(NamedTuple):
    """The layers that write through one block table, and the tokens of each of its pages."""

    layers: Sequence[str]
    page_tokens: int


def cached_layers(config: VllmConfig) -> Layers:
    layers = get_layers_from_vllm_config(config, AttentionLayerBase)
    if not layers:
        raise ValueError("hpu-patches does not support models without attention or Mamba layers.")
    # vLLM's Transformers backend loads models that the configuration does not give away.
    for name, layer in layers.items():
        if not (isinstance(layer, Recurrent) or issubclass(layer.get_attn_backend(), HPUBackend)):
            raise ValueError(
                f"hpu-patches does not support the state that {name}, a {type(layer).__name__}, "
                "keeps: only those of attention, Mamba 2 and Qwen's gated delta rule."
            )
    return layers


def one_table(layers: Layers, page_tokens: int) -> list[Table]:
    """What serves until the engine has made its own lists."""
    return [Table([name for name in layers if _owner(layers, name) == name], page_tokens)]


def tables_of(layout: KVCacheConfig) -> list[Table]:
    return [Table(group.layer_names, compat.page_tokens(group)) for group in layout.kv_cache_groups]


def reach_of(layer: AttentionLayerBase) -> Reach | None:
    """None for a recurrent layer."""
    if isinstance(layer, Recurrent):
        return None
    # Only ChunkedLocalAttention has it.
    return Reach(layer.impl.sliding_window, vars(layer).get("attention_chunk_size"))


def _owner(layers: Layers, name: str) -> str:
    """The layer that writes this one's cache."""
    while not (isinstance(layers[name], Recurrent) or layers[name].impl.writes):
        name = vars(layers[name])["kv_sharing_target_layer_name"]
    return name


class _Need(NamedTuple):
    """A layer sees a pool as rows of `width`, and has units of `rows`: blocks, or states."""

    dtype: torch.dtype
    width: int
    rows: int
    units: int  # In a page.

    @property
    def unit_bytes(self) -> int:
        return self.rows * self.width * self.dtype.itemsize


def _need(layer: AttentionLayerBase, tokens: int, block_size: int, dtype: torch.dtype) -> _Need:
    if isinstance(layer, Recurrent):
        return _Need(layer.state_dtype(), 1, 1, layer.state_size())
    heads, width, stored = layer.impl.format
    return _Need(stored or dtype, width, heads * block_size, tokens // block_size)


def allocate(
    layers: Layers, tables: Sequence[Table], pages: int, block_size: int, dtype: torch.dtype
) -> Caches:
    """Binds a cache to each layer. Attention gathers blocks of `block_size`, if pages allow it."""
    table_of = {name: index for index, table in enumerate(tables) for name in table.layers}
    tokens = {name: tables[index].page_tokens for name, index in table_of.items()}
    block_size = math.gcd(block_size, *(n for name, n in tokens.items() if reach_of(layers[name])))
    needs = {name: _need(layers[name], n, block_size, dtype) for name, n in tokens.items()}
    page_bytes = _page_bytes(needs, shared=len(tables) > 1)

    pools = []
    caches: dict[str, torch.Tensor] = {}
    for listed in zip_longest(*(table.layers for table in tables)):
        names = list(filter(None, listed))
        first = needs[names[0]].dtype
        # Zeros, because values must be finite even where nothing has been written.
        pool = torch.zeros(
            pages, page_bytes[names[0]] // first.itemsize, dtype=first, device=DEVICE
        )
        pools.append(pool)
        caches |= {name: pool.view(needs[name].dtype) for name in names}

    overlaid = len(tables) > 1 and len(set(needs.values())) > 1
    sorted_layers: dict[tuple[int, Reach | None, Paging], dict] = defaultdict(dict)
    for name, layer in layers.items():
        owner = _owner(layers, name)
        need, reach = needs[owner], reach_of(layer)
        paging = Paging(block_size, need.units, page_bytes[owner] // need.unit_bytes, overlaid)
        sorted_layers[table_of[owner], reach, paging][name] = layer
        compat.bind_cache(layer, caches[owner].view(-1, need.width) if reach else caches[owner])
        if reach:
            layer.impl.take_scales(layers[owner])
    groups: list[CacheGroup] = [
        PagedGroup(members, table, paging, reach, dtype)
        if reach
        else StateGroup(members, table, tables[table].page_tokens)
        for (table, reach, paging), members in sorted_layers.items()
    ]
    return Caches(groups, pools, block_size)


def _page_bytes(needs: dict[str, _Need], shared: bool) -> dict[str, int]:
    """Layers that share pools all get the largest page."""
    sizes = {name: need.units * need.unit_bytes for name, need in needs.items()}
    if not shared:
        return sizes
    largest = max(sizes.values(), default=0)
    for name, need in needs.items():
        if largest % need.unit_bytes:
            raise ValueError(
                f"The blocks of {name} do not divide the other layers' pages, so they cannot share "
                "memory on HPU. Use --disable-hybrid-kv-cache-manager."
            )
    return dict.fromkeys(needs, largest)
