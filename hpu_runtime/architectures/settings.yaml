# By `model_type`, the settings that transformers follows and vLLM's own code disregards, each with
# the value that vLLM computes. Any other value is refused. `make sweep ARGS=--settings` finds them.

afmoe: {attention_bias: false}
cohere: &cohere {attention_bias: false, hidden_act: silu, tie_word_embeddings: true}
cohere2: *cohere
cohere2_moe: {<<: *cohere, norm_topk_prob: true}
deepseek_v2: {attention_bias: false, mlp_bias: false}
deepseek_v3: {attention_bias: false, rope_interleave: true}
deepseek_v32: {attention_bias: false}
ernie4_5_moe: {use_bias: false}
falcon: {activation: gelu}
falcon_h1:
  attention_bias: false
  mamba_norm_before_gate: false
  mamba_proj_bias: false
  mlp_bias: false
  projectors_bias: false
gemma2: &gemma {hidden_activation: gelu_pytorch_tanh}
gemma3n_text: {<<: *gemma, altup_correct_scale: true}
gemma4_text: *gemma
glm4_moe_lite: {attention_bias: false, rope_interleave: true}
glm_moe_dsa: {attention_bias: false}
gpt2: {reorder_and_upcast_attn: false, scale_attn_by_inverse_layer_idx: false, scale_attn_weights: true}
gpt_oss: {attention_bias: true}
granitemoe: {attention_bias: false, hidden_act: silu}
granitemoe_swa: {attention_bias: false}
granitemoeshared: {attention_bias: false}
hy_v3: {attention_bias: false, mlp_bias: false}
lfm3: {attention_bias: false}
llama4_text: {hidden_act: silu}
mimo_v2_flash: {routed_scaling_factor: 1.0}
minicpm3: {attention_bias: false, mlp_bias: false}
minimax_m2: {hidden_act: silu}
mixtral: {hidden_act: silu}
nemotron_h: {mlp_bias: false, mlp_hidden_act: relu2}
phimoe: {hidden_act: silu}
qwen3: {attention_bias: false}
qwen3_5_moe_text: {attention_bias: false}
qwen3_5_text: {attention_bias: false}
qwen3_moe: {attention_bias: false, hidden_act: silu}
qwen3_next: {attention_bias: false}
zamba2: {hidden_act: gelu, tie_word_embeddings: true, use_conv_bias: true}
