"""Multi-head and grouped-query attention: FusedSDPA to prefill, flat paged attention to decode."""

import torch
from vllm.model_executor.layers.attention.attention import Attention
from vllm.v1.attention.backend import AttentionImpl, AttentionType

from hpu_runtime.attention import kernels, paged
from hpu_runtime.attention.backend import HPUBackend, deliver, refuse_output_quantization
from hpu_runtime.attention.containment import seal
from hpu_runtime.attention.metadata import DecodeMetadata, Metadata, PrefillMetadata

KVCache = tuple[torch.Tensor, torch.Tensor]


class HPUAttentionBackend(HPUBackend):
    @staticmethod
    def get_impl_cls() -> type["HPUAttentionImpl"]:
        return HPUAttentionImpl


class HPUAttentionImpl(AttentionImpl):
    def __init__(
        self,
        num_heads: int,
        head_size: int,
        scale: float,
        num_kv_heads: int | None = None,
        alibi_slopes: list[float] | None = None,
        sliding_window: int | None = None,
        kv_cache_dtype: str = "auto",
        logits_soft_cap: float | None = None,
        attn_type: str = AttentionType.DECODER,
        kv_sharing_target_layer_name: str | None = None,
        **extras: object,
    ) -> None:
        unsupported = [name for name, value in extras.items() if value is not None]
        if attn_type != AttentionType.DECODER:
            unsupported.append(f"{attn_type} layers")
        if kv_sharing_target_layer_name is not None:
            unsupported.append("a KV cache shared between layers")
        if kv_cache_dtype not in ("auto", "bfloat16", "float16"):
            unsupported.append(f"a KV cache in {kv_cache_dtype}")
        if unsupported:
            raise ValueError(f"HPU attention does not support: {', '.join(unsupported)}.")
        self.num_heads = num_heads
        self.head_size = head_size
        self.scale = scale
        self.num_kv_heads = num_kv_heads or num_heads
        self.sliding_window = sliding_window
        self.kv_cache_dtype = kv_cache_dtype
        self.soft_cap = logits_soft_cap or None
        self.alibi_slopes = None
        if alibi_slopes is not None:
            self.alibi_slopes = torch.tensor(alibi_slopes, dtype=torch.float32, device="hpu")

    def new_cache(self, blocks: int, block_size: int, dtype: torch.dtype) -> KVCache:
        shape = (blocks, block_size, self.num_kv_heads, self.head_size)
        return paged.new_cache(*shape, dtype), paged.new_cache(*shape, dtype)

    def forward(
        self,
        layer: Attention,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        kv_cache: KVCache,
        attn_metadata: Metadata,
        output: torch.Tensor | None = None,
        output_scale: torch.Tensor | None = None,
        output_block_scale: torch.Tensor | None = None,
    ) -> torch.Tensor:
        refuse_output_quantization(output_scale, output_block_scale)
        query, key, value = (x.reshape(x.shape[0], -1, self.head_size) for x in (query, key, value))
        key, value = seal(key, value)
        # Writing first lets one sequence of a pass read the prefix that another one computes.
        paged.write(kv_cache[0], key, attn_metadata)
        paged.write(kv_cache[1], value, attn_metadata)
        if isinstance(attn_metadata, DecodeMetadata):
            return deliver(self._decode(query, kv_cache, attn_metadata), output)
        assert isinstance(attn_metadata, PrefillMetadata)
        return deliver(self._prefill(query, key, value, kv_cache, attn_metadata), output)

    def _decode(
        self, query: torch.Tensor, kv_cache: KVCache, metadata: DecodeMetadata
    ) -> torch.Tensor:
        keys, values = (
            paged.gather(cache, metadata.blocks, self.num_kv_heads, metadata.block_size)
            for cache in kv_cache
        )
        options = (self.scale, self.sliding_window, self.soft_cap, self.alibi_slopes)
        return kernels.decode_attention(query, keys, values, metadata, *options)

    def _prefill(
        self,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        kv_cache: KVCache,
        metadata: PrefillMetadata,
    ) -> torch.Tensor:
        query = paged.by_sequence(query, metadata)
        key = paged.with_context(kv_cache[0], key, metadata)
        value = paged.with_context(kv_cache[1], value, metadata)
        bias = self._prefill_bias(query, metadata)
        return kernels.prefill_attention(
            query, key, value, bias, metadata, self.scale, self.soft_cap
        )

    def _prefill_bias(self, query: torch.Tensor, metadata: PrefillMetadata) -> torch.Tensor | None:
        """None where FusedSDPA's own causal mask is all that is needed."""
        bias = metadata.biases[self.sliding_window]
        if self.alibi_slopes is not None:
            return (bias - self.alibi_slopes.view(-1, 1, 1) * metadata.distance()).to(query.dtype)
        only_causal = (
            metadata.context_blocks is None
            and self.soft_cap is None
            and (self.sliding_window is None or self.sliding_window >= query.shape[2])
        )
        return None if only_causal else bias
