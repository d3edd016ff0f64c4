"""Makes the default configuration of any architecture tiny, and keeps what is peculiar to it."""

from copy import deepcopy
from itertools import cycle, islice

from hpu_selftest.models.text import EOS, VOCAB

LAYERS = 4
# Unequal wherever they may be, so that a size in the wrong place shows.
_SIZES = {
    VOCAB: "vocab_size vocab_size_per_layer_input",
    EOS: "bos_token_id eos_token_id pad_token_id cls_token_id sep_token_id",
    LAYERS: "num_hidden_layers n_layer n_layers",
    512: "max_position_embeddings n_positions n_ctx max_seq_len model_max_length",
    96: "intermediate_size ffn_dim ffn_hidden_size dff intermediate_size_mlp "
    "dense_intermediate_size first_dense_intermediate_size mlp_only_intermediate_size",
    64: "hidden_size n_embd d_model word_embed_proj_dim embedding_size",
    48: "q_lora_rank shared_expert_intermediate_size shared_intermediate_size "
    "moe_shared_expert_intermediate_size",
    32: "moe_intermediate_size expert_ffn_hidden_size kv_lora_rank",
    20: "sliding_window sliding_window_size local_attention attention_window_size",
    16: "head_dim qk_nope_head_dim linear_value_head_dim linear_head_dim index_head_dim "
    "index_n_heads chunk_size mamba_chunk_size mamba_head_dim mamba_d_head",
    12: "linear_key_head_dim mamba_d_state ssm_state_size state_size",
    8: "qk_rope_head_dim index_topk num_experts num_local_experts n_routed_experts "
    "moe_num_experts mamba_num_heads mamba_n_heads hidden_size_per_layer_input",
    3: "num_experts_per_tok moe_k moe_topk",
    2: "linear_num_key_heads num_key_value_heads n_group n_groups",
    1: "topk_group first_k_dense_replace",
}
_TINY = {name: size for size, names in _SIZES.items() for name in names.split()}
_TINY |= dict.fromkeys(
    ["num_attention_heads", "n_head", "n_heads", "linear_num_value_heads", "linear_num_heads"], 4
)
_PER_LAYER = ("layer_types", "layers_block_type")


def tiny_settings(config_class):
    """The arguments of a tiny configuration. It has each kind of layer that the default has."""
    default = config_class().to_dict()
    settings = {name: _TINY[name] for name in _TINY if isinstance(default.get(name), int)}
    settings |= {name: EOS for name in _SIZES[EOS].split() if default.get(name) is not None}
    if default.get("kv_lora_rank"):  # MLA, whose other sizes follow from these.
        settings.pop("head_dim", None)
        settings |= {"num_key_value_heads": 4, "v_head_dim": 12}
    for name in _PER_LAYER:
        if isinstance(default.get(name), list):
            settings[name] = list(islice(cycle(dict.fromkeys(default[name])), LAYERS))
    if kinds := default.get("mlp_layer_types"):  # Dense layers come first.
        settings["mlp_layer_types"] = [kinds[0], *[kinds[-1]] * (LAYERS - 1)]
    return settings


def tiny_config(config_class, **changes):
    """A value of `...` leaves a setting to its default."""
    settings = {**tiny_settings(config_class), **changes}
    return config_class(**deepcopy({k: v for k, v in settings.items() if v is not ...}))
