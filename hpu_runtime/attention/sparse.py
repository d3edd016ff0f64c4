"""The indexer of sparse MLA, which picks the keys that each query attends to.

Its choice becomes a mask over the same padded keys that dense attention has. That is exact at any
length and has static shapes, but saves no work. Its own keys are cached in the model's dtype.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from torch.nn.functional import pad

from hpu_runtime.attention import kernels, paged
from hpu_runtime.attention.metadata import DecodeMetadata, PagedMetadata, PrefillMetadata
from hpu_runtime.attention.mla import HPUMLABackend
from hpu_runtime.compat import cache as compat

if TYPE_CHECKING:
    from vllm.model_executor.layers.rotary_embedding.base import RotaryEmbedding
    from vllm.model_executor.models.deepseek_v2 import DeepseekV32IndexerCache, Indexer

# A prefill takes as many heads at a time as give this many scores, but at least one.
_SCORES_AT_ONCE = 2**28


class _Keys:
    """Stands where an attention layer has its implementation, for the cache groups to read."""

    sliding_window = None
    writes = True

    def __init__(self, width: int) -> None:
        self.format = paged.Format(1, width)

    def take_scales(self, owner: DeepseekV32IndexerCache) -> None:
        """These keys are never quantized."""


def unquantized_keys(
    original: Callable[..., None], self: Indexer, *args: object, **kwargs: object
) -> None:
    """Wraps `Indexer.__init__`, whose cache would hold FP8 keys and their scales as bytes."""
    original(self, *args, **kwargs)
    keys = self.k_cache
    keys.head_dim, keys.dtype = self.head_dim, torch.get_default_dtype()
    keys.impl = _Keys(self.head_dim)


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
    return ~_best(scores.nan_to_num() + metadata.bias, count)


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

    # A row's blocks are consecutive in the list. Lay them side by side, after one another.
    counts = metadata.ownership[torch.float32].sum(1).long()
    firsts = counts.cumsum(0) - counts
    places = torch.arange(width, device=scores.device)
    # Past a row's last block comes the spare one. A card miscompiles `where` on integers.
    listed = (firsts.unsqueeze(1) + places).maximum((places >= counts.unsqueeze(1)) * blocks)
    listed = listed.clamp_max(blocks)
    by_row = pad(scores, (0, 0, 0, 1), value=-torch.inf).index_select(0, listed.flatten())
    chosen = _best(by_row.view(len(query), -1), count).view(-1, size)

    place = torch.arange(blocks, device=scores.device) - firsts.index_select(0, metadata.readers)
    back = metadata.readers * width + place.clamp_max(width - 1)
    return ~chosen.index_select(0, back).view(metadata.unseen.shape)


def _best(scores: torch.Tensor, count: int) -> torch.Tensor:
    """True for the `count` highest of the last axis. The earlier of a tie wins, in any batch."""
    least = scores.topk(count).values[..., -1:]
    above, tied = scores > least, scores == least
    room = count - above.sum(-1, keepdim=True, dtype=torch.int32)
    return above | (tied & (tied.cumsum(-1, dtype=torch.int32) <= room))
