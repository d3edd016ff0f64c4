"""Reads either form of the configuration: the maker's, or the one that transformers makes of it."""

from typing import Any

from hpu_runtime.attention.sparse_runs import Runs

# The maker's `sparse_attention_config` has these, under transformers' names.
_INDEX_KEYS = {
    "index_n_heads": "sparse_num_index_heads",
    "index_head_dim": "sparse_index_dim",
    "index_block_size": "sparse_block_size",
    "index_topk_blocks": "sparse_topk_blocks",
    "index_local_blocks": "sparse_local_block",
}
# Keys of the maker's that transformers' code disregards, with the one value that both compute.
_FIXED = {
    "attention_output_gate": False,
    "n_shared_experts": 1,
    "qk_norm_type": "per_head",
    "scoring_func": "sigmoid",
    "swiglu_beta": 1.0,
    "use_gemma_norm": True,
    "use_qk_norm": True,
    "use_routing_bias": True,
}


def require_known(config: Any) -> None:
    stated = {key: getattr(config, key, value) for key, value in _FIXED.items()}
    others = [f"{key}={value}" for key, value in stated.items() if value != _FIXED[key]]
    if (score := _sparse(config).get("sparse_score_type", "max")) != "max":
        others.append(f"sparse_score_type={score}")
    if others:
        raise ValueError(f"hpu-patches does not support MiniMax-M3 with {', '.join(others)}.")


def has_experts(config: Any, layer: int) -> bool:
    if kinds := getattr(config, "mlp_layer_types", None):
        return kinds[layer] == "sparse"
    return bool(config.moe_layer_freq[layer])


def is_sparse(config: Any, layer: int) -> bool:
    if kinds := getattr(config, "layer_types", None):
        return kinds[layer] == "minimax_m3_sparse"
    return bool(_sparse(config)["sparse_attention_freq"][layer])


def index_size(config: Any, key: str) -> int:
    return getattr(config, key) if hasattr(config, key) else _sparse(config)[_INDEX_KEYS[key]]


def runs(config: Any, longest_context: int) -> Runs:
    return Runs(
        length=index_size(config, "index_block_size"),
        seen=index_size(config, "index_topk_blocks"),
        first=_sparse(config).get("sparse_init_block", 0),
        latest=index_size(config, "index_local_blocks"),
        longest_context=longest_context,
    )


def _sparse(config: Any) -> dict[str, Any]:
    return getattr(config, "sparse_attention_config", None) or {}
