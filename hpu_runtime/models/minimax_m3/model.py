"""MiniMax-M3's layers, and the model that vLLM's registry gets."""

from collections.abc import Iterable
from itertools import islice
from typing import ClassVar

import torch
from torch import nn
from vllm.config import VllmConfig
from vllm.distributed import get_pp_group
from vllm.model_executor.layers.activation import SiluAndMulWithClamp
from vllm.model_executor.layers.fused_moe.layer import FusedMoEFactory
from vllm.model_executor.layers.fused_moe.router.gate_linear import GateLinear
from vllm.model_executor.layers.layernorm import GemmaRMSNorm
from vllm.model_executor.layers.linear import MergedColumnParallelLinear, RowParallelLinear
from vllm.model_executor.layers.logits_processor import LogitsProcessor
from vllm.model_executor.layers.vocab_parallel_embedding import (
    ParallelLMHead,
    VocabParallelEmbedding,
)
from vllm.model_executor.models import utils
from vllm.model_executor.models.interfaces import SupportsPP
from vllm.sequence import IntermediateTensors

from hpu_runtime.models.minimax_m3 import weights as checkpoint
from hpu_runtime.models.minimax_m3.attention import FullAttention, SparseAttention
from hpu_runtime.models.minimax_m3.config import has_experts, is_sparse, require_known


class MLP(nn.Module):
    def __init__(self, vllm_config: VllmConfig, width: int, prefix: str, sums: bool = True) -> None:
        super().__init__()
        config = vllm_config.model_config.hf_text_config
        options = {"bias": False, "quant_config": vllm_config.quant_config}
        self.gate_up_proj = MergedColumnParallelLinear(
            config.hidden_size, [width, width], prefix=f"{prefix}.gate_up_proj", **options
        )
        self.down_proj = RowParallelLinear(
            width, config.hidden_size, reduce_results=sums, prefix=f"{prefix}.down_proj", **options
        )
        self.activation = SiluAndMulWithClamp(config.swiglu_limit, config.swiglu_alpha, beta=1.0)

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        return self.down_proj(self.activation(self.gate_up_proj(hidden)[0]))[0]


class Experts(nn.Module):
    def __init__(self, vllm_config: VllmConfig, prefix: str) -> None:
        super().__init__()
        config = vllm_config.model_config.hf_text_config
        count, exact = config.num_local_experts, torch.float32
        self.e_score_correction_bias = nn.Parameter(torch.empty(count, dtype=exact))
        self.gate = GateLinear(
            config.hidden_size, count, params_dtype=exact, out_dtype=exact, prefix=f"{prefix}.gate"
        )
        self.shared_experts = MLP(
            vllm_config, config.shared_intermediate_size, f"{prefix}.shared_experts", sums=False
        )
        self.experts = FusedMoEFactory(
            num_experts=count,
            top_k=config.num_experts_per_tok,
            hidden_size=config.hidden_size,
            intermediate_size=config.intermediate_size,
            scoring_func="sigmoid",
            e_score_correction_bias=self.e_score_correction_bias,
            renormalize=True,
            routed_scaling_factor=config.routed_scaling_factor,
            router_logits_dtype=exact,
            activation="swigluoai_uninterleave",
            swiglu_limit=config.swiglu_limit,
            swiglu_alpha=config.swiglu_alpha,
            swiglu_beta=1.0,
            shared_experts=self.shared_experts,
            quant_config=vllm_config.quant_config,
            prefix=f"{prefix}.experts",
        )

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        return self.experts(hidden_states=hidden, router_logits=self.gate(hidden)[0])


class Layer(nn.Module):
    def __init__(self, vllm_config: VllmConfig, prefix: str) -> None:
        super().__init__()
        config, number = vllm_config.model_config.hf_text_config, utils.extract_layer_index(prefix)
        attention = SparseAttention if is_sparse(config, number) else FullAttention
        self.input_layernorm = GemmaRMSNorm(config.hidden_size, config.rms_norm_eps)
        self.self_attn = attention(vllm_config, f"{prefix}.self_attn")
        self.post_attention_layernorm = GemmaRMSNorm(config.hidden_size, config.rms_norm_eps)
        self._has_experts = has_experts(config, number)
        if self._has_experts:
            self.block_sparse_moe = Experts(vllm_config, f"{prefix}.block_sparse_moe")
        else:
            self.mlp = MLP(vllm_config, config.dense_intermediate_size, f"{prefix}.mlp")

    def forward(self, positions: torch.Tensor, hidden: torch.Tensor) -> torch.Tensor:
        hidden = hidden + self.self_attn(positions, self.input_layernorm(hidden))
        mix = self.block_sparse_moe if self._has_experts else self.mlp
        return hidden + mix(self.post_attention_layernorm(hidden))


class Decoder(nn.Module):
    def __init__(self, vllm_config: VllmConfig, prefix: str) -> None:
        super().__init__()
        config, stage = vllm_config.model_config.hf_text_config, get_pp_group()
        self.embed_tokens = self.norm = utils.PPMissingLayer()
        if stage.is_first_rank or (stage.is_last_rank and config.tie_word_embeddings):
            self.embed_tokens = VocabParallelEmbedding(config.vocab_size, config.hidden_size)
        self.start_layer, self.end_layer, self.layers = utils.make_layers(
            config.num_hidden_layers, lambda prefix: Layer(vllm_config, prefix), f"{prefix}.layers"
        )
        if stage.is_last_rank:
            self.norm = GemmaRMSNorm(config.hidden_size, config.rms_norm_eps)


class MiniMaxM3ForCausalLM(nn.Module, SupportsPP):
    packed_modules_mapping: ClassVar[dict[str, list[str]]] = checkpoint.FUSED

    def __init__(self, *, vllm_config: VllmConfig, prefix: str = "") -> None:
        super().__init__()
        self.config = config = vllm_config.model_config.hf_text_config
        require_known(config)
        self.model = Decoder(vllm_config, utils.maybe_prefix(prefix, "model"))
        self.lm_head = utils.PPMissingLayer()
        if get_pp_group().is_last_rank:
            self.lm_head = ParallelLMHead(
                config.vocab_size,
                config.hidden_size,
                quant_config=vllm_config.quant_config,
                prefix=utils.maybe_prefix(prefix, "lm_head"),
            )
            if config.tie_word_embeddings:
                self.lm_head = self.lm_head.tie_weights(self.model.embed_tokens)
        self.logits_processor = LogitsProcessor(config.vocab_size)
        self.make_empty_intermediate_tensors = utils.make_empty_intermediate_tensors_factory(
            ["hidden_states"], config.hidden_size
        )

    def embed_input_ids(self, input_ids: torch.Tensor) -> torch.Tensor:
        return self.model.embed_tokens(input_ids)

    def forward(
        self,
        input_ids: torch.Tensor,
        positions: torch.Tensor,
        intermediate_tensors: IntermediateTensors | None = None,
        inputs_embeds: torch.Tensor | None = None,
    ) -> torch.Tensor | IntermediateTensors:
        model = self.model
        if intermediate_tensors is not None:
            hidden = intermediate_tensors["hidden_states"]
        else:
            hidden = self.embed_input_ids(input_ids) if inputs_embeds is None else inputs_embeds
        for layer in islice(model.layers, model.start_layer, model.end_layer):
            hidden = layer(positions, hidden)
        if not get_pp_group().is_last_rank:
            return IntermediateTensors({"hidden_states": hidden})
        return model.norm(hidden)

    def compute_logits(self, hidden_states: torch.Tensor) -> torch.Tensor:
        return self.logits_processor(self.lm_head, hidden_states)

    def load_weights(self, weights: Iterable[tuple[str, torch.Tensor]]) -> set[str]:
        return checkpoint.load(self, weights)
