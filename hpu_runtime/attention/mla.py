"""Multi-head latent attention.

The cache holds one row for each token, which all heads share: its latent, then its rotary key.
Prefill expands those rows to keys and values. Decode leaves them as they are, and absorbs the
expansion into the query and the result.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NoReturn

import torch
from torch.nn.functional import linear
from vllm.v1.attention.backend import MLAAttentionImpl

from hpu_runtime.attention import kernels, paged, sdpa
from hpu_runtime.attention.backend import HPUBackend, deliver, refuse_output_quantization
from hpu_runtime.attention.codec import CACHE_DTYPES, codec_for
from hpu_runtime.attention.containment import seal
from hpu_runtime.attention.metadata import DecodeMetadata, PagedMetadata, PrefillMetadata

if TYPE_CHECKING:
    from vllm.model_executor.layers.attention.mla_attention import MLAAttention


class HPUMLABackend(HPUBackend):
    @staticmethod
    def get_impl_cls() -> type[HPUMLAImpl]:
        return HPUMLAImpl

    @classmethod
    def is_mla(cls) -> bool:
        return True


class HPUMLAImpl(MLAAttentionImpl):
    sliding_window = None
    writes = True
    is_sparse = True  # It heeds an indexer's choice, if the model has one.

    def __init__(
        self,
        num_heads: int,
        head_size: int,
        scale: float,
        num_kv_heads: int,
        alibi_slopes: list[float] | None,
        sliding_window: int | None,
        kv_cache_dtype: str,
        logits_soft_cap: float | None,
        attn_type: str,
        kv_sharing_target_layer_name: str | None,
        kv_lora_rank: int,
        qk_nope_head_dim: int,
        **dimensions: object,
    ) -> None:
        features = {
            "ALiBi": alibi_slopes,
            "a sliding window": sliding_window,
            "capped scores": logits_soft_cap,
            "a KV cache shared between layers": kv_sharing_target_layer_name,
        }
        unsupported = [name for name, value in features.items() if value is not None]
        if kv_cache_dtype not in CACHE_DTYPES:
            unsupported.append(f"a KV cache in {kv_cache_dtype}")
        if unsupported:
            raise ValueError(f"MLA on HPU does not support: {', '.join(unsupported)}.")
        self.num_heads = num_heads
        self.head_size = head_size
        self.scale = scale
        self.fp32_softmax = sdpa.needs_fp32_softmax()
        self.kv_lora_rank = kv_lora_rank
        self.qk_nope_head_dim = qk_nope_head_dim
        self.format = paged.Format(1, head_size, CACHE_DTYPES[kv_cache_dtype])

    def take_scales(self, owner: MLAAttention) -> None:
        self.codec = codec_for(self.format.dtype, 1, owner._k_scale)

    def record_logical_topk_ready(self) -> None:
        """The indexer runs on the same stream, so there is nothing to wait for."""

    def forward(
        self,
        layer: MLAAttention,
        query: torch.Tensor,
        latent: torch.Tensor,
        rotary_key: torch.Tensor,
        kv_cache: torch.Tensor,
        attn_metadata: PagedMetadata,
        output: torch.Tensor | None = None,
        output_scale: torch.Tensor | None = None,
        output_block_scale: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """`layer` has the expansion: `W_UK_T`, `[heads, key, latent]`, and `W_UV`, the reverse."""
        refuse_output_quantization(output_scale, output_block_scale)
        rotary_key, latent = seal(rotary_key, latent.unsqueeze(1), attn_metadata)
        stored = self.codec.encode(torch.cat((latent, rotary_key), dim=-1))
        # Writing first lets one sequence of a pass read the prefix that another one computes.
        paged.write(kv_cache, stored, attn_metadata)
        if isinstance(attn_metadata, DecodeMetadata):
            return deliver(self._decode(layer, query, kv_cache, attn_metadata), output)
        assert isinstance(attn_metadata, PrefillMetadata)
        rows = self.codec.decode(stored, query.dtype)
        return deliver(self._prefill(layer, query, rows, kv_cache, attn_metadata), output)

    def forward_mha(self, *args: object, **kwargs: object) -> NoReturn:
        raise NotImplementedError("On HPU a pass is all prefill or all decode: call forward.")

    forward_mqa = forward_mha

    def _gather(
        self, cache: torch.Tensor, blocks: torch.Tensor, size: int, dtype: torch.dtype
    ) -> torch.Tensor:
        return self.codec.decode(paged.gather(cache, blocks, 1, size), dtype)

    def _decode(
        self,
        layer: MLAAttention,
        query: torch.Tensor,
        kv_cache: torch.Tensor,
        metadata: DecodeMetadata,
    ) -> torch.Tensor:
        plain, rotary = query[..., : self.qk_nope_head_dim], query[..., self.qk_nope_head_dim :]
        absorbed = torch.cat((_by_head(plain, layer.W_UK_T), rotary), dim=-1)
        rows = self._gather(kv_cache, metadata.blocks, metadata.block_size, query.dtype)
        latents = paged.finite(rows[..., : self.kv_lora_rank], metadata)
        mixed = kernels.decode_attention(absorbed, rows, latents, metadata, self.scale)
        return _by_head(mixed, layer.W_UV)

    def _prefill(
        self,
        layer: MLAAttention,
        query: torch.Tensor,
        rows: torch.Tensor,
        kv_cache: torch.Tensor,
        metadata: PrefillMetadata,
    ) -> torch.Tensor:
        blocks, size = metadata.context_blocks, metadata.block_size
        context = None if blocks is None else self._gather(kv_cache, blocks, size, query.dtype)
        rows = paged.with_context(context, rows, metadata)
        latents = rows[:, 0, :, : self.kv_lora_rank].flatten(0, 1)
        rotary = rows[..., self.kv_lora_rank :].expand(-1, self.num_heads, -1, -1)
        plain = linear(latents, layer.W_UK_T.flatten(0, 1)).unflatten(1, (self.num_heads, -1))
        value = _by_head(latents.unsqueeze(1).expand(-1, self.num_heads, -1), layer.W_UV)
        key = torch.cat((paged.by_sequence(plain, metadata), rotary), dim=-1)
        key, value = seal(key, paged.by_sequence(value, metadata), metadata)

        query = paged.by_sequence(query, metadata)
        bias = None if metadata.only_causal else metadata.bias
        if metadata.passed_over is not None:
            bias = metadata.bias.masked_fill(metadata.passed_over, -torch.inf)
        return kernels.prefill_attention(
            query, key, value, bias, metadata, self.scale, fp32_softmax=self.fp32_softmax
        )


def _by_head(x: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    """`[tokens, heads, inputs]` times `[heads, inputs, outputs]`. On a card, einsum fails."""
    return torch.bmm(x.transpose(0, 1), weights).transpose(0, 1)
