"""MiniMax-M3's attention. Modules have the names of the maker's checkpoint."""

import torch
from torch import nn
from vllm.config import VllmConfig
from vllm.distributed import get_tensor_model_parallel_rank, get_tensor_model_parallel_world_size
from vllm.model_executor.layers.attention.attention import Attention
from vllm.model_executor.layers.layernorm import GemmaRMSNorm
from vllm.model_executor.layers.linear import QKVParallelLinear, ReplicatedLinear, RowParallelLinear
from vllm.model_executor.layers.rotary_embedding import get_rope
from vllm.model_executor.models.deepseek_v2 import DeepseekV32IndexerCache

from hpu_runtime.attention.choosing import IndexKeys
from hpu_runtime.compat.cache import cache_of
from hpu_runtime.models.minimax_m3.config import index_size, runs


class FullAttention(nn.Module):
    def __init__(self, vllm_config: VllmConfig, prefix: str) -> None:
        super().__init__()
        config, quantization = vllm_config.model_config.hf_text_config, vllm_config.quant_config
        self.width, heads = config.head_dim, config.num_attention_heads
        self.qkv_proj = QKVParallelLinear(
            config.hidden_size,
            self.width,
            heads,
            config.num_key_value_heads,
            bias=False,
            quant_config=quantization,
            prefix=f"{prefix}.qkv_proj",
        )
        self.o_proj = RowParallelLinear(
            heads * self.width,
            config.hidden_size,
            bias=False,
            quant_config=quantization,
            prefix=f"{prefix}.o_proj",
        )
        self.q_norm, self.k_norm = (GemmaRMSNorm(self.width, config.rms_norm_eps) for _ in "qk")
        self.rotary_emb = get_rope(
            self.width, config.max_position_embeddings, rope_parameters=config.rope_parameters
        )
        self.attn = Attention(
            self.qkv_proj.num_heads,
            self.width,
            self.width**-0.5,
            num_kv_heads=self.qkv_proj.num_kv_heads,
            cache_config=vllm_config.cache_config,
            quant_config=quantization,
            prefix=f"{prefix}.attn",
        )

    def forward(self, positions: torch.Tensor, hidden: torch.Tensor) -> torch.Tensor:
        heads = [self.attn.num_heads, self.attn.num_kv_heads, self.attn.num_kv_heads]
        query, key, value = self.qkv_proj(hidden)[0].unflatten(1, (-1, self.width)).split(heads, 1)
        query, key = self.q_norm(query).flatten(1), self.k_norm(key).flatten(1)
        query, key = self.rotary_emb(positions, query, key)
        return self.o_proj(self.attn(query, key, value.flatten(1)))[0]


class SparseAttention(FullAttention):
    """An index with one key for each token chooses what each key head sees."""

    def __init__(self, vllm_config: VllmConfig, prefix: str) -> None:
        super().__init__(vllm_config, prefix)
        config, ranks = (
            vllm_config.model_config.hf_text_config,
            get_tensor_model_parallel_world_size(),
        )
        heads, width = index_size(config, "index_n_heads"), index_size(config, "index_head_dim")
        if heads != config.num_key_value_heads or width < self.rotary_emb.rotary_dim:
            raise ValueError(
                "hpu-patches does not support MiniMax-M3 unless its index has a head for each key "
                "head, and is at least as wide as the rotation."
            )
        self.index_q_proj, self.index_k_proj = (
            ReplicatedLinear(
                config.hidden_size,
                count * width,
                bias=False,
                quant_config=vllm_config.quant_config,
                prefix=f"{prefix}.index_{part}_proj",
            )
            for part, count in (("q", heads), ("k", 1))
        )
        self.index_q_norm, self.index_k_norm = (
            GemmaRMSNorm(width, config.rms_norm_eps) for _ in "qk"
        )
        # It turns as many channels as attention does. vLLM rounds their number down.
        rotated = {"partial_rotary_factor": min((self.rotary_emb.rotary_dim + 0.5) / width, 1)}
        self.index_rotary_emb = get_rope(
            width, config.max_position_embeddings, rope_parameters=config.rope_parameters | rotated
        )
        self.index_cache = DeepseekV32IndexerCache(
            width, torch.get_default_dtype(), f"{prefix}.index_cache", vllm_config.cache_config
        )
        self.index_cache.impl = IndexKeys(width)
        self._first_head = get_tensor_model_parallel_rank() * heads // ranks
        self._runs = runs(config, vllm_config.model_config.max_model_len)

    def forward(self, positions: torch.Tensor, hidden: torch.Tensor) -> torch.Tensor:
        index = self.index_cache
        query = self.index_q_proj(hidden)[0].unflatten(1, (-1, index.head_dim))
        query = self.index_q_norm(query.narrow(1, self._first_head, self.attn.num_kv_heads))
        key = self.index_k_norm(self.index_k_proj(hidden)[0]).unsqueeze(1)
        query, key = self.index_rotary_emb(positions, query, key)
        metadata = self.attn.current_pass.metadata
        metadata.passed_over = self._runs.passed_over(
            query, key, positions, cache_of(index), index.current_pass.metadata
        )
        result = super().forward(positions, hidden)
        metadata.passed_over = None  # The layers with full attention share the metadata.
        return result
