"""The configuration of a tiny model for each family of text models."""

from pathlib import Path
from typing import Any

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

FAMILIES: dict[str, dict[str, Any]] = {
    "llama": {},
    "mistral": WINDOW,
    "qwen2": {},
    "qwen3": {"head_dim": 32},
    "granite": {"attention_multiplier": 0.2},
    "glm4": {"head_dim": 16},
    "hunyuan_v1_dense": {"head_dim": 16, "use_qk_norm": True},
    "gemma2": {**GEMMA, **WINDOW, "attn_logit_softcapping": 2.0},
    "gemma3_text": {**GEMMA, **WINDOW, **ALTERNATING},
    "gemma4_text": GEMMA4,
    "gpt2": {**NO_GQA, "intermediate_size": ...},
    "gpt_bigcode": {**NO_GQA, "intermediate_size": ...},
    "gptj": {**NO_GQA, "rotary_dim": 8},
    "gpt_neox": NO_GQA,
    "opt": {**NO_GQA, "ffn_dim": 128},
    "falcon": NO_GQA,
    "bloom": NO_GQA,
    "mixtral": {"num_local_experts": 4},
    "qwen2_moe": {**QWEN_EXPERTS, **SHARED_EXPERT},
    "qwen3_moe": QWEN_EXPERTS,
    "olmoe": {"num_experts": 4, "num_experts_per_tok": 2, "num_key_value_heads": 4},
    "granitemoe": {"num_local_experts": 4},
    "glm4_moe": {
        "n_routed_experts": 4,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 32,
        "head_dim": 16,
    },
    "minimax_m2": {
        "num_local_experts": 4,
        "num_experts_per_tok": 2,
        "head_dim": 16,
        "rotary_dim": 16,
        "scoring_func": "sigmoid",
        "use_routing_bias": True,
    },
    "gpt_oss": {
        **WINDOW,
        **ALTERNATING,
        "head_dim": 16,
        "intermediate_size": 96,
        "num_local_experts": 4,
        "num_experts_per_tok": 2,
        "max_position_embeddings": 131072,
    },
    "llama4_text": {
        "num_hidden_layers": 4,
        "head_dim": 16,
        "attention_chunk_size": 32,
        "floor_scale": 16,
        "num_local_experts": 4,
        "intermediate_size": 48,
        "intermediate_size_mlp": 128,
        "interleave_moe_layer_step": 2,
    },
    "deepseek_v2": {**DEEPSEEK, "topk_method": "group_limited_greedy", "scoring_func": "softmax"},
    "deepseek_v3": {**DEEPSEEK, "rope_scaling": YARN},
    "deepseek_v32": SPARSE,
    "glm_moe_dsa": {**SPARSE, "indexer_rope_interleave": True},
    "mamba2": {
        **NO_GQA,
        "intermediate_size": ...,
        "num_attention_heads": ...,
        "num_heads": 8,
        "head_dim": 16,
        "state_size": 12,
        "n_groups": 1,
        "chunk_size": 16,
    },
    "granitemoehybrid": {
        **MAMBA,
        "num_hidden_layers": 3,
        "layer_types": ["mamba", "attention", "mamba"],
        "num_local_experts": 4,
        "intermediate_size": 32,
        "shared_intermediate_size": 64,
        "position_embedding_type": "nope",
        "attention_multiplier": 0.25,
    },
    "falcon_h1": {
        **MAMBA,
        "mamba_d_ssm": 128,
        "mamba_n_groups": 2,
        "mamba_rms_norm": True,
        "mamba_norm_before_gate": False,
    },
    "qwen3_next": {**DELTA, **QWEN_EXPERTS, **SHARED_EXPERT},
    "qwen3_5_text": DELTA,
    "nemotron_h": {
        "num_hidden_layers": ...,
        "layers_block_type": ["mamba", "moe", "attention", "moe"],
        "head_dim": 16,
        "ssm_state_size": 12,
        "mamba_num_heads": 8,
        "mamba_head_dim": 16,
        "n_groups": 2,
        "chunk_size": 256,  # Older releases of transformers are wrong from the second chunk on.
        "time_step_min": 1e-9,  # transformers' plain code clamps the step, and no kernel does.
        "n_routed_experts": 8,
        "num_experts_per_tok": 3,
        "routed_scaling_factor": 2.5,
        "moe_intermediate_size": 32,
        "moe_shared_expert_intermediate_size": 64,
    },
    "lfm2": {
        "num_hidden_layers": 3,
        "layer_types": ["conv", "full_attention", "conv"],
        "block_auto_adjust_ff_dim": False,
        "block_dim": 64,
        "conv_dim": 64,
    },
    "mimo_v2_flash": {
        "num_hidden_layers": 3,
        "num_key_value_heads": 1,
        "head_dim": 24,
        "v_head_dim": 16,
        "sliding_window_size": 19,
        "sliding_window": 20,
        "n_routed_experts": 4,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 32,
    },
    "minimax_m3_vl_text": {
        "num_hidden_layers": 3,
        "layer_types": ["full_attention", "minimax_m3_sparse", "minimax_m3_sparse"],
        "mlp_layer_types": ["dense", "sparse", "sparse"],
        "head_dim": 16,
        "rope_parameters": {
            "rope_type": "default",
            "rope_theta": 5e6,
            "partial_rotary_factor": 0.5,
        },
        "intermediate_size": 32,
        "dense_intermediate_size": 96,
        "shared_intermediate_size": 64,
        "num_local_experts": 8,
        "num_experts_per_tok": 2,
        "swiglu_limit": 2.0,
        "index_n_heads": 2,
        "index_head_dim": 24,
        "index_block_size": 12,
        "index_topk_blocks": 3,
    },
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
    settings = {**FAMILIES[model_type], **config}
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
