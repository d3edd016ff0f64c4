"""The indexer of sparse MLA, which picks the keys that each query attends to.

Its choice becomes a mask over the same padded keys that dense attention has. That is exact at any
length and has static shapes, but saves no work. Its own keys are cached in the model's dtype.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import torch

from hpu_runtime.attention import kernels, paged
from hpu_runtime.attention.choosing import IndexKeys, Rows, best
from hpu_runtime.attention.metadata import DecodeMetadata, PagedMetadata, PrefillMetadata
from hpu_runtime.attention.mla import HPUMLABackend
from hpu_runtime.compat import cache as compat

if TYPE_CHECKING:
    from vllm.model_executor.layers.rotary_embedding.base import RotaryEmbedding
    from vllm.model_executor.models.deepseek_v2 import DeepseekV32IndexerCache, Indexer

# A prefill takes as many heads at a time as give this many scores, but at least one.
_SCORES_AT_ONCE = 2**28


def unquantized_keys(
    original: Callable[..., None], self: Indexer, *args: object, **kwargs: object
) -> None:
    """Wraps `Indexer.__init__`, whose cache would hold FP8 keys and their scales as bytes."""
    original(self, *args, **kwargs)
    keys = self.k_cache
    keys.head_dim, keys.dtype = self.head_dim, torch.get_default_dtype()
    keys.impl = IndexKeys(self.head_dim)


def get_attn_backend(self: DeepseekV32IndexerCache) -> type[HPUMLABackend]:
    return HPUMLABackend


def forward(
    self: Indexer,
    hidden_states: torch.Tensor,
    qr: torch.Tensor,
    positions: torch.Tensor,
    rotary_emb: RotaryEmbedding,
) -> None:
    """Replaces `Indexer.forward`. Later layers that have no indexer use the same choice."""
    query = self.wq_b(qr)[0].unflatten(1, (self.n_head, -1))
    key, weights = self.wk_weights_proj(hidden_states)[0].split([self.head_dim, self.n_head], 1)
    key, front = self.k_norm(key).unsqueeze(1), self.rope_dim
    turned = rotary_emb(positions, query[..., :front], key[..., :front])
    query, key = (
        torch.cat((rotated, whole[..., front:]), dim=-1)
        for rotated, whole in zip(turned, (query, key), strict=True)
    )
    metadata: PagedMetadata = self.k_cache.current_pass.metadata
    cache = compat.cache_of(self.k_cache)
    paged.write(cache, key, metadata)
    # The model also scales all scores by a positive constant, which changes no choice.
    if isinstance(metadata, DecodeMetadata):
        longest = self.max_model_len
        metadata.passed_over = _decode(query, weights, cache, metadata, self.topk_tokens, longest)
    else:
        assert isinstance(metadata, PrefillMetadata)
        metadata.passed_over = _prefill(query, key, weights, cache, metadata, self.topk_tokens)


def _prefill(
    query: torch.Tensor,
    key: torch.Tensor,
    weights: torch.Tensor,
    cache: torch.Tensor,
    metadata: PrefillMetadata,
    count: int,
) -> torch.Tensor | None:
    if metadata.bias.shape[-1] <= count:
        return None
    blocks = metadata.context_blocks
    context = None if blocks is None else paged.gather(cache, blocks, 1, metadata.block_size)
    keys = paged.with_context(context, key, metadata)
    step = max(_SCORES_AT_ONCE // metadata.bias.numel(), 1)
    queries, factors = (
        paged.by_sequence(x, metadata).split(step, dim=1) for x in (query, weights.unsqueeze(2))
    )
    scores = torch.zeros_like(metadata.bias, dtype=torch.float32)
    for heads, factor in zip(queries, factors, strict=True):
        products = kernels.scores_of(heads.flatten(1, 2), keys.squeeze(1))
        scores += (products.unflatten(1, heads.shape[1:3]).relu() * factor).sum(1, keepdim=True)
    return ~best(scores.nan_to_num() + metadata.bias, count)


def _decode(
    query: torch.Tensor,
    weights: torch.Tensor,
    cache: torch.Tensor,
    metadata: DecodeMetadata,
    count: int,
    longest: int,
) -> torch.Tensor | None:
    blocks, size = len(metadata.blocks), metadata.block_size
    width = min(blocks, -(-longest // size))
    if width * size <= count:
        return None
    keys = paged.gather(cache, metadata.blocks, 1, size).squeeze(1)
    products = kernels.scores_of(query.index_select(0, metadata.readers), keys)
    scores = (products.relu() * weights.index_select(0, metadata.readers).unsqueeze(2)).sum(1)
    scores = scores.nan_to_num().masked_fill(metadata.unseen.view(blocks, size), -torch.inf)

    rows = Rows(metadata, width)
    chosen = best(rows.side_by_side(scores).flatten(1), count)
    return ~rows.listed(chosen.view(len(query), width, size)).view(metadata.unseen.shape)
