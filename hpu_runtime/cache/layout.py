"""Gives a worker's layers their caches, in the memory that the engine has budgeted.

The engine sorts the layers into lists that each have a block table, and draws all tables' blocks
from one set of ids. So layers of different lists can share one *pool* of memory.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import torch
import torch._dynamo
from vllm.config import VllmConfig, get_layers_from_vllm_config
from vllm.model_executor.layers.attention_layer_base import AttentionLayerBase
from vllm.v1.attention.backend import AttentionType
from vllm.v1.kv_cache_interface import KVCacheConfig

from hpu_runtime.attention.backend import HPUBackend
from hpu_runtime.attention.metadata import Reach
from hpu_runtime.cache.encoders import CrossGroup, EncoderGroup
from hpu_runtime.cache.group import CacheGroup, Caches
from hpu_runtime.cache.paged import PagedGroup, Paging
from hpu_runtime.cache.states import StateGroup
from hpu_runtime.compat import cache as compat
from hpu_runtime.compat import multimodal
from hpu_runtime.compiler import Compiler
from hpu_runtime.recurrent.state import Recurrent
from hpu_runtime.transfer import DEVICE

Layers = Mapping[str, AttentionLayerBase]

# A subclass says which tokens it sees in its metadata builder, which never runs here.
_KNOWN_ATTENTION = {
    "Attention",
    "ChunkedLocalAttention",
    "CrossAttention",
    "DeepseekV32IndexerCache",
    "EncoderOnlyAttention",
    "MLAAttention",
}


class Table(NamedTuple):
    """The layers that write through one block table, and the tokens of each of its pages."""

    layers: Sequence[str]
    page_tokens: int


class Traits(NamedTuple):
    """What the groups need to know of the model."""

    dtype: torch.dtype
    spans_in_windows: bool = False  # Its sliding layers see both ways inside an image.
    spans_in_full: bool = False  # Its other layers do.
    encoder_length: int = 0  # The outputs that its cross-attention sees.
    drafts: int = 0  # The most that one step verifies for a request.

    @classmethod
    def of(cls, config: VllmConfig) -> "Traits":
        model, speculation = config.model_config, config.speculative_config
        spans, described = multimodal.has_spans(model), model.hf_config
        length = described.max_source_positions if model.is_encoder_decoder else 0
        drafts = speculation.num_speculative_tokens if speculation else 0
        return cls(model.dtype, spans, spans and described.model_type != "gemma4", length, drafts)


def cached_layers(config: VllmConfig) -> Layers:
    layers = get_layers_from_vllm_config(config, AttentionLayerBase)
    if not layers:
        raise ValueError("hpu-patches does not support models without attention or Mamba layers.")
    # vLLM's Transformers backend loads models that the configuration does not give away.
    for name, layer in layers.items():
        if not (isinstance(layer, Recurrent) or issubclass(layer.get_attn_backend(), HPUBackend)):
            raise ValueError(
                f"hpu-patches does not support the state that {name}, a {type(layer).__name__}, "
                "keeps: only those of attention, Mamba 2, Qwen's gated delta rule and LFM2's "
                "convolution."
            )
        if not isinstance(layer, Recurrent) and type(layer).__name__ not in _KNOWN_ATTENTION:
            raise ValueError(
                f"hpu-patches does not support the attention of {name}, a {type(layer).__name__}."
            )
    if len(set(map(is_encoder, layers.values()))) > 1:
        raise ValueError("hpu-patches does not support models that mix encoder and decoder layers.")
    return layers


def one_table(layers: Layers, page_tokens: int) -> list[Table]:
    """What serves until the engine has made its own lists."""
    owners = [name for name in layers if _owner(layers, name) == name]
    return [Table([name for name in owners if not is_encoder(layers[name])], page_tokens)]


def is_encoder(layer: AttentionLayerBase) -> bool:
    return vars(layer).get("attn_type") == AttentionType.ENCODER_ONLY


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
    heads, width, stored, _ = layer.impl.format
    return _Need(stored or dtype, width, heads * block_size, tokens // block_size)


def allocate(
    layers: Layers,
    tables: Sequence[Table],
    pages: int,
    block_size: int,
    model: Traits,
    compiler: Compiler,
) -> Caches:
    """Binds a cache to each layer. Attention gathers blocks of `block_size`, if pages allow it."""
    dtype = model.dtype
    if all(map(is_encoder, layers.values())):
        return Caches(_encoder_groups(layers, dtype), [], block_size)
    table_of = {name: index for index, table in enumerate(tables) for name in table.layers}
    tokens = {name: tables[index].page_tokens for name, index in table_of.items()}
    block_size = math.gcd(block_size, *(n for name, n in tokens.items() if reach_of(layers[name])))
    needs = {name: _need(layers[name], n, block_size, dtype) for name, n in tokens.items()}
    page_bytes = _page_bytes(needs, shared=len(tables) > 1)

    pools = []
    caches: dict[str, torch.Tensor] = {}
    graphs = {name: vars(layer).get("compiled_in") for name, layer in layers.items()}
    for names in sharing(tables, graphs):
        first = needs[names[0]].dtype
        # Zeros, because values must be finite even where nothing has been written.
        pool = torch.zeros(
            pages, page_bytes[names[0]] // first.itemsize, dtype=first, device=DEVICE
        )
        pools.append(pool)
        caches |= {name: pool.view(needs[name].dtype) for name in names}

    overlaid = len(tables) > 1 and len(set(needs.values())) > 1
    sorted_layers: dict[tuple[int, Reach | None, Paging, bool], dict] = defaultdict(dict)
    for name, layer in layers.items():
        owner = _owner(layers, name)
        need, reach = needs[owner], reach_of(layer)
        paging = Paging(block_size, need.units, page_bytes[owner] // need.unit_bytes, overlaid)
        cross = vars(layer).get("attn_type") == AttentionType.ENCODER_DECODER
        sorted_layers[table_of[owner], reach, paging, cross][name] = layer
        cache = caches[owner].view(-1, need.width) if reach else caches[owner]
        # So that the graphs which measured the memory also serve the cache that follows from it.
        torch._dynamo.maybe_mark_dynamic(cache, 0)
        compat.bind_cache(layer, cache)
    take_scales(layers)
    groups: list[CacheGroup] = []
    for (table, reach, paging, cross), members in sorted_layers.items():
        if reach is None:
            groups.append(StateGroup(members, table, tables[table].page_tokens, model.drafts))
        elif cross:
            groups.append(CrossGroup(members, table, paging, model.encoder_length))
        else:
            spans = model.spans_in_windows if reach.window else model.spans_in_full
            groups.append(
                PagedGroup(members, table, paging, reach._replace(spans=spans), dtype, compiler)
            )
    return Caches(groups, pools, block_size)


def sharing(tables: Sequence[Table], graphs: Mapping[str, Hashable | None]) -> list[list[str]]:
    """The layers of each pool: at most one from each table, and from each compiled graph.

    Falcon-H1's attention and its mixer run in one graph, for example. In one pool they would be
    aliased inputs, and a card may lose a write to those.
    """

    def meets(name: str, pool: list[str]) -> bool:
        return graphs[name] is not None and graphs[name] in [graphs[other] for other in pool]

    pools: list[list[str]] = [[] for _ in range(max(len(table.layers) for table in tables))]
    for table in tables:
        for shift in range(len(pools)):
            places = [*pools[shift:], *pools[:shift]]
            if not any(map(meets, table.layers, places)):
                break
        else:  # As with a single decoder layer. This takes more memory than the engine budgeted.
            places = [[] for _ in table.layers]
            pools += places
        for name, pool in zip(table.layers, places, strict=False):
            pool.append(name)
    return pools


def take_scales(layers: Layers) -> None:
    """Each attention layer reads its cache with the scales of the layer that writes it."""
    for name, layer in layers.items():
        if reach_of(layer):
            layer.impl.take_scales(layers[_owner(layers, name)])


def _encoder_groups(layers: Layers, dtype: torch.dtype) -> list[CacheGroup]:
    by_window: dict[int | None, dict] = defaultdict(dict)
    for name, layer in layers.items():
        by_window[layer.impl.sliding_window][name] = layer
    return [EncoderGroup(members, window, dtype) for window, members in by_window.items()]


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
