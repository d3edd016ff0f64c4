"""Gives a configuration the keys that vLLM's code reads, from those that transformers' code reads.

The first checkpoint of a model has both kinds. One that transformers has built has only its own,
and vLLM then fails, or silently takes a default that the model was not trained with.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

Keys = dict[str, Any]

# transformers spells these otherwise than vLLM's registry does.
RESPELLED = {
    "MiniMaxM3VLForCausalLM": "MiniMaxM3SparseForCausalLM",
    "PhimoeForCausalLM": "PhiMoEForCausalLM",
}
# transformers always interleaves their positions' axes, and vLLM only if a key says so.
_INTERLEAVED = ("cohere_compass", "qwen3_5", "qwen3_omni_moe", "qwen3_vl")


def completed(original: Callable[..., Any], *args: object, **kwargs: object) -> Any:
    """Wraps `get_config`. A key that the checkpoint has stays as it is."""
    config = original(*args, **kwargs)
    if config.architectures:
        config.architectures = [RESPELLED.get(name, name) for name in config.architectures]
    if config.model_type == "minicpmv4_7" and not hasattr(config, "mrope_mode"):
        config.mrope_mode = "canvas"
    text = config.get_text_config()
    # Older releases give every layer the window, unless the layers are of several kinds.
    if hasattr(text, "max_window_layers") and set(vars(text).get("layer_types") or ()) == {
        "full_attention"
    }:
        text.sliding_window = None
    if text.model_type.startswith(_INTERLEAVED):
        _interleave_axes(getattr(text, "rope_parameters", None) or {})
    # vLLM's own classes, and a checkpoint's, lack the keys from which the others follow.
    if type(text).__module__.startswith("transformers.") and text.model_type in _IMPLIED:
        for key, value in _IMPLIED[text.model_type](text).items():
            if getattr(text, key, None) is None:
                setattr(text, key, value)
    return config


def _interleave_axes(parameters: Keys) -> None:
    """There may be a set of rotary parameters for each kind of layer."""
    for rope in (parameters, *parameters.values()):
        if isinstance(rope, dict) and "mrope_section" in rope:
            rope.setdefault("mrope_interleaved", True)


def _biased_routing(config: Any) -> Keys:
    if getattr(config, "scoring_func", None) == "softmax":
        return {}  # Mistral Large 3, which vLLM gives this type, has no bias.
    return {"topk_method": "noaux_tc", "scoring_func": "sigmoid"}


def _dense_layers(config: Any) -> Keys:
    return {"first_k_dense_replace": config.mlp_layer_types.count("dense")}


def _scaled_queries(config: Any) -> Keys:
    rope = config.rope_parameters
    if not rope.get("llama_4_scaling_beta"):
        return {}
    length = "original_max_position_embeddings"
    return {"llama_4_scaling": {"beta": rope["llama_4_scaling_beta"], length: rope[length]}}


def _hunyuan_experts(config: Any) -> Keys:
    shared = {"use_mixed_mlp_moe": True, "num_shared_expert": 1}
    return {**shared, "moe_intermediate_size": config.intermediate_size, "use_qk_norm": True}


def _hunyuan_3(config: Any) -> Keys:
    width = config.moe_intermediate_size
    return {
        **_dense_layers(config),
        "expert_hidden_dim": width,
        "route_norm": True,
        "qk_norm": True,
    }


def _mimo(config: Any) -> Keys:
    full, sliding = (config.rope_parameters[f"{kind}_attention"] for kind in ("full", "sliding"))
    return {
        "hybrid_layer_pattern": [int(kind == "sliding_attention") for kind in config.layer_types],
        "moe_layer_freq": [int(kind == "sparse") for kind in config.mlp_layer_types],
        "layernorm_epsilon": config.rms_norm_eps,
        "add_swa_attention_sink_bias": True,
        "swa_num_attention_heads": config.num_attention_heads,
        "swa_num_key_value_heads": 2 * config.num_key_value_heads,
        "swa_head_dim": config.head_dim,
        "swa_v_head_dim": config.v_head_dim,
        "rope_theta": full["rope_theta"],
        "swa_rope_theta": sliding["rope_theta"],
        "partial_rotary_factor": full.get("partial_rotary_factor", 1.0),
    }


def _glm_with_images(config: Any, **keys: Any) -> Keys:
    config.rope_parameters.setdefault("partial_rotary_factor", 1.0)
    return {"head_dim": config.hidden_size // config.num_attention_heads, **keys}


def _minimax_m2(config: Any) -> Keys:
    rotated = int(config.head_dim * config.rope_parameters.get("partial_rotary_factor", 1.0))
    return {"rotary_dim": rotated, "scoring_func": "sigmoid", "use_routing_bias": True}


_IMPLIED: dict[str, Callable[[Any], Keys]] = {
    "afmoe": lambda _: {"score_func": "sigmoid", "route_norm": True, "n_group": 1, "topk_group": 1},
    "deepseek_v3": _biased_routing,
    "deepseek_v32": _biased_routing,
    "exaone_moe": lambda config: {
        "is_moe_layer": [kind == "sparse" for kind in config.mlp_layer_types]
    },
    "gemma2": lambda config: {"hidden_act": config.hidden_activation},
    "glm4_moe": lambda config: {"head_dim": config.hidden_size // config.num_attention_heads},
    "glm4_moe_lite": _dense_layers,
    "glm4v_moe_text": partial(_glm_with_images, use_qk_norm=False),
    "glm4v_text": partial(_glm_with_images, attention_bias=True),
    "glm_moe_dsa": lambda config: {**_biased_routing(config), "indexer_rope_interleave": True},
    "glm_ocr_text": _glm_with_images,
    "hunyuan_v1_dense": lambda _: {"use_qk_norm": True},
    "hunyuan_v1_moe": _hunyuan_experts,
    "hy_v3": _hunyuan_3,
    "lfm2": lambda config: {"block_dim": config.hidden_size, "conv_dim": config.hidden_size},
    "mimo_v2_flash": _mimo,
    "minimax_m2": _minimax_m2,
    "ministral3": _scaled_queries,
    "phi": lambda config: {"n_inner": config.intermediate_size},
    "qwen3_vl_moe_text": lambda _: {"norm_topk_prob": True},
    "xlm-roberta": lambda _: {"position_embedding_type": "absolute"},
}
