"""The configuration of a tiny model for each family of text models."""

from pathlib import Path
from typing import Any, NamedTuple

import torch

from hpu_selftest.models.text import (
    VOCAB,
    byte_tokenizer,
    exact_in_bfloat16,
    random_model,
    save_model,
    subject_of,
)
from hpu_selftest.subjects import Subject


class Family(NamedTuple):
    title: str
    trait: str
    config: dict[str, Any] = {}  # noqa: RUF012


NO_GQA = {"num_key_value_heads": ...}
WINDOW = {"sliding_window": 20}
# Published checkpoints name their activation twice, the second time for vLLM alone.
GEMMA = {"head_dim": 16, "hidden_act": "gelu_pytorch_tanh"}
ALTERNATING = {"num_hidden_layers": 4, "layer_types": ["sliding_attention", "full_attention"] * 2}
QWEN_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
SHARED_EXPERT = {"shared_expert_intermediate_size": 32}
DELTA = {
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", "linear_attention", "full_attention"],
    "head_dim": 32,
    "linear_key_head_dim": 12,
    "linear_value_head_dim": 16,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
MAMBA = {"mamba_n_heads": 8, "mamba_d_head": 16, "mamba_d_state": 12, "mamba_chunk_size": 16}
DEEPSEEK = {
    "num_hidden_layers": 3,
    "first_k_dense_replace": 1,
    "num_key_value_heads": 4,
    "q_lora_rank": 48,
    "kv_lora_rank": 32,
    "qk_nope_head_dim": 16,
    "qk_rope_head_dim": 8,
    "v_head_dim": 12,
    "moe_intermediate_size": 32,
    "n_routed_experts": 16,
    "n_shared_experts": 1,
    "num_experts_per_tok": 3,
    "n_group": 4,
    "topk_group": 2,
    "routed_scaling_factor": 2.5,
    # Published checkpoints have these two. vLLM reads them, and transformers assumes them.
    "topk_method": "noaux_tc",
    "scoring_func": "sigmoid",
}
YARN = {
    "type": "yarn",
    "factor": 4.0,
    "original_max_position_embeddings": 128,
    "beta_fast": 32.0,
    "beta_slow": 1.0,
    "mscale": 1.0,
    "mscale_all_dim": 1.0,
}
SPARSE = {**DEEPSEEK, "index_topk": 8, "index_head_dim": 16, "index_n_heads": 16}
GEMMA4 = {
    **WINDOW,
    "num_hidden_layers": 6,
    "layer_types": ["sliding_attention", "sliding_attention", "full_attention"] * 2,
    "head_dim": 16,
    "global_head_dim": 32,
    "vocab_size_per_layer_input": VOCAB,
    "hidden_size_per_layer_input": 8,
    "num_kv_shared_layers": 2,
    "final_logit_softcapping": 30.0,
}

FAMILIES = {
    "llama": Family("Llama", "Grouped queries"),
    "mistral": Family("Mistral", "A sliding window", WINDOW),
    "qwen2": Family("Qwen2, Qwen2.5", "Biases"),
    "qwen3": Family("Qwen3", "Normalized heads", {"head_dim": 32}),
    "granite": Family("Granite 3", "Multipliers", {"attention_multiplier": 0.2}),
    "glm4": Family("GLM-4", "Partial, pairwise rotation", {"head_dim": 16}),
    "hunyuan_v1_dense": Family(
        "Hunyuan", "Normalized heads", {"head_dim": 16, "use_qk_norm": True}
    ),
    "gemma2": Family(
        "Gemma 2", "Capped scores", {**GEMMA, **WINDOW, "attn_logit_softcapping": 2.0}
    ),
    "gemma3_text": Family("Gemma 3", "Mixed windows", {**GEMMA, **WINDOW, **ALTERNATING}),
    "gemma4_text": Family("Gemma 4", "Caches shared between layers", GEMMA4),
    "gpt2": Family("GPT-2", "Learned positions", {**NO_GQA, "intermediate_size": ...}),
    "gpt_bigcode": Family(
        "StarCoder, Granite Code", "One key head", {**NO_GQA, "intermediate_size": ...}
    ),
    "gptj": Family("GPT-J", "Pairwise rotation", {**NO_GQA, "rotary_dim": 8}),
    "gpt_neox": Family("GPT-NeoX", "Partial rotation", NO_GQA),
    "opt": Family("OPT", "Learned positions", {**NO_GQA, "ffn_dim": 128}),
    "falcon": Family("Falcon", "One key head", NO_GQA),
    "bloom": Family("BLOOM", "ALiBi", NO_GQA),
    "mixtral": Family("Mixtral", "Experts", {"num_local_experts": 4}),
    "qwen2_moe": Family("Qwen2-MoE", "A shared expert", {**QWEN_EXPERTS, **SHARED_EXPERT}),
    "qwen3_moe": Family("Qwen3-MoE", "Experts", QWEN_EXPERTS),
    "olmoe": Family(
        "OLMoE", "Experts", {"num_experts": 4, "num_experts_per_tok": 2, "num_key_value_heads": 4}
    ),
    "granitemoe": Family("Granite MoE", "Experts", {"num_local_experts": 4}),
    "glm4_moe": Family(
        "GLM-4.5",
        "Biased routing",
        {
            "n_routed_experts": 4,
            "num_experts_per_tok": 2,
            "moe_intermediate_size": 32,
            "head_dim": 16,
        },
    ),
    "minimax_m2": Family(
        "MiniMax-M2",
        "Biased routing",
        {
            "num_local_experts": 4,
            "num_experts_per_tok": 2,
            "head_dim": 16,
            "rotary_dim": 16,
            "scoring_func": "sigmoid",
            "use_routing_bias": True,
        },
    ),
    "gpt_oss": Family(
        "gpt-oss",
        "Sinks, biased experts",
        {
            **WINDOW,
            **ALTERNATING,
            "head_dim": 16,
            "intermediate_size": 96,
            "num_local_experts": 4,
            "num_experts_per_tok": 2,
            "max_position_embeddings": 131072,
        },
    ),
    "llama4_text": Family(
        "Llama 4",
        "Chunked local attention",
        {
            "num_hidden_layers": 4,
            "head_dim": 16,
            "attention_chunk_size": 32,
            "floor_scale": 16,
            "num_local_experts": 4,
            "intermediate_size": 48,
            "intermediate_size_mlp": 128,
            "interleave_moe_layer_step": 2,
        },
    ),
    "deepseek_v2": Family(
        "DeepSeek-V2",
        "MLA",
        {**DEEPSEEK, "topk_method": "group_limited_greedy", "scoring_func": "softmax"},
    ),
    "deepseek_v3": Family("DeepSeek-V3, Kimi K2", "MLA", {**DEEPSEEK, "rope_scaling": YARN}),
    "deepseek_v32": Family("DeepSeek-V3.2", "Sparse MLA", SPARSE),
    "glm_moe_dsa": Family("GLM-5", "Sparse MLA", {**SPARSE, "indexer_rope_interleave": True}),
    "mamba2": Family(
        "Mamba 2",
        "No attention",
        {
            **NO_GQA,
            "intermediate_size": ...,
            "num_attention_heads": ...,
            "num_heads": 8,
            "head_dim": 16,
            "state_size": 12,
            "n_groups": 1,
            "chunk_size": 16,
        },
    ),
    "granitemoehybrid": Family(
        "Granite 4",
        "Mamba 2 and attention",
        {
            **MAMBA,
            "num_hidden_layers": 3,
            "layer_types": ["mamba", "attention", "mamba"],
            "num_local_experts": 4,
            "intermediate_size": 32,
            "shared_intermediate_size": 64,
            "position_embedding_type": "nope",
            "attention_multiplier": 0.25,
        },
    ),
    "falcon_h1": Family(
        "Falcon-H1",
        "Mamba 2 beside attention",
        {
            **MAMBA,
            "mamba_d_ssm": 128,
            "mamba_n_groups": 2,
            "mamba_rms_norm": True,
            "mamba_norm_before_gate": False,
        },
    ),
    "qwen3_next": Family(
        "Qwen3-Next", "The gated delta rule", {**DELTA, **QWEN_EXPERTS, **SHARED_EXPERT}
    ),
}


@torch.no_grad()
def with_telling_buffers(model: Any) -> Any:
    """Buffers that a checkpoint stores are constant too until they get noise."""
    for name, tensor in model.state_dict().items():
        if name.endswith(("e_score_correction_bias", "expert_bias")):
            tensor.uniform_(0, 0.3)
        elif name.endswith("layer_scalar"):
            tensor.uniform_(0.7, 1.3)
        elif name.endswith("A_log"):  # Slow to forget, so that a lost state shows.
            tensor.uniform_(-4, 0)
    return model


def random_family(model_type: str, **config: Any) -> Any:
    settings = {**FAMILIES[model_type].config, **config}
    model = with_telling_buffers(random_model(model_type, **settings))
    if model_type == "llama4_text":  # Otherwise vLLM tunes only for a context beyond 32,768 tokens.
        model.generation_config.attn_temperature_tuning = True
        model.generation_config._from_model_config = False
    return model


def decoder(model_type: str, folder: Path, **config: Any) -> Subject:
    """A tiny model of a family, and a second one of the same shape to reload."""

    def saved(name: str, seed: int, **fields: Any) -> Subject:
        model = exact_in_bfloat16(random_family(model_type, seed=seed, **config))
        path = save_model(model, folder / name)
        if model_type == "gpt_oss":  # Its reasoning parser looks for this token.
            byte_tokenizer("<|end|>").save_pretrained(path)
        return subject_of(model, path, **fields)

    return saved("model", seed=0, successor=saved("successor", seed=1))
