"""What shrinking cannot know of a text architecture, by its `model_type`."""

from hpu_selftest.models.families import YARN

_HEAD = {"head_dim": 16}
_CONVOLUTION = {"layer_types": ["conv", "full_attention", "conv", "conv"]}

#: Sizes that depend on each other, and options that the published checkpoints switch on.
SETTINGS = {
    "cohere_compass_text": {
        "rope_parameters": {
            "full_attention": {
                "rope_type": "default",
                "rope_theta": 1e4,
                "mrope_section": [2, 3, 3],
            }
        }
    },
    "dbrx": {
        "attn_config": {"kv_n_heads": 2, "rope_theta": 1e4, "clip_qkv": 8},
        "ffn_config": {"hidden_size": 64, "ffn_hidden_size": 32, "moe_top_k": 2},
    },
    "dory": {  # It counts attention and the MLP as layers of their own.
        "num_hidden_layers": 6,
        "layer_types": [
            "sliding_attention",
            "mlp",
            "full_attention",
            "mlp",
            "full_attention",
            "mlp",
        ],
        **dict.fromkeys(["n_input_layers", "n_recurrent_layers", "n_output_layers"], 2),
    },
    "dots1": {"n_routed_experts": 8, "n_shared_experts": 1, "num_experts_per_tok": 3},
    "gemma3n_text": {
        "num_kv_shared_layers": 2,
        "laurel_rank": 8,
        "intermediate_size": [96] * 4,
        "activation_sparsity_pattern": [0.95, 0.95, 0.0, 0.0],
    },
    "hunyuan_v1_moe": {**_HEAD, "num_experts": 8, "moe_topk": 3},
    "laguna": {"num_attention_heads_per_layer": [4] * 4},
    "lfm2_moe": {**_CONVOLUTION, "num_dense_layers": 1},
    "ministral": _HEAD,
    "ministral3": {
        "rope_parameters": {
            **YARN,
            "rope_type": "yarn",
            "rope_theta": 1e3,
            "factor": 16.0,
            "original_max_position_embeddings": 32,
            "llama_4_scaling_beta": 0.1,
        }
    },
    "nemotron": {"num_key_value_heads": 2},
    "phimoe": {"num_experts_per_tok": 2, "attention_bias": True, "lm_head_bias": True},
    "zaya": {"num_experts_per_tok": 1},
    "zamba2": {
        "head_dim": ...,
        "num_key_value_heads": 4,
        "mamba_d_state": 16,
        "chunk_size": 128,  # Older releases of transformers are wrong from the second chunk on.
        "time_step_min": 1e-9,
    },
}


def _longer_window(config):
    return {"sliding_window": config.sliding_window + 1}


#: Where vLLM differs on purpose: the releases, and what makes transformers compute the same.
DELIBERATE = dict.fromkeys(["cohere2", "cohere2_moe"], (">=0.29", _longer_window))
#: For the classes whose default configuration is not valid.
NO_DEFAULT = {
    "gemma4_assistant": {
        "text_config": {"hidden_size_per_layer_input": 0, "vocab_size_per_layer_input": 0}
    }
}
