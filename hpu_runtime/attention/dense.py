"""Multi-head and grouped-query attention: FusedSDPA to prefill, flat paged attention to decode."""

import torch
from vllm.model_executor.layers.attention.attention import Attention
from vllm.v1.attention.backend import AttentionImpl, AttentionType

from hpu_runtime.attention import kernels, paged, sdpa
from hpu_runtime.attention.backend import HPUBackend, deliver, refuse_output_quantization
from hpu_runtime.attention.codec import CACHE_DTYPES
from hpu_runtime.attention.containment import seal
from hpu_runtime.attention.metadata import (
    CrossMetadata,
    DecodeMetadata,
    EncoderMetadata,
    Metadata,
    PagedMetadata,
    PrefillMetadata,
)
from hpu_runtime.attention.packing import ByHeads, Packing, Pair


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
        sinks: torch.Tensor | None = None,
        **extras: object,
    ) -> None:
        unsupported = [name for name, value in extras.items() if value is not None]
        if attn_type == AttentionType.ENCODER:
            unsupported.append(f"{attn_type} layers")
        if attn_type != AttentionType.DECODER and (
            logits_soft_cap or alibi_slopes or sinks is not None
        ):
            unsupported.append(f"capped scores, ALiBi or sinks in {attn_type} layers")
        if kv_cache_dtype not in CACHE_DTYPES:
            unsupported.append(f"a KV cache in {kv_cache_dtype}")
        if sinks is not None and logits_soft_cap:
            unsupported.append("sinks together with capped scores")
        if unsupported:
            raise ValueError(f"HPU attention does not support: {', '.join(unsupported)}.")
        self.attn_type = attn_type
        self.num_heads = num_heads
        self.head_size = head_size
        self.scale = scale
        self.num_kv_heads = num_kv_heads or num_heads
        self.sliding_window = sliding_window
        self.kv_cache_dtype = kv_cache_dtype
        self.packing: Packing = ByHeads(self.num_kv_heads, head_size, CACHE_DTYPES[kv_cache_dtype])
        self.writes = kv_sharing_target_layer_name is None
        self.soft_cap = logits_soft_cap or None
        self.sinks = sinks
        self.fp32_softmax = sdpa.needs_fp32_softmax()
        self.alibi_slopes = None
        if alibi_slopes is not None:
            self.alibi_slopes = torch.tensor(alibi_slopes, dtype=torch.float32, device="hpu")

    @property
    def format(self) -> paged.Format:
        return self.packing.format

    def take_scales(self, owner: Attention) -> None:
        """From the layer that writes this one's cache, which is mostly its own."""
        self.packing.take_scales(owner._k_scale, owner._v_scale)

    def forward(
        self,
        layer: Attention,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        kv_cache: torch.Tensor,
        attn_metadata: Metadata,
        output: torch.Tensor | None = None,
        output_scale: torch.Tensor | None = None,
        output_block_scale: torch.Tensor | None = None,
    ) -> torch.Tensor:
        refuse_output_quantization(output_scale, output_block_scale)
        query, stored = _by_head(query, self.num_heads), None
        if isinstance(attn_metadata, EncoderMetadata):
            return deliver(self._encode(query, key, value, attn_metadata), output)
        if self.writes and key is not None:  # Cross-attention gets its keys once.
            assert isinstance(attn_metadata, PagedMetadata)
            key, value = (_by_head(x, self.num_kv_heads) for x in (key, value))
            stored = self.packing.pack(*seal(key, value, attn_metadata))
            # Writing first lets one sequence of a pass read the prefix that another one computes.
            paged.write(kv_cache, stored, attn_metadata)
        if isinstance(attn_metadata, DecodeMetadata):
            return deliver(self._decode(query, kv_cache, attn_metadata), output)
        if isinstance(attn_metadata, CrossMetadata):
            return deliver(self._cross(query, kv_cache, attn_metadata), output)
        assert isinstance(attn_metadata, PrefillMetadata)
        if stored is None:
            stored = paged.read(kv_cache, self.format.heads, attn_metadata)
        # New keys are rounded as cached ones are, so that no answer depends on the chunks.
        new = self.packing.unpack(stored, query.dtype)
        return deliver(self._prefill(query, new, kv_cache, attn_metadata), output)

    def _decode(
        self, query: torch.Tensor, cache: torch.Tensor, metadata: DecodeMetadata
    ) -> torch.Tensor:
        keys, values = self.packing.gather(cache, metadata.blocks, metadata.block_size, query.dtype)
        options = (self.scale, self.soft_cap, self.alibi_slopes, self.sinks)
        return kernels.decode_attention(
            query, keys, paged.finite(values, metadata), metadata, *options
        )

    def _prefill(
        self, query: torch.Tensor, new: Pair, cache: torch.Tensor, metadata: PrefillMetadata
    ) -> torch.Tensor:
        blocks, size = metadata.context_blocks, metadata.block_size
        contexts = (
            (None, None)
            if blocks is None
            else self.packing.gather(cache, blocks, size, query.dtype)
        )
        key, value = (
            paged.with_context(context, own, metadata)
            for context, own in zip(contexts, new, strict=True)
        )
        query = paged.by_sequence(query, metadata)
        bias = self._prefill_bias(query, metadata)
        options = (self.scale, self.soft_cap, self.sinks, self.fp32_softmax)
        return kernels.prefill_attention(
            query, key, paged.finite(value, metadata), bias, metadata, *options
        )

    def _encode(
        self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, metadata: EncoderMetadata
    ) -> torch.Tensor:
        # Padding may overflow, and a weight of zero would not hide that.
        query, key, value = (
            x.reshape(len(x), -1, self.head_size)
            .unflatten(0, (len(metadata.bias), -1))
            .transpose(1, 2)
            .masked_fill(metadata.padding, 0)
            for x in (query, key, value)
        )
        return self._both_ways(query, key, value, metadata.bias)

    def _cross(
        self, query: torch.Tensor, cache: torch.Tensor, metadata: CrossMetadata
    ) -> torch.Tensor:
        batch, size = len(metadata.blocks), metadata.block_size
        key, value = (
            paged.joined(blocks, batch)[:, :, : metadata.length]
            for blocks in self.packing.gather(cache, metadata.blocks.flatten(), size, query.dtype)
        )
        query = query.unflatten(0, (batch, -1)).transpose(1, 2)
        return self._both_ways(query, key, value, None)

    def _both_ways(
        self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, bias: torch.Tensor | None
    ) -> torch.Tensor:
        result = sdpa.fused(
            query, key, value, bias, self.scale, causal=False, fp32_softmax=self.fp32_softmax
        )
        return result.transpose(1, 2).flatten(0, 1)

    def _prefill_bias(self, query: torch.Tensor, metadata: PrefillMetadata) -> torch.Tensor | None:
        """None where FusedSDPA's own causal mask is all that is needed."""
        if metadata.passed_over is not None:
            return metadata.bias.masked_fill(metadata.passed_over, -torch.inf)
        if self.alibi_slopes is not None:
            slopes = self.alibi_slopes.view(-1, 1, 1)
            return (metadata.bias - slopes * metadata.distance()).to(query.dtype)
        return None if metadata.only_causal and self.soft_cap is None else metadata.bias


def _by_head(x: torch.Tensor, heads: int) -> torch.Tensor:
    return x.reshape(x.shape[0], heads, -1)
