# By `model_type`, the settings that transformers follows and vLLM's own code disregards, each with
# the value that vLLM computes. Any other value is refused. `make sweep ARGS=--settings` finds them.

lfm2: {tie_word_embeddings: true}
lfm2_moe: {tie_word_embeddings: true}
mimo_v2_flash: {routed_scaling_factor: 1.0, tie_word_embeddings: false}
nemotron_h: {mlp_bias: false, mlp_hidden_act: relu2}
phimoe: {hidden_act: silu, tie_word_embeddings: false}
