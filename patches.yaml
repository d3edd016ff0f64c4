# yaml-language-server: $schema=schema/manifest.schema.json
#
# Everything that hpu-patches changes in vLLM and torch. docs/manifest.md describes the format.
version: 1

plugin:
  platform: hpu_runtime.platform:HPUPlatform
  activate: hpu_runtime.startup:activate

patches:
  # ---- torch.accelerator calls that fail on HPU ----

  - id: accelerator-empty-cache
    target: torch.accelerator:empty_cache
    action: noop
    vllm: ">=0.18"
    phase: register
    reason: >-
      It raises, since the HPU allocator is not a DeviceAllocator, and there is no cache to empty.
      vLLM calls it at shutdown, and from 0.32 while it loads a model.
    proof: tests/hpu_runtime/platform/test_accelerator.py::test_empty_cache

  - id: accelerator-empty-host-cache
    target: torch.accelerator:empty_host_cache
    action: noop
    vllm: ">=0.28"
    phase: register
    optional: true
    reason: >-
      It segfaults, since HPU has no host allocator. vLLM calls it at shutdown. The torch of a Gaudi
      image may be too old to have it.
    proof: tests/hpu_runtime/platform/test_accelerator.py::test_empty_host_cache

  - id: clean-up-on-older-torch
    target: vllm.distributed.parallel_state:cleanup_dist_env_and_memory
    action: wrap
    impl: hpu_runtime.platform.device:without_host_cache
    vllm: ">=0.28"
    phase: load_general_plugins
    reason: It calls torch.accelerator.empty_host_cache, which torch 2.11, that of a card, lacks.
    proof: tests/hpu_runtime/platform/test_accelerator.py::test_torch_without_a_host_cache

  - id: accelerator-synchronize
    target: torch.accelerator:synchronize
    action: replace
    impl: hpu_runtime.platform.device:synchronize
    vllm: ">=0.29"
    phase: register
    reason: >-
      The HPU device guard cannot synchronize a whole device, and torch.hpu can. vLLM does so when
      it pauses the engine.
    proof: tests/hpu_runtime/worker/test_calls.py::test_pausing_waits_for_the_device

  - id: accelerator-memory-info
    target: torch.accelerator:get_memory_info
    action: replace
    impl: hpu_runtime.platform.device:get_memory_info
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: >-
      The HPU allocator is no DeviceAllocator. Gemma 4's encoder sizes its batches by the free
      memory.
    proof: tests/hpu_runtime/inputs/test_images.py::test_other_models[gemma4]

  # ---- What a card gets wrong ----

  - id: dtype-auto-bfloat16
    target: vllm.config.model:_resolve_auto_dtype
    action: wrap
    impl: hpu_runtime.platform.config:prefer_bfloat16
    vllm: "*"
    phase: load_general_plugins
    reason: >-
      It keeps a checkpoint's float16, and prefers that for pooling models. Several of a card's
      kernels lack float16.
    proof: tests/hpu_runtime/platform/test_config.py::test_auto_is_bfloat16

  - id: rotary-table-on-host
    target: vllm.model_executor.layers.rotary_embedding.base:RotaryEmbeddingBase.__init__
    action: wrap
    impl: hpu_runtime.ops.angles:build_on_host
    vllm: ">=0.14"
    phase: load_general_plugins
    reason: It fills its table on the card, whose sine and cosine fail above about 150,000 radians.
    proof: tests/hpu_runtime/ops/test_rotary.py::test_distant_positions[default]

  - id: longrope-table-on-host
    target: vllm.model_executor.layers.rotary_embedding.phi3_long_rope_scaled_rope:Phi3LongRoPEScaledRotaryEmbedding.__init__
    action: wrap
    impl: hpu_runtime.ops.angles:build_on_host
    vllm: ">=0.14"
    phase: load_general_plugins
    reason: It fills its table on the card too, and has no base class in common with the others.
    proof: tests/hpu_runtime/ops/test_rotary.py::test_distant_positions[longrope]

  # ---- What operators see ----

  - id: own-variables-known
    target: vllm.envs:environment_variables
    action: extend
    impl: hpu_runtime.settings:VARIABLES
    vllm: ">=0.17"
    phase: load_general_plugins
    reason: >-
      vLLM calls each VLLM_ variable that it does not list unknown, and stops for one under
      --fail-on-environ-validation.
    proof: tests/hpu_runtime/platform/test_config.py::test_our_variables_are_known

  - id: metrics-send
    target: vllm.v1.core.sched.scheduler:Scheduler.update_from_output
    action: wrap
    impl: hpu_runtime.platform.metrics:send
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: A worker has no way of its own to add to the statistics that reach the front end.
    proof: tests/hpu_runtime/runner/test_monitor.py::test_metrics_count_padding_and_buckets

  - id: metrics-register
    target: vllm.v1.metrics.loggers:StatLoggerManager.__init__
    action: wrap
    impl: hpu_runtime.platform.metrics:register
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: >-
      A plugin's logger is made before vLLM's own, which unregisters its metrics. Only the server
      loads such plugins.
    proof: tests/hpu_runtime/runner/test_monitor.py::test_metrics_count_padding_and_buckets

  - id: metrics-receive
    target: vllm.v1.metrics.loggers:StatLoggerManager.record
    action: wrap
    impl: hpu_runtime.platform.metrics:receive
    vllm: ">=0.26"
    phase: load_general_plugins
    requires: [metrics-register]
    reason: Takes the card's figures out of the statistics, before vLLM's loggers read them.
    proof: tests/hpu_runtime/runner/test_monitor.py::test_metrics_count_padding_and_buckets

  # ---- vLLM's use of torch.compile ----

  - id: logprobs-rank-uncompiled
    target: vllm.v1.sample.ops.logprobs:batched_count_greater_than
    action: uncompile
    vllm: "<0.34"
    phase: load_general_plugins
    reason: >-
      It is compiled over sizes that are marked unbacked, which fails on a card with "Cannot convert
      symbols to int". Our worker has a sampler of its own: this serves code that uses vLLM's
      sampler.
    proof: tests/hpu_runtime/mends/test_upstream_sampler.py::test_ranks

  - id: logprobs-gather-traceable
    target: vllm.v1.sample.sampler:Sampler.gather_logprobs
    action: wrap
    impl: hpu_runtime.mends.upstream_sampler:gather_logprobs
    vllm: ">=0.20,<0.34"
    phase: load_general_plugins
    reason: >-
      It calls mark_unbacked, which Dynamo forbids inside a compiled region. Our worker has a
      sampler of its own: this serves code that compiles vLLM's sampler.
    proof: tests/hpu_runtime/mends/test_upstream_sampler.py::test_ranks_when_compiled

  - id: embedding-mask-uncompiled
    target: vllm.model_executor.layers.vocab_parallel_embedding:get_masked_input_and_mask
    action: uncompile
    vllm: "*"
    phase: load_general_plugins
    reason: >-
      It is compiled with symbolic shapes, which would make a recipe for each length outside
      warm-up's control, and which a card may refuse. Tensor parallelism calls it.
    proof: tests/hpu_runtime/worker/test_distributed.py::test_tensor_parallel

  - id: attention-shared-graphs
    target: vllm.model_executor.layers.attention.attention:Attention.forward
    action: wrap
    impl: hpu_runtime.attention.layer:forward_without_name
    vllm: ">=0.14"
    phase: load_general_plugins
    reason: >-
      Upstream looks the layer up by its name, so Dynamo would compile each layer separately for
      each bucket.
    proof: tests/hpu_runtime/attention/test_layer.py::test_layers_share_one_graph

  # ---- Multi-head latent attention ----

  - id: mla-forward-impl
    target: vllm.model_executor.layers.attention.mla_attention:MLAAttention.forward_impl
    action: replace
    impl: hpu_runtime.attention.mla_layer:forward_impl
    vllm: ">=0.20"
    phase: load_general_plugins
    reason: >-
      Upstream slices one batch into prefills and decodes by their counts, so its shapes are not
      static.
    proof: tests/hpu_runtime/attention/test_mla.py::test_prefill_then_decode

  - id: mla-shared-graphs
    target: vllm.model_executor.layers.attention.mla_attention:MLAAttention.forward
    action: wrap
    impl: hpu_runtime.attention.mla_layer:forward_without_name
    vllm: ">=0.20"
    phase: load_general_plugins
    reason: >-
      Upstream looks up the slots of a layer by its name, so Dynamo would compile each layer
      separately for each bucket.
    proof: tests/hpu_runtime/attention/test_mla.py::test_layers_share_one_graph

  - id: mla-prefill-backend
    target: vllm.v1.attention.backends.mla.prefill.selector:get_mla_prefill_backend
    action: replace
    impl: hpu_runtime.attention.mla_prefill:get_mla_prefill_backend
    vllm: ">=0.21,<0.32"
    phase: load_general_plugins
    reason: It picks FlashAttention without asking the platform, and building that fails.
    proof: tests/hpu_runtime/attention/test_mla.py::test_prefill_then_decode

  - id: mla-contiguous-weights
    target: vllm.model_executor.layers.attention.mla_attention:MLAAttention.process_weights_after_loading
    action: wrap
    impl: hpu_runtime.attention.mla_layer:store_absorbed_weights
    vllm: ">=0.20"
    phase: load_general_plugins
    reason: It leaves the absorbed weights as strided views, which a card gathers on every call.
    proof: tests/hpu_runtime/attention/test_mla.py::test_absorbed_weights_are_contiguous

  - id: sparse-mla-indexer
    target: vllm.model_executor.models.deepseek_v2:Indexer.forward
    action: replace
    impl: hpu_runtime.attention.sparse:forward
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: Upstream quantizes its queries, and picks the keys, with CUDA kernels.
    proof: tests/hpu_runtime/attention/test_sparse.py::test_selection_is_exact

  - id: sparse-mla-key-format
    target: vllm.model_executor.models.deepseek_v2:Indexer.__init__
    action: wrap
    impl: hpu_runtime.attention.sparse:unquantized_keys
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: The indexer's cache is sized for a CUDA kernel's FP8 keys and scales.
    proof: tests/hpu_runtime/attention/test_sparse.py::test_selection_is_exact

  - id: sparse-mla-key-backend
    target: vllm.model_executor.models.deepseek_v2:DeepseekV32IndexerCache.get_attn_backend
    action: replace
    impl: hpu_runtime.attention.sparse:get_attn_backend
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: It names a CUDA backend without asking the platform, and that would set the block size.
    proof: tests/hpu_runtime/attention/test_sparse.py::test_selection_is_exact

  # ---- Particular models ----

  - id: gemma4-any-backend
    target: vllm.model_executor.models.config:Gemma4Config.verify_and_update_config
    action: noop
    vllm: ">=0.26"
    phase: register
    reason: >-
      It forces Triton's attention because the layers' heads differ in width, which ours allows.
    proof: tests/hpu_runtime/models/test_families.py::test_gemma4_needs_no_backend_flag

  - id: attention-unequal-widths
    target: vllm.model_executor.layers.attention.attention:Attention.__init__
    action: wrap
    impl: hpu_runtime.attention.layer:with_any_widths
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: It does not tell the implementation that values are narrower than keys, as in MiMo.
    proof: tests/hpu_runtime/models/test_families.py::test_mimo

  - id: attention-follows-cache-dtype
    target: vllm.model_executor.layers.attention.attention:Attention.__init__
    action: wrap
    impl: hpu_runtime.attention.layer:with_cache_options
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: >-
      Some models, such as Falcon, do not pass it the cache's options, and it then disregards
      `--kv-cache-dtype`.
    proof: tests/hpu_runtime/quantization/test_fp8_cache.py::test_a_model_that_passes_no_options_on

  - id: mimo-any-backend
    target: vllm.model_executor.models.mimo_v2:MiMoV2Attention.__init__
    action: edit
    edits:
      - old: 'if self.v_head_dim != self.head_dim:'
        new: 'if False:'
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: For values that are narrower than keys, it chooses between two of CUDA's backends.
    proof: tests/hpu_runtime/models/test_families.py::test_mimo

  - id: experts-factory-renamed
    target: vllm.model_executor.layers.fused_moe.layer:FusedMoEFactory
    action: alias
    to: vllm.model_executor.layers.fused_moe.layer:FusedMoE
    vllm: ">=0.26,<0.27"
    phase: load_general_plugins
    reason: The function that builds a layer of experts has another name.
    proof: tests/hpu_runtime/models/test_minimax_m3.py::test_as_transformers_saves_it

  - id: gpu-fusions-absent
    target: sys:modules
    action: extend
    value: {vllm.compilation.passes.fusion.allreduce_rms_fusion: null}
    vllm: ">=0.26,<0.27"
    phase: load_general_plugins
    reason: >-
      MiniMax-M3 imports this module if it can, and here the attempt raises an AttributeError. With
      this entry it raises the ImportError that vLLM expects.
    proof: tests/hpu_runtime/models/test_minimax_m3.py::test_as_its_maker_publishes_it

  # ---- Mixture of experts ----

  - id: moe-traceable
    target: vllm.model_executor.layers.fused_moe.runner.moe_runner:MoERunner._select_forward
    action: replace
    impl: hpu_runtime.ops.moe_runner:select_forward
    vllm: ">=0.20"
    phase: load_general_plugins
    reason: Upstream runs the layer inside an opaque op, which Gaudi's compiler cannot see into.
    proof: tests/hpu_runtime/ops/test_moe.py::test_layers_share_one_graph

  - id: moe-shared-graphs
    target: vllm.model_executor.layers.fused_moe.runner.moe_runner:MoERunner._encode_layer_name
    action: noop
    vllm: ">=0.20"
    phase: load_general_plugins
    reason: >-
      Only the opaque op needs the name, and reading it makes Dynamo compile each layer separately.
      With torch 2.14 it does not, so this can go when a card has that torch.
    proof: tests/hpu_runtime/ops/test_moe.py::test_layers_share_one_graph

  - id: moe-top-k
    target: vllm.model_executor.layers.fused_moe.router.fused_topk_router:FusedTopKRouter._compute_routing
    action: replace
    impl: hpu_runtime.ops.routing:top_k
    vllm: ">=0.20"
    phase: load_general_plugins
    reason: Upstream calls a CUDA kernel.
    proof: tests/hpu_runtime/ops/test_moe.py::test_top_k

  - id: moe-biased-top-k
    target: vllm.model_executor.layers.fused_moe.router.fused_topk_bias_router:FusedTopKBiasRouter._compute_routing
    action: replace
    impl: hpu_runtime.ops.routing:biased_top_k
    vllm: ">=0.20"
    phase: load_general_plugins
    reason: Upstream calls a CUDA kernel.
    proof: tests/hpu_runtime/ops/test_moe.py::test_biased_top_k

  - id: moe-grouped-top-k
    target: vllm.model_executor.layers.fused_moe.router.grouped_topk_router:GroupedTopKRouter._compute_routing
    action: replace
    impl: hpu_runtime.ops.routing:grouped_top_k
    vllm: ">=0.20"
    phase: load_general_plugins
    reason: >-
      Upstream's is compiled with symbolic shapes, which a card may refuse, and calls CUDA kernels
      for groups of one expert.
    proof: tests/hpu_runtime/ops/test_moe.py::test_grouped_top_k

  - id: moe-logits-unrounded
    target: vllm.model_executor.layers.fused_moe.router.gate_linear:GateLinear.set_out_dtype
    action: noop
    vllm: ">=0.20,<0.21"
    phase: load_general_plugins
    reason: DeepSeek's router rounds its logits to bfloat16 for a CUDA kernel, even in fp32.
    proof: tests/hpu_runtime/ops/test_moe_models.py::test_the_cache_is_latent

  - id: moe-without-gate
    target: vllm.model_executor.layers.fused_moe.config:FusedMoEConfig.__post_init__
    action: edit
    edits:
      - old: 'if not self.is_act_and_mul and'
        new: 'if False and'
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: >-
      It refuses experts without a gate, such as Nemotron 3's, on every platform that it does not
      list.
    proof: tests/hpu_runtime/ops/test_moe_models.py::test_experts_without_a_gate

  # ---- FP8 ----

  - id: fp8-activation-dtypes
    target: vllm.model_executor.layers.quantization.fp8:Fp8Config.get_supported_act_dtypes
    action: replace
    impl: hpu_runtime.quantization.fp8_method:get_supported_act_dtypes
    vllm: ">=0.20"
    phase: load_general_plugins
    reason: Habana's FP8 ops take bfloat16 and float32, but not float16. vLLM refuses the rest.
    proof: tests/hpu_runtime/quantization/test_fp8_linear.py::test_float16_is_refused

  - id: fp8-experts
    target: vllm.model_executor.layers.quantization.fp8:Fp8Config.get_quant_method
    action: wrap
    impl: hpu_runtime.quantization.fp8_method:get_quant_method
    vllm: ">=0.20"
    phase: load_general_plugins
    reason: FP8 experts have no registry for platforms, and upstream has no kernel for them on HPU.
    proof: tests/hpu_runtime/quantization/test_fp8_experts.py::test_block_scales

  - id: fp8-fused-scales
    target: vllm.model_executor.layers.quantization.utils.w8a8_utils:requantize_with_max_scale
    action: replace
    impl: hpu_runtime.quantization.fp8:scales_by_channel
    vllm: ">=0.20"
    phase: load_general_plugins
    reason: >-
      Upstream requantizes the parts of a fused layer to one scale, with a CUDA kernel. Gaudi takes
      a scale for each channel, so nothing need be rounded again.
    proof: tests/hpu_runtime/quantization/test_fp8_linear.py::test_parts_of_a_fused_layer_keep_their_scales

  - id: fp8-dequantized-weight
    target: vllm.model_executor.layers.quantization.utils.quant_utils:get_and_maybe_dequant_weights
    action: wrap
    impl: hpu_runtime.quantization.weight:dequantized_weight
    vllm: ">=0.20"
    phase: load_general_plugins
    reason: >-
      MLA reads a weight through it, and it does not know how ours are packed and padded.
    proof: tests/hpu_runtime/quantization/test_fp8_linear.py::test_dequantized_weight

  - id: fp8-experts-without-gate
    target: vllm.model_executor.layers.quantization.fp8:Fp8MoEMethod.create_weights
    action: wrap
    impl: hpu_runtime.compat.quantization:without_room_for_a_gate
    vllm: ">=0.26,<0.28"
    phase: load_general_plugins
    reason: It makes room for a gate, also where the experts have none.
    proof: tests/hpu_runtime/quantization/test_ungated.py::test_quantized[FP8]

  # ---- Other quantization ----

  - id: compressed-tensors-formats
    target: vllm.model_executor.layers.quantization.compressed_tensors.compressed_tensors:CompressedTensorsConfig.get_quant_method
    action: wrap
    impl: hpu_runtime.quantization.compressed:get_quant_method
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: >-
      Its methods for linear layers and for experts choose among CUDA's kernels, and experts have no
      registry for platforms.
    proof: tests/hpu_runtime/quantization/test_checkpoints.py::test_compressed_tensors

  - id: modelopt-formats
    target: vllm.model_executor.layers.quantization.modelopt:ModelOptQuantConfigBase.get_quant_method
    action: wrap
    impl: hpu_runtime.quantization.makers:modelopt
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: >-
      Its methods for linear layers and for experts choose among CUDA's kernels, and experts have no
      registry for platforms.
    proof: tests/hpu_runtime/quantization/test_checkpoints.py::test_modelopt

  - id: modelopt-dtypes
    target: vllm.model_executor.layers.quantization.modelopt:ModelOptFp8Config.get_supported_act_dtypes
    action: replace
    impl: hpu_runtime.quantization.makers:any_float
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: It lists the dtypes of CUDA's kernels, without float32.
    proof: tests/hpu_runtime/quantization/test_checkpoints.py::test_modelopt

  - id: awq-formats
    target: vllm.model_executor.layers.quantization.auto_awq:AutoAWQConfig.get_quant_method
    action: wrap
    impl: hpu_runtime.quantization.makers:awq
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: >-
      Its methods for linear layers and for experts choose among CUDA's kernels, and experts have no
      registry for platforms.
    proof: tests/hpu_runtime/quantization/test_checkpoints.py::test_awq

  - id: awq-dtypes
    target: vllm.model_executor.layers.quantization.auto_awq:AutoAWQConfig.get_supported_act_dtypes
    action: replace
    impl: hpu_runtime.quantization.makers:any_float
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: It lists the dtypes of CUDA's kernels, without float32.
    proof: tests/hpu_runtime/quantization/test_checkpoints.py::test_awq

  - id: gptq-formats
    target: vllm.model_executor.layers.quantization.auto_gptq:AutoGPTQConfig.get_quant_method
    action: wrap
    impl: hpu_runtime.quantization.makers:gptq
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: >-
      Its methods for linear layers and for experts choose among CUDA's kernels, and experts have no
      registry for platforms.
    proof: tests/hpu_runtime/quantization/test_checkpoints.py::test_gptq

  - id: gptq-dtypes
    target: vllm.model_executor.layers.quantization.auto_gptq:AutoGPTQConfig.get_supported_act_dtypes
    action: replace
    impl: hpu_runtime.quantization.makers:any_float
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: It lists the dtypes of CUDA's kernels, without float32.
    proof: tests/hpu_runtime/quantization/test_checkpoints.py::test_gptq

  - id: mxfp4-formats
    target: vllm.model_executor.layers.quantization.mxfp4:Mxfp4Config.get_quant_method
    action: wrap
    impl: hpu_runtime.quantization.makers:gpt_oss
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: >-
      Its methods for linear layers and for experts choose among CUDA's kernels, and experts have no
      registry for platforms.
    proof: tests/hpu_runtime/quantization/test_checkpoints.py::test_gpt_oss

  - id: mxfp4-dtypes
    target: vllm.model_executor.layers.quantization.mxfp4:Mxfp4Config.get_supported_act_dtypes
    action: replace
    impl: hpu_runtime.quantization.makers:any_float
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: It lists the dtypes of CUDA's kernels, without float32.
    proof: tests/hpu_runtime/quantization/test_checkpoints.py::test_gpt_oss

  - id: load-time-fp8-formats
    target: vllm.model_executor.layers.quantization.online.base:OnlineQuantizationConfig.get_quant_method
    action: wrap
    impl: hpu_runtime.quantization.makers:while_loading
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: >-
      Its methods for linear layers and for experts choose among CUDA's kernels, and experts have no
      registry for platforms.
    proof: tests/hpu_runtime/quantization/test_checkpoints.py::test_quantizing_while_loading

  - id: load-time-fp8-dtypes
    target: vllm.model_executor.layers.quantization.online.base:OnlineQuantizationConfig.get_supported_act_dtypes
    action: replace
    impl: hpu_runtime.quantization.makers:any_float
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: It lists the dtypes of CUDA's kernels, without float32.
    proof: tests/hpu_runtime/quantization/test_checkpoints.py::test_quantizing_while_loading

  - id: fp8-while-loading
    target: vllm.model_executor.layers.quantization.fp8:Fp8Config.get_quant_method
    action: wrap
    impl: hpu_runtime.quantization.makers:fp8_while_loading
    vllm: ">=0.26,<0.31"
    phase: load_general_plugins
    reason: >-
      For a checkpoint that is not quantized, it picks methods that quantize with a CUDA kernel.
    proof: tests/hpu_runtime/quantization/test_checkpoints.py::test_plain_fp8_quantizes_while_loading

  - id: auto-round-formats
    target: vllm.model_executor.layers.quantization.inc.inc:INCConfig.get_quant_method
    action: wrap
    impl: hpu_runtime.quantization.auto_round:get_quant_method
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: Its methods choose among the kernels of CUDA, XPU and the CPU.
    proof: tests/hpu_runtime/quantization/test_auto_round.py::test_symmetric

  - id: auto-round-as-written
    target: vllm.model_executor.layers.quantization.inc.inc:INCConfig.from_config
    action: wrap
    impl: hpu_runtime.quantization.auto_round:from_config
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: >-
      It refuses the packing that AutoRound gives asymmetric weights, and misses the layers that are
      listed by a part of their names.
    proof: tests/hpu_runtime/quantization/test_auto_round.py::test_layers_that_are_listed_by_a_part_of_their_names

  - id: auto-round-dtypes
    target: vllm.model_executor.layers.quantization.inc.inc:INCConfig.get_supported_act_dtypes
    action: replace
    impl: hpu_runtime.quantization.makers:any_float
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: It lists the dtypes of CUDA's kernels, without float32.
    proof: tests/hpu_runtime/quantization/test_auto_round.py::test_symmetric

  # ---- Data parallelism and operation ----

  - id: experts-not-sequence-parallel
    target: vllm.config.parallel:ParallelConfig.use_sequence_parallel_moe
    action: replace
    impl: hpu_runtime.platform.config:use_sequence_parallel_moe
    vllm: ">=0.26"
    phase: register
    reason: >-
      With tensor and data parallelism together, it would split each pass by sizes that are read on
      the host.
    proof: tests/hpu_runtime/worker/test_data_parallel.py::test_tensor_parallel_ranks_keep_their_tokens

  - id: profiler-hpu-activity
    target: vllm.profiler.wrapper:TorchProfilerActivityMap
    action: extend
    impl: hpu_runtime.platform.device:PROFILER_ACTIVITY
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: vLLM's table has no name for a Gaudi's events.
    proof: tests/hpu_runtime/worker/test_operation.py::test_a_profile_holds_our_steps

  # ---- Images and speech ----

  - id: encoder-attention
    target: vllm.model_executor.layers.attention.mm_encoder_attention:MMEncoderAttention._forward_sdpa
    action: replace
    impl: hpu_runtime.attention.towers:forward
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: >-
      It reads the images' lengths back from the device, and loops over them. Whisper's subclass
      would escape a registered op.
    proof: tests/hpu_runtime/inputs/test_images.py::test_qwen

  - id: media-merged-statically
    target: vllm.model_executor.models.utils:_merge_multimodal_embeddings
    action: wrap
    impl: hpu_runtime.inputs.media.images:merge
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: It assigns through a boolean mask, on a shape that follows the number of image tokens.
    proof: tests/hpu_runtime/inputs/test_images.py::test_qwen

  - id: two-way-images-whole
    target: vllm.v1.core.sched.scheduler:Scheduler._try_schedule_encoder_inputs
    action: wrap
    impl: hpu_runtime.batch.spans:schedule_whole
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: >-
      An image with two-way attention must be computed in one step. Even disable_chunked_mm_input
      cuts one that starts its chunk.
    proof: tests/hpu_runtime/inputs/test_images.py::test_gemma3

  - id: adjacent-images-pass
    target: vllm.v1.core.sched.scheduler:Scheduler._try_schedule_encoder_inputs
    action: wrap
    impl: hpu_runtime.mends.adjacent_images:finish_the_first
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: If two images share a token and the encoder's cache is full, the request waits for ever.
    proof: tests/hpu_runtime/inputs/test_images.py::test_adjacent_images_take_turns_in_the_cache

  - id: pixtral-real-rotation
    target: vllm.model_executor.models.pixtral:apply_rotary_emb_vit
    action: replace
    impl: hpu_runtime.ops.image_rotary:turn_pairs
    vllm: ">=0.29"
    phase: load_general_plugins
    reason: It multiplies complex numbers, which a card lacks.
    proof: tests/hpu_runtime/inputs/test_towers.py::test_answers[pixtral]

  - id: kimi-vl-real-rotation
    target: vllm.model_executor.models.moonvit:apply_rope
    action: replace
    impl: hpu_runtime.ops.image_rotary:turn_pairs
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: It multiplies complex numbers, which a card lacks.
    proof: tests/hpu_runtime/inputs/test_towers.py::test_answers[kimi_vl]

  - id: kimi-k25-real-rotation
    target: vllm.model_executor.models.kimi_k25_vit:MoonViTEncoderLayer.attention_qkvpacked
    action: replace
    impl: hpu_runtime.attention.rotated_towers:kimi
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: It needs its angles as complex numbers, which a card lacks.
    proof: tests/hpu_runtime/inputs/test_towers.py::test_answers[kimi_k25]

  - id: ernie-vl-static-experts
    target: vllm.model_executor.models.ernie45_vl_moe:Ernie4_5_VLMoeMoE.forward
    action: replace
    impl: hpu_runtime.ops.image_experts:forward
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: It reads the mask of an image's tokens back from the device, and splits the batch by it.
    proof: tests/hpu_runtime/inputs/test_towers.py::test_nothing_is_compiled_after_warm_up[ernie4_5_vl]

  - id: ernie-vl-mask-from-host
    target: vllm.model_executor.models.ernie45_vl:Ernie4_5_VLMoeForConditionalGeneration._set_visual_token_mask
    action: noop
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: >-
      Its mask never reaches the later stages of a pipeline, which then send images to the text's
      experts. The runner passes a mask to every stage.
    proof: tests/hpu_runtime/inputs/test_towers.py::test_answers[ernie4_5_vl]

  - id: resized-positions-uncached
    target: vllm.model_executor.models.vision:InterpolatedPosEmbedCache.get_or_compute
    action: replace
    impl: hpu_runtime.inputs.media.resizing:resize_anew
    vllm: ">=0.35"
    phase: load_general_plugins
    reason: >-
      The cache takes a weight at the same address for the same weight, so it outlives a reload.
    proof: tests/hpu_runtime/inputs/test_towers.py::test_positions_that_are_loaded_in_place

  - id: ovis-indicators-in-order
    target: vllm.model_executor.models.ovis:OvisMultiModalProcessor.image_indicators_to_visual_tokens
    action: edit
    edits:
      - old: vte_vocab_size + x + 300
        new: vte_vocab_size - 306 - x
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: >-
      The marks around an image's tiles, -301 to -305, are the last five rows of a table. It takes
      those rows in the opposite order to the maker's code.
    proof: tests/hpu_runtime/inputs/test_towers.py::test_answers[ovis2]

  - id: ovis-images-of-unlike-grids
    target: vllm.model_executor.models.ovis:OvisMultiModalProcessor._postprocess_hf_mm_data
    action: edit
    edits:
      - old: torch.tensor(indicator_tokens)
        new: list(map(torch.tensor, indicator_tokens))
    vllm: ">=0.29"
    phase: load_general_plugins
    reason: It stacks the marks of a prompt's images, which fails unless they have as many tiles.
    proof: tests/hpu_runtime/inputs/test_towers.py::test_answers[ovis2]

  - id: qwen3-omni-without-audio
    target: vllm.model_executor.models.qwen3_omni_moe_thinker:Qwen3OmniMoeAudioEncoder.__init__
    action: edit
    edits:
      - old: torch.tensor(chunk_size)
        new: torch.tensor(chunk_size, device="cpu")
    vllm: ">=0.35"
    phase: load_general_plugins
    reason: >-
      With audio switched off the tower is built on the meta device, where it cannot read this
      number.
    proof: tests/hpu_runtime/inputs/test_other_images.py::test_mended[Qwen3OmniMoeThinkerForConditionalGeneration]

  - id: backend-any-number-of-axes
    target: vllm.model_executor.models.transformers.base:Base.forward
    action: edit
    edits:
      - old: |
          mrope_positions = self.mrope_positions[: positions.numel()].view(3, 1, -1)
          positions = mrope_positions.copy_(positions[:, None])
        new: positions = positions[:, None]
    vllm: ">=0.35"
    phase: load_general_plugins
    reason: It copies the positions into a buffer for three axes, and HunyuanOCR has four.
    proof: tests/hpu_runtime/inputs/test_other_images.py::test_mended[HunYuanVLForConditionalGeneration]

  - id: glm-ocr-merger-width
    target: vllm.model_executor.models.glm_ocr:GlmOcrVisionTransformer.__init__
    action: edit
    edits:
      - old: context_dim=text_config.intermediate_size
        new: context_dim=vision_config.out_hidden_size * vision_config.in_channels
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: >-
      It takes the width from the text model, and silently cuts off the weights of a checkpoint in
      which the two differ.
    proof: tests/hpu_runtime/inputs/test_other_images.py::test_mended[GlmOcrForConditionalGeneration]

  - id: omni-has-no-audio
    target: vllm.model_executor.models.qwen2_5_omni_thinker:may_interleave_audio_video
    action: noop
    vllm: ">=0.35"
    phase: load_general_plugins
    reason: >-
      Requests with audio are refused. Looking for it mixes a tensor of the host with one of the
      card.
    proof: tests/hpu_runtime/inputs/test_other_images.py::test_mended[Qwen2_5OmniThinkerForConditionalGeneration]

  - id: qwen2-omni-masks-on-card
    target: vllm.model_executor.models.qwen2_5_omni_thinker:Qwen2_5OmniThinkerForConditionalGeneration.embed_input_ids
    action: edit
    edits:
      - old: input_ids_cpu = input_ids.cpu()
        new: input_ids_cpu = input_ids.to(is_multimodal.device)
    vllm: ">=0.26,<0.35"
    phase: load_general_plugins
    reason: It takes the mask of the images' tokens for a tensor of the host.
    proof: tests/hpu_runtime/inputs/test_other_images.py::test_mended[Qwen2_5OmniThinkerForConditionalGeneration]

  - id: qwen3-omni-masks-on-card
    target: vllm.model_executor.models.qwen3_omni_moe_thinker:Qwen3OmniMoeThinkerForConditionalGeneration.embed_input_ids
    action: edit
    edits:
      - old: input_ids_cpu = input_ids.cpu()
        new: input_ids_cpu = input_ids.to(is_multimodal.device)
    vllm: ">=0.26,<0.35"
    phase: load_general_plugins
    reason: It takes the mask of the images' tokens for a tensor of the host.
    proof: tests/hpu_runtime/inputs/test_other_images.py::test_mended[Qwen3OmniMoeThinkerForConditionalGeneration]

  - id: qwen3-omni-positions
    target: vllm.model_executor.models.qwen3_omni_moe_thinker:Qwen3OmniMoeThinkerForConditionalGeneration.get_mrope_input_positions
    action: edit
    edits:
      - old: |
          llm_pos_ids_list.append(bos_pos)
          st_idx += 1
        new: ""
      - old: offset + 1 + image_len
        new: offset + image_len
      - old: offset + 1 + video_len
        new: offset + video_len
    vllm: ">=0.26,<0.32"
    phase: load_general_plugins
    reason: It takes an image's first token for the mark before it, and so shifts every position.
    proof: tests/hpu_runtime/inputs/test_other_images.py::test_mended[Qwen3OmniMoeThinkerForConditionalGeneration]

  - id: aria-masks-padding
    target: vllm.model_executor.models.aria:AriaVisionTransformer.__init__
    action: edit
    edits:
      - old: prefix=prefix
        new: prefix=prefix, apply_encoder_attention_mask=True
    vllm: ">=0.31,<0.34"
    phase: load_general_plugins
    reason: Its encoder attends to the padding of an image that is not square.
    proof: tests/hpu_runtime/inputs/test_other_images.py::test_mended[AriaForConditionalGeneration]

  - id: pixels-normalized-on-host
    target: vllm.config.model:ModelConfig._resolve_mm_device_do_normalize
    action: edit
    edits:
      - old: return mm_device_do_normalize
        new: |
          heirs = ("Exaone4_5_ForConditionalGeneration", "OpenCUAForConditionalGeneration")
          return mm_device_do_normalize and self.architecture not in heirs
    vllm: ">=0.28,<0.35"
    phase: load_general_plugins
    reason: >-
      These two inherit Qwen2.5-VL's claim to normalize pixels on the device, and never do it.
      EXAONE 4.5 does from 0.33.
    proof: tests/hpu_runtime/inputs/test_other_images.py::test_pixels_are_normalized_somewhere

  - id: granite4-vision-processor-text
    target: vllm.model_executor.models.granite4_vision:Granite4VisionMultiModalProcessor._get_hf_processor_text
    action: add
    source: |
      def _get_hf_processor_text(self, mm_counts):
          return "<image>" * mm_counts.get("image", 0)
    vllm: ">=0.29,<0.31"
    phase: load_general_plugins
    reason: Its processor fails on images without a text.
    proof: tests/hpu_runtime/inputs/test_other_images.py::test_mended[Granite4VisionForConditionalGeneration]

  - id: backend-positions-without-video
    target: vllm.model_executor.models.transformers.multimodal:MultiModalMixin.get_mrope_input_positions
    action: edit
    edits:
      - old: video_grid_thw=video_grid_thw,
        new: '**({} if video_grid_thw is None else {"video_grid_thw": video_grid_thw}),'
    vllm: ">=0.29,<0.30"
    phase: load_general_plugins
    reason: It passes a grid of videos to a model that takes none, such as HunyuanOCR.
    proof: tests/hpu_runtime/inputs/test_other_images.py::test_mended[HunYuanVLForConditionalGeneration]

  - id: qwen3-vl-experts-either-layout
    target: vllm.model_executor.models.qwen3_vl:Qwen3VLForConditionalGeneration.load_weights
    action: wrap
    impl: hpu_runtime.mends.qwen_experts:in_either_layout
    vllm: ">=0.28"
    phase: load_general_plugins
    reason: It transposes the experts of every checkpoint, also of one that transformers has saved.
    proof: tests/hpu_runtime/inputs/test_other_images.py::test_mended[Qwen3VLMoeForConditionalGeneration]

  - id: unreadable-architectures-refused
    target: vllm.transformers_utils.config:HFConfigParser.parse
    action: wrap
    impl: hpu_runtime.architectures.refusals:while_reading
    vllm: ">=0.31"
    phase: load_general_plugins
    reason: Its classes for some refused models fail on the configuration that transformers saves.
    proof: tests/hpu_runtime/inputs/test_other_images.py::test_refused_though_unreadable

  - id: processor-failure-explained
    target: vllm.multimodal.encoder_budget:MultiModalBudget.__init__
    action: wrap
    impl: hpu_runtime.architectures.failures:while_sizing_media
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: A key that only the maker's config.json has is otherwise a bare AttributeError.
    proof: tests/hpu_runtime/inputs/test_other_images.py::test_a_key_that_the_processor_needs_is_named

  # ---- Pooling ----

  - id: late-interaction-in-front-end
    target: vllm.entrypoints.pooling.scoring.serving:ServingScores.__init__
    action: wrap
    impl: hpu_runtime.heads.pooling.late_interaction:in_front_end
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: >-
      By default the server leaves these scores to the worker, where each pair of lengths would be
      a new shape. Our worker returns the tokens' embeddings.
    proof: tests/hpu_runtime/heads/test_pooling.py::test_server_scores_by_late_interaction

  # ---- LoRA ----

  - id: lora-experts-unwrapped
    target: vllm.lora.layers.fused_moe:FusedMoEWithLoRA.can_replace_layer
    action: replace
    impl: hpu_runtime.inputs.lora.loading:never
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: The wrapper needs a GPU's modular kernel. Adapters on the other layers still work.
    proof: tests/hpu_runtime/inputs/test_lora.py::test_experts_are_left_alone

  - id: lora-stacked-experts-unwrapped
    target: vllm.lora.layers.fused_moe:FusedMoE3DWithLoRA.can_replace_layer
    action: replace
    impl: hpu_runtime.inputs.lora.loading:never
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: The same, for models whose checkpoints stack their experts.
    proof: tests/hpu_runtime/inputs/test_lora.py::test_experts_are_left_alone

  # Entries on EngineCore's methods are in the first phase, because Ray copies those methods into
  # its actor class before the second.
  - id: lora-failure-collected
    target: vllm.v1.engine.core:EngineCore.add_lora
    action: replace
    impl: hpu_runtime.engine.adapters:add_lora
    vllm: ">=0.26"
    phase: register
    reason: >-
      When one worker raises, the other workers' replies stay unread, and are taken for those of the
      next call. Requests that are running would also mix an adapter's old weights with its new ones.
    proof: tests/hpu_runtime/inputs/test_lora.py::test_adapter_that_does_not_fit_is_refused

  - id: lora-failure-is-400
    target: vllm.entrypoints.openai.models.serving:OpenAIServingModels.load_lora_adapter
    action: wrap
    impl: hpu_runtime.platform.adapters:answer_with_400
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: It reports an adapter of the wrong rank or base model as the server's own fault.
    proof: tests/hpu_runtime/inputs/test_lora.py::test_server

  - id: lora-loaded-before-request
    target: vllm.v1.engine.llm_engine:LLMEngine.add_request
    action: wrap
    impl: hpu_runtime.platform.adapters:load_first
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: >-
      Offline, a bad adapter would be met only in the middle of a step, where nobody can be told
      why.
    proof: tests/hpu_runtime/inputs/test_lora.py::test_adapter_that_does_not_fit_is_refused

  - id: lora-loaded-before-async-request
    target: vllm.v1.engine.async_llm:AsyncLLM.add_request
    action: wrap
    impl: hpu_runtime.platform.adapters:load_first_async
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: As lora-loaded-before-request. A request's load_inplace would also go unheeded.
    proof: tests/hpu_runtime/engine/test_async.py::test_a_request_loads_its_adapter

  - id: lora-contents-in-hash
    target: vllm.v1.engine.core:EngineCore.add_request
    action: wrap
    impl: hpu_runtime.engine.adapters:add_request
    vllm: ">=0.26"
    phase: register
    reason: >-
      A block's hash holds an adapter's name and path, so one that is loaded again would find the
      blocks of its old weights.
    proof: tests/hpu_runtime/engine/test_adapters.py::test_an_adapter_is_loaded_again_from_its_folder

  - id: lora-slots-count-resting-requests
    target: vllm.v1.core.sched.scheduler:Scheduler.schedule
    action: edit
    edits:
      - old: for req in scheduled_running_reqs if req.lora_request
        new: for req in self.running if req.lora_request
    vllm: ">=0.26,<0.33"
    phase: load_general_plugins
    reason: >-
      A running request that sits a step out, as for an image or a session's token, does not keep
      its adapter's slot. One adapter too many is let in, and the next step fails an assertion.
    proof: tests/hpu_runtime/engine/test_adapters.py::test_a_request_that_sits_a_step_out_keeps_its_slot

  - id: lora-head-of-any-vocabulary
    target: vllm.lora.layers.logits_processor:LogitsProcessorWithLoRA.create_lora_weights
    action: edit
    edits:
      - old: self.base_layer.vocab_size > 258048
        new: "False"
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: The limit is that of a GPU's kernel, and Gemma 3's vocabulary is beyond it.
    proof: tests/hpu_runtime/inputs/test_lora_forms.py::test_head_of_a_large_vocabulary

  # ---- State that must not outlive its source ----

  - id: forced-reset-always-succeeds
    target: vllm.v1.core.sched.scheduler:Scheduler.reset_prefix_cache
    action: wrap
    impl: hpu_runtime.engine.resets:reset_prefix_cache
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: >-
      It raises if a session between turns or a transfer holds a block, and leaves the old blocks to
      be found. Sleep and reloading rely on it.
    proof: tests/hpu_runtime/engine/test_sessions.py::TestOnOneEngine::test_a_waiting_session_starts_again_after_a_reload

  - id: reload-drops-caches
    target: vllm.v1.engine.core:EngineCore.collective_rpc
    action: wrap
    impl: hpu_runtime.engine.weights:collective_rpc
    vllm: ">=0.26"
    phase: register
    reason: >-
      The scheduler does not learn of new weights, so it would serve the old ones' blocks and
      images.
    proof: tests/hpu_runtime/worker/test_reloading.py::test_no_cache_outlives_the_weights

  - id: deep-sleep-noted
    target: vllm.v1.engine.llm_engine:LLMEngine.sleep
    action: wrap
    impl: hpu_runtime.platform.sleep:sleep
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: The front end must know that the weights may be gone.
    proof: tests/hpu_runtime/worker/test_reloading.py::test_requests_are_refused_until_lost_weights_are_back

  - id: deep-sleep-noted-async
    target: vllm.v1.engine.async_llm:AsyncLLM.sleep
    action: wrap
    impl: hpu_runtime.platform.sleep:sleep_async
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: The front end must know that the weights may be gone.
    proof: tests/hpu_runtime/engine/test_async.py::test_requests_are_refused_after_a_deep_sleep

  - id: lost-weights-refused
    target: vllm.v1.engine.llm_engine:LLMEngine.add_request
    action: wrap
    impl: hpu_runtime.platform.sleep:add_request
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: After sleep(2), vLLM takes requests before the weights are loaded again.
    proof: tests/hpu_runtime/worker/test_reloading.py::test_requests_are_refused_until_lost_weights_are_back

  - id: lost-weights-refused-async
    target: vllm.v1.engine.async_llm:AsyncLLM.add_request
    action: wrap
    impl: hpu_runtime.platform.sleep:add_request_async
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: After sleep(2), vLLM takes requests before the weights are loaded again.
    proof: tests/hpu_runtime/engine/test_async.py::test_requests_are_refused_after_a_deep_sleep

  - id: sessions-of-hybrids-wait
    target: vllm.v1.core.sched.scheduler:Scheduler.schedule
    action: wrap
    impl: hpu_runtime.engine.sessions:wait_for_tokens_with_states
    vllm: ">=0.33"
    phase: load_general_plugins
    reason: >-
      When a turn ends on a stop token, vLLM takes back the step in flight, which a recurrent state
      has taken in by then.
    proof: tests/hpu_runtime/engine/test_sessions.py::test_turns_that_end_on_a_stop_token[mamba]

  - id: sessions-wait
    target: vllm.v1.core.sched.scheduler:Scheduler.schedule
    action: wrap
    impl: hpu_runtime.engine.sessions:wait_for_tokens
    vllm: ">=0.26,<0.33"
    phase: load_general_plugins
    reason: >-
      The step in flight when a turn ends on a stop token is counted for the next turn, or ends the
      engine.
    proof: tests/hpu_runtime/engine/test_sessions.py::test_turns_that_end_on_a_stop_token[mamba]

  - id: sessions-drop-late-drafts
    target: vllm.v1.core.sched.scheduler:Scheduler._update_request_with_output
    action: wrap
    impl: hpu_runtime.engine.sessions:end_turn_before_0_33
    vllm: ">=0.26,<0.33"
    phase: load_general_plugins
    reason: Drafts that were accepted after a turn's stop token still count as computed.
    proof: tests/hpu_runtime/engine/test_sessions.py::test_a_turn_ends_among_accepted_drafts

  - id: sessions-begin-turns-whole
    target: vllm.v1.core.sched.scheduler:Scheduler._update_request_as_session
    action: wrap
    impl: hpu_runtime.engine.sessions:begin_turn_before_0_35
    vllm: ">=0.26,<0.35"
    phase: load_general_plugins
    reason: >-
      A new turn may outgrow the context. In some of these releases it also keeps the last turn's
      max_tokens and the hash of its dropped token, or loses the tokens of a preempted session.
    proof: tests/hpu_runtime/engine/test_sessions.py::TestOnOneEngine::test_a_session_outgrows_the_context

  - id: sessions-too-long-fail
    target: vllm.v1.core.sched.scheduler:Scheduler.update_from_output
    action: wrap
    impl: hpu_runtime.engine.sessions:update_before_0_35
    vllm: ">=0.26,<0.35"
    phase: load_general_plugins
    reason: The client of a session that has outgrown the context must be told.
    proof: tests/hpu_runtime/engine/test_sessions.py::TestOnOneEngine::test_a_session_outgrows_the_context

  - id: sessions-queued-once
    target: vllm.v1.core.sched.scheduler:Scheduler.update_from_output
    action: wrap
    impl: hpu_runtime.engine.sessions:queue_once_before_0_33
    vllm: ">=0.26,<0.33"
    phase: load_general_plugins
    reason: >-
      A session whose turn ends while it is preempted drops out of the queue, or is in it twice.
    proof: tests/hpu_runtime/engine/test_sessions.py::TestOnOneEngine::test_a_turn_ends_while_preempted

  - id: sessions-wait-in-two-queues
    target: hpu_runtime.compat.steps:dequeue
    action: replace
    impl: hpu_runtime.compat.steps:dequeue_before_0_31
    vllm: ">=0.26,<0.31"
    phase: load_general_plugins
    reason: The scheduler has other queues.
    proof: tests/hpu_runtime/engine/test_sessions.py::TestOnOneEngine::test_a_turn_ends_while_preempted

  - id: waiting-sessions-make-room
    target: vllm.v1.core.sched.scheduler:Scheduler.schedule
    action: wrap
    impl: hpu_runtime.engine.eviction:make_room
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: >-
      Sessions keep their blocks between turns and are never preempted there, so the engine stalls
      for good once they fill the cache.
    proof: tests/hpu_runtime/engine/test_sessions.py::TestOnOneEngine::test_sessions_that_fill_the_cache_take_turns

  - id: lack-of-room-noted
    target: vllm.v1.core.kv_cache_manager:KVCacheManager.allocate_slots
    action: wrap
    impl: hpu_runtime.engine.eviction:note_who_does_not_fit
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: A waiting session gives up its blocks only for a request that did not fit.
    proof: tests/hpu_runtime/engine/test_sessions.py::TestOnOneEngine::test_sessions_that_fill_the_cache_take_turns

  - id: reserved-room-in-one-set
    target: hpu_runtime.compat.steps:unreserve
    action: replace
    impl: hpu_runtime.compat.steps:unreserve_before_0_34
    vllm: ">=0.26,<0.34"
    phase: load_general_plugins
    reason: The scheduler reserves room for loaded requests in the set of its unfinished prefills.
    proof: tests/hpu_runtime/engine/test_sessions.py::TestOnOneEngine::test_sessions_that_fill_the_cache_take_turns

  - id: block-holders-go-first
    target: vllm.v1.core.sched.scheduler:Scheduler.schedule
    action: wrap
    impl: hpu_runtime.engine.queueing:holders_first_before_0_31
    vllm: ">=0.26,<0.31"
    phase: load_general_plugins
    reason: >-
      The engine stalls for good if a request that does not fit waits in front of those that hold
      the blocks.
    proof: tests/hpu_runtime/engine/test_sessions.py::test_an_urgent_request_that_does_not_fit

  - id: emptied-holders-step-back
    target: vllm.v1.core.sched.scheduler:Scheduler.schedule
    action: wrap
    impl: hpu_runtime.engine.queueing:holders_first
    vllm: ">=0.31"
    phase: load_general_plugins
    reason: >-
      The engine stalls for good if a request whose load has failed no longer fits, since it stays
      in front of those that hold the blocks.
    proof: tests/hpu_runtime/engine/test_resets.py::test_a_reset_while_blocks_are_loaded

  - id: failed-load-reserves-nothing
    target: vllm.v1.core.sched.scheduler:Scheduler._reserve_parked
    action: wrap
    impl: hpu_runtime.engine.queueing:reserve_only_for_holders
    vllm: ">=0.34"
    phase: load_general_plugins
    reason: >-
      Room stays reserved for a request whose load has failed. Its next load must fit beside that
      room, and the engine stalls for good if it does not.
    proof: tests/hpu_runtime/engine/test_resets.py::test_a_reset_while_blocks_are_loaded

  - id: failed-load-no-longer-in-flight
    target: vllm.v1.core.sched.scheduler:Scheduler._update_waiting_for_remote_kv
    action: wrap
    impl: hpu_runtime.engine.queueing:reserve_only_for_holders_before_0_34
    vllm: ">=0.26,<0.34"
    phase: load_general_plugins
    reason: >-
      Room stays reserved for a request whose load has failed. Its next load must fit beside that
      room, and the engine stalls for good if it does not.
    proof: tests/hpu_runtime/engine/test_resets.py::test_a_reset_while_blocks_are_loaded

  - id: stale-steps-dropped
    target: vllm.v1.core.sched.scheduler:Scheduler.update_from_output
    action: wrap
    impl: hpu_runtime.compat.steps:update_without_stale_in_0_26
    vllm: ">=0.26,<0.27"
    phase: load_general_plugins
    reason: >-
      After a forced reset, vLLM counts the tokens in flight and discards that many steps. With
      drafts that drops tokens from the middle of an answer.
    proof: tests/hpu_runtime/engine/test_resets.py::test_a_forced_reset_at_any_step[drafts]

  - id: stale-steps-counted
    target: hpu_runtime.compat.steps:drop_in_flight
    action: replace
    impl: hpu_runtime.compat.steps:drop_in_flight_in_0_26
    vllm: ">=0.26,<0.27"
    phase: load_general_plugins
    reason: A request has no count of its stale steps.
    proof: tests/hpu_runtime/engine/test_resets.py::test_no_token_of_the_old_weights_comes_after_a_reload

  - id: restarted-tokens-sent-again
    target: hpu_runtime.compat.steps:drop_in_flight
    action: replace
    impl: hpu_runtime.compat.steps:drop_in_flight_before_0_34
    vllm: ">=0.27,<0.34"
    phase: load_general_plugins
    reason: A resumed request's tokens are sent only if it was not in the last step.
    proof: tests/hpu_runtime/engine/test_resets.py::test_a_forced_reset_at_any_step[drafts]

  # ---- Failures ----

  - id: workers-meet-in-a-file
    target: vllm.v1.executor.multiproc_executor:MultiprocExecutor._init_executor
    action: edit
    edits:
      - old: distributed_init_method = get_distributed_init_method(get_loopback_ip(), get_open_port())
        new: |
          import tempfile, uuid
          distributed_init_method = f"file://{tempfile.gettempdir()}/hpu-workers-{uuid.uuid4()}"
    vllm: "<0.28"
    phase: load_general_plugins
    reason: >-
      It chooses a port long before a worker listens on it, and start-up fails if any connection
      takes that port meanwhile.
    proof: tests/hpu_runtime/worker/test_distributed.py::test_a_port_that_is_taken_while_the_workers_start

  - id: worker-failure-has-cause
    target: vllm.v1.engine.core:EngineCore.log_error_detail
    action: wrap
    impl: hpu_runtime.engine.causes:with_cause
    vllm: ">=0.26"
    phase: register
    reason: When a worker ends, the engine sees only a closed queue.
    proof: tests/hpu_runtime/worker/test_failures.py::test_a_failure_on_one_rank_ends_the_engine[layer]

  - id: server-notes-shutdown
    target: vllm.v1.engine.async_llm:AsyncLLM.shutdown
    action: wrap
    impl: hpu_runtime.mends.exit_status:note_shutdown
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: An engine that was asked to stop looks like one that has died.
    proof: tests/hpu_runtime/mends/test_shutdown.py::test_sigterm_under_load[0]

  - id: server-fails-with-engine
    target: vllm.entrypoints.launchers.launcher:serve_http
    action: wrap
    impl: hpu_runtime.mends.exit_status:serve_http
    vllm: ">=0.29"
    phase: load_general_plugins
    reason: A server whose engine has died exits with the status 0.
    proof: tests/hpu_runtime/worker/test_failures.py::test_the_server_exits_with_an_error

  - id: server-fails-with-engine-before-move
    target: vllm.entrypoints.launcher:serve_http
    action: wrap
    impl: hpu_runtime.mends.exit_status:serve_http
    vllm: ">=0.26,<0.29"
    phase: load_general_plugins
    reason: The same, in the function's earlier module.
    proof: tests/hpu_runtime/worker/test_failures.py::test_the_server_exits_with_an_error

  # ---- Readiness, dead engines and Ray ----

  - id: engine-call-notices-death
    target: vllm.v1.engine.core_client:SyncMPClient.call_utility
    action: edit
    edits:
      - old: return future.result()
        new: |
          from concurrent.futures import wait
          while not wait([future], timeout=1).done:
              self.ensure_alive()
          return future.result()
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: >-
      Nothing ends the wait if the engine dies. `LLM()` makes such a call just as the engine
      validates its configuration again.
    proof: tests/hpu_runtime/mends/test_dead_engine.py::test_llm_raises_if_the_second_validation_fails

  - id: engine-async-call-notices-death
    target: vllm.v1.engine.core_client:AsyncMPClient._call_utility_async
    action: edit
    edits:
      - old: return await future
        new: |
          while not future.done():
              self.ensure_alive()
              await asyncio.wait([future], timeout=1)
          return future.result()
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: The same wait, in a server.
    proof: tests/hpu_runtime/mends/test_dead_engine.py::test_a_call_fails_if_the_engine_dies_in_it

  - id: readiness-route
    target: vllm.entrypoints.serve.instrumentator:register_instrumentator_api_routers
    action: wrap
    impl: hpu_runtime.mends.readiness:add_route
    vllm: ">=0.26,<0.35"
    phase: load_general_plugins
    reason: These releases have only /health, which stays 200 while the engine is stalled.
    proof: tests/deploy/test_pod.py::test_readiness_notices_a_stall_and_sigterm_drains

  - id: readiness-in-engine
    target: vllm.v1.engine.core:EngineCoreProc.can_generate
    action: add
    impl: hpu_runtime.engine.readiness:can_generate
    vllm: ">=0.26,<0.35"
    phase: register
    reason: The engine's end of /health_generate.
    proof: tests/deploy/test_pod.py::test_readiness_notices_a_stall_and_sigterm_drains

  - id: ray-keeps-each-nodes-cards
    target: vllm.v1.executor.ray_utils:WORKER_SPECIFIC_ENV_VARS
    action: extend
    value: [HABANA_VISIBLE_MODULES, HLS_MODULE_ID]
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: Otherwise a worker on a node that lists no cards gets the list of the driver's node.
    proof: tests/hpu_runtime/worker/test_nodes.py::test_two_ray_nodes

  - id: ray-copies-habanas-settings
    target: vllm.ray.ray_env:DEFAULT_ENV_VAR_PREFIXES
    action: extend
    value: [PT_HPU_, HCCL_]
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: Otherwise the engines of data parallelism on Ray, and so their workers, lack them.
    proof: tests/hpu_runtime/worker/test_data_parallel.py::test_experts_on_ray

  - id: ray-engine-failure-noticed
    target: vllm.v1.engine.utils:CoreEngineActorManager.monitor_engine_liveness
    action: edit
    edits:
      - old: ray.exceptions.RayActorError
        new: ray.exceptions.RayError
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: >-
      An engine that raises ends the thread that watches it, so the server stays healthy and its
      requests hang.
    proof: tests/hpu_runtime/worker/test_data_parallel.py::test_experts_on_ray

  # ---- KV offloading and NIXL ----

  - id: nixl-layers-of-any-size
    target: vllm.distributed.kv_transfer.kv_connector.v1.nixl.base_worker:NixlBaseConnectorWorker.register_kv_caches
    action: edit
    edits:
      - old: tensor_size_bytes == curr_tensor_size_bytes
        new: "True"
    vllm: ">=0.26,<0.29"
    phase: load_general_plugins
    reason: >-
      It keeps each layer's size, and still asserts that they are equal. MiMo's layers differ in
      their number of heads.
    proof: tests/hpu_runtime/test_combinations.py::test_every_pair[narrow_values-decoder]

  - id: nixl-offers-prompt-blocks
    target: vllm.distributed.kv_transfer.kv_connector.v1.nixl.pull_scheduler:NixlPullConnectorScheduler.request_finished
    action: wrap
    impl: hpu_runtime.connectors.nixl:offer_prompt_blocks
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: >-
      A ticket also lists the blocks of drafts and of the prefiller's own tokens, and a decoder
      takes the last ones for the prompt's.
    proof: tests/hpu_runtime/connectors/test_tickets.py::test_a_ticket_has_the_prompt_alone

  - id: decoder-takes-no-image-embeddings
    target: vllm.config.vllm:VllmConfig._resolve_mm_embedding_inputs
    action: noop
    vllm: ">=0.30"
    phase: load_general_plugins
    reason: >-
      It turns enable_mm_embeds on for any engine that loads blocks from a connector. The runtime
      refuses that option, so an image model could not start.
    proof: tests/hpu_runtime/platform/test_review.py::test_an_image_model_may_load_blocks

  - id: offload-load-after-reset
    target: vllm.distributed.kv_transfer.kv_connector.v1.offloading.scheduler:OffloadingConnectorScheduler.build_connector_meta
    action: edit
    edits:
      - old: assert self._jobs[any_jid].is_store
        new: |
          if not self._jobs[any_jid].is_store:
              continue
    vllm: ">=0.26,<0.33"
    phase: load_general_plugins
    reason: >-
      After a forced reset, a request may start a load in the step that announces its preemption.
      That fails an assertion.
    proof: tests/hpu_runtime/engine/test_resets.py::test_a_forced_reset_at_any_step[offloading]

  - id: offload-reset-twice
    target: vllm.distributed.kv_transfer.kv_connector.v1.offloading.scheduler:OffloadingConnectorScheduler.reset_cache
    action: edit
    edits:
      - old: assert not self._current_batch_jobs_to_flush
        new: ""
    vllm: ">=0.26,<0.34"
    phase: load_general_plugins
    reason: A second reset before the next step fails an assertion, and a reload is one already.
    proof: tests/hpu_runtime/engine/test_resets.py::test_a_forced_reset_at_any_step[offloading]

  - id: offload-session-table-whole
    target: vllm.distributed.kv_transfer.kv_connector.utils:yield_req_data
    action: edit
    edits:
      - old: req_data.block_ids, False
        new: req_data.block_ids, True
    vllm: ">=0.26,<0.33"
    phase: load_general_plugins
    reason: >-
      A session's next turn brings its whole block table, which is appended to the one that the
      connector has. The host then stores the wrong blocks.
    proof: tests/hpu_runtime/engine/test_sessions.py::test_offloaded_turns

  - id: offload-host-cache
    target: vllm.distributed.kv_transfer.kv_connector.v1.offloading.worker:OffloadingConnectorWorker.register_kv_caches
    action: replace
    impl: hpu_runtime.connectors.host_cache:register_kv_caches
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: >-
      Upstream reinterprets the caches' storage as bytes, and then builds a CUDA-only worker.
    proof: tests/hpu_runtime/connectors/test_offloading.py::test_evicted_prefix_comes_back

  - id: offload-by-block-id
    target: vllm.v1.kv_offload.pointer_utils:resolve_device_pointers
    action: replace
    impl: hpu_runtime.connectors.host_cache:keep_block_ids
    vllm: ">=0.34"
    phase: load_general_plugins
    reason: Upstream turns block ids into raw addresses, which a Gaudi tensor does not have.
    proof: tests/hpu_runtime/connectors/test_offloading.py::test_evicted_prefix_comes_back

  # ---- vLLM's Transformers backend ----

  - id: transformers-attention-in-model
    target: vllm.model_executor.models.transformers.base:Base.__init__
    action: wrap
    impl: hpu_runtime.models.transformers_backend.attention:adopt_attention
    vllm: ">=0.14,<0.30"
    phase: load_general_plugins
    reason: >-
      The attention layers are in a plain dict and are looked up by number, so the runtime would not
      find them, and Dynamo would compile each decoder layer separately.
    proof: tests/hpu_runtime/models/test_transformers_backend.py::test_compiled_layers_share_their_graphs

  - id: transformers-rotary
    target: vllm.model_executor.models.transformers.base:Base.__init__
    action: wrap
    impl: hpu_runtime.models.transformers_backend.rotary:fuse_rotary
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: transformers' own rotary embedding would run, in place of Habana's fused kernel.
    proof: tests/hpu_runtime/models/test_transformers_backend.py::test_fused_rotary

  - id: transformers-rotary-scaling
    target: vllm.model_executor.models.transformers.base:Base.__init__
    action: wrap
    impl: hpu_runtime.models.transformers_backend.scaling:tabulate_angles
    vllm: ">=0.14"
    phase: load_general_plugins
    reason: >-
      With dynamic scaling, transformers picks the frequencies by the batch's longest sequence, so
      one request would change the others' answers.
    proof: tests/hpu_runtime/models/test_transformers_backend.py::test_scaling_ignores_the_batch

  - id: transformers-logits
    target: vllm.model_executor.models.transformers.causal:CausalMixin.__init__
    action: wrap
    impl: hpu_runtime.models.transformers_backend.head:follow_head
    vllm: ">=0.14,<0.35"
    phase: load_general_plugins
    reason: >-
      Upstream leaves out Granite's scale on the logits, and before 0.28 Gemma's cap, so logprobs
      and random sampling would be wrong.
    proof: tests/hpu_runtime/models/test_transformers_backend.py::test_scaled_logits

  # ---- Served or refused ----

  - id: config-reviewed-as-given
    target: vllm.config.vllm:VllmConfig.__post_init__
    action: wrap
    impl: hpu_runtime.platform.review:review_as_given
    vllm: "*"
    phase: register
    reason: >-
      The platform's hooks come after vLLM has filled in options itself, too late to tell which ones
      the user gave.
    proof: tests/hpu_runtime/platform/test_options.py::test_option_without_effect_warns

  - id: request-checked-against-model
    target: vllm.v1.engine.input_processor:InputProcessor.process_inputs
    action: wrap
    impl: hpu_runtime.platform.requests:check_against_vocabulary
    vllm: ">=0.14"
    phase: load_general_plugins
    reason: >-
      A token beyond the model's vocabulary would end the engine, and some options together leave no
      token to sample. The platform's own hook does not know the model.
    proof: tests/hpu_runtime/platform/test_requests.py::test_request_without_a_choice_is_refused

  - id: architectures-refused-by-name
    target: vllm.model_executor.models.registry:_ModelRegistry.inspect_model_cls
    action: wrap
    impl: hpu_runtime.architectures.refusals:before_import
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: >-
      It imports a model's code before any platform is asked, and that code may need a GPU's
      packages.
    proof: tests/hpu_runtime/architectures/test_refusals.py::test_code_for_gpus

  - id: missing-keys-explained
    target: vllm.config.model:ModelConfig._try_verify_and_update_model_config
    action: wrap
    impl: hpu_runtime.architectures.failures:while_configuring
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: A key that the checkpoint's configuration lacks gives a bare AttributeError.
    proof: tests/hpu_runtime/architectures/test_refusals.py::test_a_key_that_is_missed_before_loading

  # ---- Faults of vLLM's own ----

  - id: corrupted-request-fails
    target: vllm.v1.core.sched.scheduler:Scheduler.update_from_output
    action: wrap
    impl: hpu_runtime.mends.corrupted:update_from_output
    vllm: ">=0.14"
    phase: load_general_plugins
    reason: A request whose logits are NaN would go on, and return noise as a success.
    proof: tests/hpu_runtime/test_overflow.py::test_the_request_that_overflows_fails

  - id: bert-pooler-whole
    target: vllm.model_executor.models.bert:BertPooler.__init__
    action: edit
    edits:
      - old: "self.dense(x), activation=LambdaPoolerActivation(self.act_fn)"
        new: "self.act_fn(self.dense(x))"
    vllm: ">=0.26,<0.31"
    phase: load_general_plugins
    reason: A request with use_activation off would also lose the tanh before the classifier.
    proof: tests/hpu_runtime/heads/test_pooling.py::test_raw_scores_keep_the_pooler_s_layers[bert]

  - id: modernbert-pooler-whole
    target: vllm.model_executor.models.modernbert:ModernBertPooler.__init__
    action: edit
    edits:
      - old: "self.dense(x), activation=LambdaPoolerActivation(lambda x: self.norm(self.act(x)))"
        new: "self.norm(self.act(self.dense(x)))"
    vllm: ">=0.26,<0.31"
    phase: load_general_plugins
    reason: A request with use_activation off would also lose the GELU and the norm before the classifier.
    proof: tests/hpu_runtime/heads/test_pooling.py::test_raw_scores_keep_the_pooler_s_layers[modernbert]

  - id: mla-cache-scales-found
    target: vllm.model_executor.model_loader.weight_utils:maybe_remap_kv_scale_name
    action: wrap
    impl: hpu_runtime.mends.cache_scales:find_in_mla_too
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: It drops the scales that compressed-tensors stores for an MLA layer's cache.
    proof: tests/hpu_runtime/quantization/test_fp8_cache.py::test_latent_attention

  - id: gemma4-unused-norms
    target: vllm.model_executor.models.gemma4:Gemma4Model.load_weights
    action: wrap
    impl: hpu_runtime.mends.gemma:without_unused_norms
    vllm: ">=0.26,<0.30"
    phase: load_general_plugins
    reason: It demands a key norm for layers that never use one, and transformers saves none.
    proof: tests/hpu_runtime/models/test_families.py::test_agrees_with_transformers[gemma4_text]

  - id: gemma3-flat-tower
    target: vllm.model_executor.models.gemma3_mm:Gemma3ForConditionalGeneration.load_weights
    action: wrap
    impl: hpu_runtime.mends.gemma:with_flat_tower
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: It does not know the names under which transformers now saves the image tower.
    proof: tests/hpu_runtime/inputs/test_images.py::test_gemma3

  - id: processor-error-has-cause
    target: vllm.multimodal.processing.context:InputProcessingContext.call_hf_processor
    action: wrap
    impl: hpu_runtime.mends.processor_errors:with_cause
    vllm: ">=0.26,<0.35"
    phase: load_general_plugins
    reason: Its message for an image that the model's processor turns down leaves out why.
    proof: tests/hpu_runtime/inputs/test_images.py::test_server

  - id: gpu-packages-probed-quietly
    target: vllm.utils.import_utils:_has_module
    action: wrap
    impl: hpu_runtime.mends.probes:quietly
    vllm: ">=0.26"
    phase: register
    reason: >-
      Every start would log errors about Triton's kernels and torchcodec, which nothing here needs.
    proof: tests/hpu_runtime/test_server.py::TestTrainedModel::test_the_log_has_no_alarms

  - id: offload-only-computed
    target: vllm.distributed.kv_transfer.kv_connector.v1.offloading.scheduler:OffloadingConnectorScheduler._calc_num_offloadable_tokens
    action: wrap
    impl: hpu_runtime.mends.offloading:offloadable_tokens
    vllm: ">=0.26,<0.30"
    phase: load_general_plugins
    reason: >-
      A finished request is stored up to its last token, which was never computed, and in 0.26 so is
      all of a cancelled one. That poisons the host's cache, or fails an assertion.
    proof: tests/hpu_runtime/connectors/test_offloading.py::test_only_computed_tokens_are_stored

  - id: grammar-ends-with-any-stop-token
    target: vllm.v1.structured_output:StructuredOutputManager._create_grammar
    action: wrap
    impl: hpu_runtime.mends.grammar_ends:create_grammar
    vllm: ">=0.35"
    phase: load_general_plugins
    reason: >-
      A finished grammar allows only the tokenizer's end token, which many chat models never write.
      Later releases mend that for xgrammar alone.
    proof: tests/hpu_runtime/mends/test_grammar_ends.py::test_any_stop_token_ends_a_grammar[guidance]

  - id: grammar-ends-before-static
    target: vllm.v1.structured_output:StructuredOutputManager._create_grammar
    action: wrap
    impl: hpu_runtime.mends.grammar_ends:create_grammar_before_0_35
    vllm: ">=0.14,<0.35"
    phase: load_general_plugins
    reason: The same, while the function is a method.
    proof: tests/hpu_runtime/mends/test_grammar_ends.py::test_any_stop_token_ends_a_grammar[guidance]

  - id: model-end-tokens-stop
    target: vllm.sampling_params:SamplingParams.update_from_generation_config
    action: edit
    edits:
      - old: self.stop_token_ids = list(eos_ids)
        new: |
          self.stop_token_ids = list(eos_ids)
          self._stop_token_ids_set = frozenset(eos_ids)
    vllm: ">=0.35"
    phase: load_general_plugins
    reason: >-
      The set that the scheduler reads is made again only when a request is sent to another process.
      An engine in the caller's process writes on past the model's own end tokens.
    proof: tests/hpu_runtime/mends/test_grammar_ends.py::test_any_stop_token_ends_a_grammar[xgrammar]

  - id: shutdown-fails-open-requests
    target: vllm.v1.engine.async_llm:AsyncLLM.shutdown
    action: wrap
    impl: hpu_runtime.mends.shutdown:fail_open_requests
    vllm: ">=0.18,<0.36"
    phase: load_general_plugins
    reason: >-
      It may cancel the output handler before that has seen the engine end. Open requests then hang,
      and the server with them.
    proof: tests/hpu_runtime/mends/test_shutdown.py::test_open_request_fails

  - id: shutdown-without-traceback
    target: vllm.v1.engine.async_llm:AsyncLLM.shutdown
    action: wrap
    impl: hpu_runtime.mends.shutdown:expect_engine_to_end
    vllm: ">=0.18,<0.35"
    phase: load_general_plugins
    reason: If the output handler does see the engine end, it logs that as a failure.
    proof: tests/hpu_runtime/mends/test_shutdown.py::test_the_end_is_not_logged_as_a_failure

  - id: queue-writer-collectable
    target: vllm.distributed.device_communicators.shm_broadcast:MessageQueue.__init__
    action: wrap
    impl: hpu_runtime.mends.queues:writer
    vllm: "<0.32"
    phase: load_general_plugins
    reason: >-
      A queue never closes its sockets, so a program that has shut down an engine of several workers
      can hang in the garbage collector.
    proof: tests/hpu_runtime/mends/test_queues.py::test_queues_in_a_cycle_are_collected

  - id: queue-reader-collectable
    target: vllm.distributed.device_communicators.shm_broadcast:MessageQueue.create_from_handle
    action: wrap
    impl: hpu_runtime.mends.queues:reader
    vllm: "<0.32"
    phase: load_general_plugins
    reason: A queue's reading end hangs the garbage collector, as its writing end does.
    proof: tests/hpu_runtime/mends/test_queues.py::test_queues_in_a_cycle_are_collected

  - id: config-keys-completed
    target: vllm.transformers_utils.config:get_config
    action: wrap
    impl: hpu_runtime.mends.config_keys:completed
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: >-
      vLLM's models read keys that a configuration saved by transformers lacks. Some then fail, and
      others, such as Ministral 3, give wrong answers.
    proof: tests/hpu_runtime/mends/test_models.py::test_ministral_3

  - id: yarn-scale-as-stated
    target: vllm.model_executor.layers.rotary_embedding:get_rope
    action: wrap
    impl: hpu_runtime.mends.rotary_scale:with_stated_scale
    vllm: ">=0.26,<0.30"
    phase: load_general_plugins
    reason: It drops the keys that set YaRN's scale, such as Ministral 3's `mscale`.
    proof: tests/hpu_runtime/mends/test_models.py::test_ministral_3

  - id: phimoe-head-bias
    target: vllm.model_executor.models.phimoe:PhiMoEForCausalLM.compute_logits
    action: edit
    edits:
      - old: '(self.lm_head, hidden_states)'
        new: '(self.lm_head, hidden_states, self.lm_head.bias)'
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: It loads the head's bias, and never adds it.
    proof: tests/hpu_runtime/mends/test_models.py::test_phimoe

  - id: phimoe-without-biases
    target: vllm.model_executor.models.phimoe:PhiMoEForCausalLM.load_weights
    action: wrap
    impl: hpu_runtime.mends.phimoe:with_absent_biases
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: It demands the biases that a configuration can switch off.
    proof: tests/hpu_runtime/mends/test_models.py::test_phimoe_without_biases

  - id: apertus-activation-dtype
    target: vllm.model_executor.models.apertus:ApertusMLP.__init__
    action: edit
    edits:
      - old: 'XIELU()'
        new: 'XIELU(dtype=torch.get_default_dtype())'
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: It keeps the activation's parameters in bfloat16, whatever the model's dtype.
    proof: tests/hpu_runtime/mends/test_models.py::test_apertus

  - id: gemma3n-embeddings-of-layers
    target: vllm.model_executor.models.gemma3n:Gemma3nForCausalLM.forward
    action: wrap
    impl: hpu_runtime.mends.gemma:with_embeddings_of_layers
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: >-
      Only the class with images looks up each layer's own embeddings. The text class leaves them
      out.
    proof: tests/hpu_runtime/mends/test_models.py::test_gemma_3n

  - id: mimo-window-as-transformers
    target: vllm.model_executor.models.mimo_v2:MiMoV2FlashDecoderLayer.__init__
    action: edit
    edits:
      - old: 'config.sliding_window_size'
        new: 'config.sliding_window'
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: The key that it reads leaves out the query's own token, which transformers counts.
    proof: tests/hpu_runtime/models/test_families.py::test_mimo

  - id: granite-hybrid-stages
    target: vllm.model_executor.models.granitemoehybrid:GraniteMoeHybridModel.load_weights
    action: edit
    edits:
      - old: "for n, p in weights:"
        new: "for n, p in (each for each in weights if not is_pp_missing_parameter(each[0], self)):"
    vllm: ">=0.26,<0.35"
    phase: load_general_plugins
    reason: It fails on the weights of another pipeline stage's layers.
    proof: tests/hpu_runtime/recurrent/test_hybrids.py::test_two_stages

  - id: granite-hybrid-own-layers
    target: vllm.model_executor.models.granitemoehybrid:GraniteMoeHybridModel.forward
    action: edit
    edits:
      - old: enumerate(self.layers)
        new: "enumerate(list(self.layers)[self.start_layer : self.end_layer])"
    vllm: ">=0.26,<0.34"
    phase: load_general_plugins
    reason: It calls the stand-ins for another pipeline stage's layers.
    proof: tests/hpu_runtime/recurrent/test_hybrids.py::test_two_stages

  - id: laguna-routing-bias
    target: vllm.model_executor.models.laguna:LagunaModel.load_weights
    action: wrap
    impl: hpu_runtime.mends.laguna:with_routing_bias
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: It passes over the checkpoint's routing bias.
    proof: tests/hpu_runtime/mends/test_models.py::test_laguna

  - id: gemma3n-unused-norms
    target: vllm.model_executor.models.gemma3n:Gemma3nTextModel.load_weights
    action: wrap
    impl: hpu_runtime.mends.gemma:without_unused_norms
    vllm: ">=0.26,<0.30"
    phase: load_general_plugins
    reason: >-
      It demands the norms of keys in layers that make none, and transformers saves none for those.
    proof: tests/hpu_runtime/mends/test_models.py::test_gemma_3n

  - id: nemotron-embedding-name
    target: vllm.model_executor.models.nemotron_h:NemotronHForCausalLM.load_weights
    action: wrap
    impl: hpu_runtime.mends.nemotron:with_either_embedding_name
    vllm: ">=0.26,<0.31"
    phase: load_general_plugins
    reason: It does not know the name under which these releases' transformers saves the embedding.
    proof: tests/hpu_runtime/ops/test_moe_models.py::test_experts_without_a_gate

  - id: bloom-tanh-gelu
    target: vllm.model_executor.models.bloom:BloomMLP.__init__
    action: edit
    edits:
      - old: 'get_act_fn("gelu")'
        new: 'get_act_fn("gelu_pytorch_tanh")'
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: The model was trained with the tanh form of GELU, and vLLM takes the exact one.
    proof: tests/hpu_runtime/mends/test_models.py::test_bloom

  - id: lfm2-untied-head
    target: vllm.model_executor.models.lfm2:Lfm2ForCausalLM.__init__
    action: edit
    edits:
      - old: self.lm_head.tie_weights(self.model.embed_tokens)
        new: self.lm_head.tie_weights(self.model.embed_tokens) if config.tie_word_embeddings
          else self.lm_head
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: It ties the head to the embedding, even where the checkpoint has a head of its own.
    proof: tests/hpu_runtime/mends/test_models.py::test_lfm2_with_a_head_of_its_own[Lfm2ForCausalLM]

  - id: lfm2-moe-untied-head
    target: vllm.model_executor.models.lfm2_moe:Lfm2MoeForCausalLM.__init__
    action: edit
    edits:
      - old: self.lm_head.tie_weights(self.model.embed_tokens)
        new: self.lm_head.tie_weights(self.model.embed_tokens) if config.tie_word_embeddings
          else self.lm_head
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: It ties the head to the embedding, even where the checkpoint has a head of its own.
    proof: tests/hpu_runtime/mends/test_models.py::test_lfm2_with_a_head_of_its_own[Lfm2MoeForCausalLM]

  # ---- What the engine asks of a worker ----

  - id: worker-kv-cache-configs
    target: vllm.v1.worker.worker_base:WorkerBase.get_kv_cache_layer_configs
    action: replace
    impl: hpu_runtime.compat.cache:layer_configs
    vllm: ">=0.35"
    phase: load_general_plugins
    reason: The engine asks a worker for its layers' cache configs, and the default raises.
    proof: tests/hpu_runtime/test_engine.py::test_greedy_output_equals_transformers

  - id: worker-kv-cache-spec
    target: vllm.v1.worker.worker_base:WorkerBase.get_kv_cache_spec
    action: replace
    impl: hpu_runtime.compat.cache:layer_specs_before_0_35
    vllm: "<0.35"
    phase: load_general_plugins
    reason: The engine asks a worker for its layers' cache specs, and the default raises.
    proof: tests/hpu_runtime/test_engine.py::test_greedy_output_equals_transformers

  - id: worker-initialize-cache
    target: vllm.v1.worker.worker_base:WorkerBase.initialize_cache
    action: noop
    vllm: "<0.18"
    phase: load_general_plugins
    reason: The engine announces the block count in a call of its own, which raises by default.
    proof: tests/hpu_runtime/test_engine.py::test_greedy_output_equals_transformers

  # ---- Older releases: the scheduler and the outputs ----

  - id: requests-resume-in-place
    target: hpu_runtime.compat.scheduler:arrivals
    action: replace
    impl: hpu_runtime.compat.scheduler:arrivals_before_0_34
    vllm: "<0.34"
    phase: load_general_plugins
    reason: A preempted request comes back in resumed_req_ids, not as a new request.
    proof: tests/hpu_runtime/test_engine.py::test_preemption

  - id: cached-images-keep-pixels
    target: vllm.multimodal.utils:strip_covered_mm_data
    action: replace
    impl: hpu_runtime.compat.scheduler:whole_media_before_0_34
    vllm: ">=0.29,<0.34"
    phase: load_general_plugins
    reason: >-
      An image in a cached prefix reaches the worker without its pixels. The engine ends if the
      request is preempted and must encode the image after all.
    proof: tests/hpu_runtime/engine/test_resets.py::test_a_cached_image_is_encoded_after_all

  - id: scheduler-first-protocol
    target: vllm.config.vllm:VllmConfig.use_v2_model_runner
    action: replace
    impl: hpu_runtime.compat.config:use_v2_model_runner_before_0_34
    vllm: ">=0.22,<0.34"
    phase: load_general_plugins
    reason: Where Triton is installed, vLLM would configure itself for its second GPU runner.
    proof: tests/hpu_runtime/platform/test_config.py::test_second_gpu_runner_is_not_assumed

  - id: grammar-masks-packed
    target: hpu_runtime.compat.scheduler:grammar_masks
    action: replace
    impl: hpu_runtime.compat.scheduler:grammar_masks_before_0_33
    vllm: ">=0.26,<0.33"
    phase: load_general_plugins
    reason: A request has one mask for each of its drafts, not for each that it could have.
    proof: tests/hpu_runtime/speculation/test_drafters.py::test_grammars_hold

  - id: output-request-index
    target: hpu_runtime.compat.outputs:new_output
    action: replace
    impl: hpu_runtime.compat.outputs:new_output_before_0_34
    vllm: "<0.34"
    phase: load_general_plugins
    reason: ModelRunnerOutput requires req_id_to_index.
    proof: tests/hpu_runtime/test_engine.py::test_greedy_output_equals_transformers

  - id: warm-up-time-in-seconds
    target: hpu_runtime.compat.outputs:warm_up_time
    action: replace
    impl: hpu_runtime.compat.outputs:warm_up_time_before_0_20
    vllm: "<0.20"
    phase: load_general_plugins
    reason: compile_or_warm_up_model returns a number, not CompilationTimes.
    proof: tests/hpu_runtime/test_engine.py::test_greedy_output_equals_transformers

  # ---- Older releases: settings ----

  - id: masked-tokens-absent
    target: hpu_runtime.compat.config:masked_tokens
    action: noop
    vllm: "<0.35"
    phase: load_general_plugins
    reason: ModelConfig has no masked_token_ids.
    proof: tests/hpu_runtime/test_engine.py::test_greedy_output_equals_transformers

  - id: memory-share-always-set
    target: hpu_runtime.compat.config:memory_share
    action: replace
    impl: hpu_runtime.compat.config:memory_share_before_0_34
    vllm: "<0.34"
    phase: load_general_plugins
    reason: gpu_memory_utilization has a default of its own, and no resolved form.
    proof: tests/hpu_runtime/test_engine.py::test_greedy_output_equals_transformers

  - id: sampling-masks-absent
    target: hpu_runtime.compat.outputs:sampling_mask_writer
    action: noop
    vllm: "<0.28"
    phase: load_general_plugins
    reason: ModelConfig has no return_sampling_mask.
    proof: tests/hpu_runtime/test_engine.py::test_greedy_output_equals_transformers

  - id: raise-on-nan-absent
    target: hpu_runtime.compat.config:raises_on_nan
    action: noop
    vllm: "<0.28"
    phase: load_general_plugins
    reason: There is no VLLM_RAISE_ON_LOGIT_NANS.
    proof: tests/hpu_runtime/test_engine.py::test_greedy_output_equals_transformers

  - id: assigned-cards-absent
    target: hpu_runtime.compat.config:assigned_cards
    action: noop
    vllm: "<0.24"
    phase: load_general_plugins
    reason: ParallelConfig has no assigned_physical_gpu_ids.
    proof: tests/hpu_runtime/test_engine.py::test_greedy_output_equals_transformers

  - id: load-time-schemes-absent
    target: hpu_runtime.compat.config:quantizes_on_load
    action: noop
    vllm: "<0.20"
    phase: register
    reason: ModelConfig has no quantization_config.
    proof: tests/hpu_runtime/platform/test_features.py::test_fp8

  - id: logprob-token-ids-absent
    target: hpu_runtime.compat.config:logprob_tokens
    action: noop
    vllm: "<0.20"
    phase: load_general_plugins
    reason: SamplingParams has no logprob_token_ids.
    proof: tests/hpu_runtime/test_engine.py::test_greedy_output_equals_transformers

  - id: distributed-timeout-absent
    target: hpu_runtime.compat.config:distributed_timeout
    action: noop
    vllm: "<0.18"
    phase: load_general_plugins
    reason: ParallelConfig has no distributed_timeout_seconds.
    proof: tests/hpu_runtime/test_engine.py::test_greedy_output_equals_transformers

  - id: block-size-unset-is-none
    target: hpu_runtime.compat.config:block_size_is_chosen
    action: replace
    impl: hpu_runtime.compat.config:block_size_is_chosen_before_0_18
    vllm: "<0.18"
    phase: register
    reason: CacheConfig has no user_specified_block_size.
    proof: tests/hpu_runtime/platform/test_config.py::test_bare_config

  # ---- Older releases: layers and caches ----

  - id: offload-chunks-were-blocks
    target: hpu_runtime.compat.connector:host_chunks
    action: replace
    impl: hpu_runtime.compat.connector:host_chunks_before_0_30
    vllm: ">=0.26,<0.30"
    phase: load_general_plugins
    reason: CPUOffloadingSpec counts its chunks in num_blocks.
    proof: tests/hpu_runtime/connectors/test_offloading.py::test_evicted_prefix_comes_back

  - id: moe-runner-takes-layer
    target: hpu_runtime.compat.experts:entry_of
    action: replace
    impl: hpu_runtime.compat.experts:entry_of_before_0_24
    vllm: ">=0.20,<0.24"
    phase: load_general_plugins
    reason: The runner does not hold the experts, and takes their layer as an argument.
    proof: tests/hpu_runtime/ops/test_moe.py::test_top_k

  - id: page-tokens-in-spec
    target: hpu_runtime.compat.cache:page_tokens
    action: replace
    impl: hpu_runtime.compat.cache:page_tokens_before_0_35
    vllm: "<0.35"
    phase: load_general_plugins
    reason: A cache group has one spec, which holds its block size.
    proof: tests/hpu_runtime/test_engine.py::test_greedy_output_equals_transformers

  - id: page-copies-absent
    target: hpu_runtime.compat.cache:page_copies
    action: noop
    vllm: "<0.26"
    phase: load_general_plugins
    reason: The scheduler never asks for a copy of a block.
    proof: tests/hpu_runtime/test_engine.py::test_greedy_output_equals_transformers

  - id: delta-rule-unscaled
    target: hpu_runtime.compat.recurrent:largest_beta
    action: replace
    impl: hpu_runtime.compat.recurrent:largest_beta_before_scaling
    vllm: ">=0.22,<0.35"
    phase: load_general_plugins
    reason: The gated delta rule has no beta_scale.
    proof: tests/hpu_runtime/recurrent/test_hybrids.py::test_delta_rule

  - id: states-cached-by-step
    target: hpu_runtime.compat.recurrent:keep_states_by_step
    action: replace
    impl: hpu_runtime.compat.recurrent:keep_states_by_step_with_modes
    vllm: ">=0.26,<0.35"
    phase: register
    reason: By default, vLLM expects Mamba 2 to store a state at every block boundary inside a step.
    proof: tests/hpu_runtime/recurrent/test_hybrids.py::test_mamba

  - id: states-never-inside-a-step
    target: vllm.model_executor.layers.mamba.mamba_mixer2:MambaMixer2.get_kv_cache_spec
    action: wrap
    impl: hpu_runtime.recurrent.mamba:spec_without_checkpoints
    vllm: ">=0.32,<0.35"
    phase: load_general_plugins
    reason: >-
      It promises the scheduler a state from inside a step, which the prefix cache would then hand
      out unwritten.
    proof: tests/hpu_runtime/recurrent/test_hybrids.py::test_mamba

  - id: load-time-scheme-always-rounds
    target: hpu_runtime.compat.quantization:load_time_scheme
    action: replace
    impl: hpu_runtime.compat.quantization:load_time_scheme_always_rounding
    vllm: ">=0.32,<0.34"
    phase: load_general_plugins
    reason: A scheme does not say that its activations are quantized. They always are.
    proof: tests/hpu_runtime/quantization/test_checkpoints.py::test_quantizing_while_loading

  - id: load-time-scheme-of-instance
    target: hpu_runtime.compat.quantization:load_time_scheme
    action: replace
    impl: hpu_runtime.compat.quantization:load_time_scheme_of_instance
    vllm: ">=0.30,<0.32"
    phase: load_general_plugins
    reason: The configuration is asked about a layer, not its class, and always quantizes activations.
    proof: tests/hpu_runtime/quantization/test_checkpoints.py::test_quantizing_while_loading

  - id: load-time-scheme-by-kind
    target: hpu_runtime.compat.quantization:load_time_scheme
    action: replace
    impl: hpu_runtime.compat.quantization:load_time_scheme_by_kind
    vllm: ">=0.26,<0.30"
    phase: load_general_plugins
    reason: The configuration cannot say what it would do with a layer without building the method.
    proof: tests/hpu_runtime/quantization/test_checkpoints.py::test_quantizing_while_loading

  - id: cache-bound-per-virtual-engine
    target: hpu_runtime.compat.cache:bind_cache
    action: replace
    impl: hpu_runtime.compat.cache:bind_cache_before_0_19
    vllm: "<0.19"
    phase: load_general_plugins
    reason: A layer keeps a list of caches, one for each virtual engine.
    proof: tests/hpu_runtime/test_engine.py::test_greedy_output_equals_transformers

  - id: cache-read-per-virtual-engine
    target: hpu_runtime.compat.cache:cache_of
    action: replace
    impl: hpu_runtime.compat.cache:cache_of_before_0_19
    vllm: "<0.19"
    phase: load_general_plugins
    reason: A layer keeps a list of caches, one for each virtual engine.
    proof: tests/hpu_runtime/attention/test_layer.py::test_layers_share_one_graph

  - id: attention-layer-module
    target: vllm.model_executor.layers.attention.attention
    action: alias
    to: vllm.attention.layer
    vllm: ">=0.14,<0.16"
    phase: register
    reason: The module of the Attention layer had another name.
    proof: tests/hpu_runtime/attention/test_layer.py::test_direct_call

  - id: fp8-kernel-module
    target: vllm.model_executor.kernels.linear.fp8.base
    action: alias
    to: vllm.model_executor.kernels.linear.scaled_mm.ScaledMMLinearKernel
    vllm: ">=0.20,<0.36"
    phase: register
    reason: The module of the FP8 kernels had another name.
    proof: tests/hpu_runtime/quantization/test_fp8_linear.py::test_tensor_scales

  - id: fp8-kernel-class
    target: vllm.model_executor.kernels.linear.fp8.base:Fp8LinearKernel
    action: alias
    to: vllm.model_executor.kernels.linear.scaled_mm.ScaledMMLinearKernel:FP8ScaledMMLinearKernel
    vllm: ">=0.20,<0.36"
    phase: register
    reason: The base class of the FP8 kernels had another name.
    proof: tests/hpu_runtime/quantization/test_fp8_linear.py::test_tensor_scales

  - id: fp8-kernel-config
    target: vllm.model_executor.kernels.linear.fp8.base:Fp8LinearLayerConfig
    action: alias
    to: vllm.model_executor.kernels.linear.scaled_mm.ScaledMMLinearKernel:FP8ScaledMMLinearLayerConfig
    vllm: ">=0.20,<0.36"
    phase: register
    reason: The class of an FP8 layer's configuration had another name.
    proof: tests/hpu_runtime/quantization/test_fp8_linear.py::test_tensor_scales

  - id: fp8-block-kernel-module
    target: vllm.model_executor.kernels.linear.fp8.block_base
    action: alias
    to: vllm.model_executor.kernels.linear.scaled_mm.BlockScaledMMLinearKernel
    vllm: ">=0.20,<0.36"
    phase: register
    reason: The module of the block FP8 kernels had another name.
    proof: tests/hpu_runtime/quantization/test_fp8_linear.py::test_block_scales

  - id: fp8-block-kernel-class
    target: vllm.model_executor.kernels.linear.fp8.block_base:Fp8BlockLinearKernel
    action: alias
    to: vllm.model_executor.kernels.linear.scaled_mm.BlockScaledMMLinearKernel:Fp8BlockScaledMMLinearKernel
    vllm: ">=0.20,<0.36"
    phase: register
    reason: The base class of the block FP8 kernels had another name.
    proof: tests/hpu_runtime/quantization/test_fp8_linear.py::test_block_scales

  - id: media-asked-of-registry
    target: hpu_runtime.compat.multimodal:takes_media
    action: replace
    impl: hpu_runtime.compat.multimodal:takes_media_before_0_31
    vllm: ">=0.26,<0.31"
    phase: register
    reason: ModelConfig has no supports_multimodal_inputs.
    proof: tests/hpu_runtime/inputs/test_images.py::test_qwen

  - id: media-dummy-from-registry
    target: hpu_runtime.compat.media:largest_item
    action: replace
    impl: hpu_runtime.compat.media:largest_item_from_registry
    vllm: ">=0.26,<0.31"
    phase: load_general_plugins
    reason: The encoder's budget makes no dummy inputs.
    proof: tests/hpu_runtime/inputs/test_images.py::test_qwen

  - id: pixels-normalized-by-model
    target: hpu_runtime.compat.media:tower_input
    action: replace
    impl: hpu_runtime.compat.media:tower_input_normalized_by_model
    vllm: ">=0.28,<0.30"
    phase: load_general_plugins
    reason: Qwen's pixels arrive raw, and are normalized outside the tower that we call.
    proof: tests/hpu_runtime/inputs/test_images.py::test_qwen

  - id: pixtral-own-attention
    target: vllm.model_executor.models.pixtral:Attention.forward
    action: replace
    impl: hpu_runtime.attention.rotated_towers:pixtral_before_0_29
    vllm: ">=0.26,<0.29"
    phase: load_general_plugins
    reason: It multiplies complex numbers, and calls torch's attention with a mask over all patches.
    proof: tests/hpu_runtime/inputs/test_towers.py::test_answers[pixtral]

  - id: pixtral-segments-as-mask
    target: hpu_runtime.compat.media:pixtral_segments
    action: replace
    impl: hpu_runtime.compat.media:pixtral_segments_as_mask
    vllm: ">=0.26,<0.29"
    phase: load_general_plugins
    reason: Pixtral's layers take a mask, and no lengths.
    proof: tests/hpu_runtime/inputs/test_towers.py::test_answers[pixtral]

  - id: pixtral-layers-compiled
    target: hpu_runtime.compat.media:attends_in_tower
    action: replace
    impl: hpu_runtime.compat.media:attends_in_tower_before_0_29
    vllm: ">=0.26,<0.29"
    phase: load_general_plugins
    reason: Pixtral's layers have no MMEncoderAttention by which to find them.
    proof: tests/hpu_runtime/inputs/test_towers.py::test_pixtrals_layers_are_compiled

  - id: kimi-positions-added-here
    target: hpu_runtime.compat.media:kimi_patches
    action: replace
    impl: hpu_runtime.compat.media:kimi_patches_before_0_27
    vllm: ">=0.26,<0.27"
    phase: load_general_plugins
    reason: Kimi K2.5's embedding of patches cannot be given their positions.
    proof: tests/hpu_runtime/inputs/test_towers.py::test_answers[kimi_k25]

  - id: ovis-images-of-unlike-grids-in-call
    target: vllm.model_executor.models.ovis:OvisMultiModalProcessor._call_hf_processor
    action: edit
    edits:
      - old: torch.tensor(indicator_tokens)
        new: list(map(torch.tensor, indicator_tokens))
    vllm: ">=0.26,<0.29"
    phase: load_general_plugins
    reason: It stacks the marks of a prompt's images, which fails unless they have as many tiles.
    proof: tests/hpu_runtime/inputs/test_towers.py::test_answers[ovis2]

  - id: media-updates-absent
    target: hpu_runtime.compat.multimodal:input_updates
    action: noop
    vllm: ">=0.26,<0.33"
    phase: load_general_plugins
    reason: A request keeps its inputs until it ends.
    proof: tests/hpu_runtime/inputs/test_images.py::test_qwen

  - id: second-segment-open-ended
    target: hpu_runtime.compat.multimodal:second_segment
    action: replace
    impl: hpu_runtime.compat.multimodal:second_segment_before_0_33
    vllm: ">=0.26,<0.33"
    phase: load_general_plugins
    reason: A pair's token types are given by the second segment's start alone.
    proof: tests/hpu_runtime/heads/test_pooling.py::test_cross_encoder

  - id: lora-embedding-slots-as-offsets
    target: hpu_runtime.compat.lora:embedding_indices
    action: replace
    impl: hpu_runtime.compat.lora:embedding_indices_before_0_36
    vllm: ">=0.26,<0.36"
    phase: load_general_plugins
    reason: The adapted embedding reads each token's offset into the joined tables, not its slot.
    proof: tests/hpu_runtime/inputs/test_lora.py::test_adapters_share_a_batch

  - id: prompt-embeddings-whole
    target: hpu_runtime.compat.scheduler:first_embedded
    action: replace
    impl: hpu_runtime.compat.scheduler:first_embedded_before_0_36
    vllm: "<0.36"
    phase: load_general_plugins
    reason: A request brings all of its embeddings, and no offset.
    proof: tests/hpu_runtime/inputs/test_embeddings.py::test_chunks_and_preemption

  - id: logprobs-in-each-output
    target: hpu_runtime.compat.outputs:drop_tokens
    action: replace
    impl: hpu_runtime.compat.outputs:drop_tokens_before_0_36
    vllm: "<0.36"
    phase: load_general_plugins
    reason: Each request's output carries its own logprobs, which must go with its tokens.
    proof: tests/hpu_runtime/test_overflow.py::test_the_request_that_overflows_fails

  - id: mamba-projection-whole
    target: hpu_runtime.compat.recurrent:projection_is_split
    action: noop
    vllm: "<0.36"
    phase: load_general_plugins
    reason: Mamba 2's input projection is always one layer.
    proof: tests/hpu_runtime/recurrent/test_hybrids.py::test_mamba

  - id: lora-embedding-offsets-in-rows
    target: hpu_runtime.compat.lora:embedding_offsets
    action: replace
    impl: hpu_runtime.compat.lora:embedding_offsets_in_second_row
    vllm: ">=0.26,<0.29"
    phase: load_general_plugins
    reason: The adapted embedding reads its offsets from the second of two rows.
    proof: tests/hpu_runtime/inputs/test_lora.py::test_adapters_share_a_batch

  - id: processors-follow-rows
    target: hpu_runtime.compat.processors:FOLLOW_SLOTS
    action: set
    value: false
    vllm: ">=0.26,<0.34"
    phase: load_general_plugins
    reason: A logits processor is told how the batch's rows change.
    proof: tests/hpu_runtime/heads/test_processors.py::test_each_request_gets_its_own_treatment

  - id: processors-first-loader
    target: hpu_runtime.compat.processors:classes
    action: replace
    impl: hpu_runtime.compat.processors:classes_before_0_34
    vllm: ">=0.26,<0.34"
    phase: load_general_plugins
    reason: Logits processors have the first model runner's interface.
    proof: tests/hpu_runtime/heads/test_processors.py::test_each_request_gets_its_own_treatment

  - id: transfers-cannot-fail
    target: hpu_runtime.compat.connector:finish_transfers
    action: replace
    impl: hpu_runtime.compat.connector:finish_transfers_before_0_30
    vllm: ">=0.26,<0.30"
    phase: load_general_plugins
    reason: A connector reports a failed load by its blocks alone.
    proof: tests/hpu_runtime/connectors/test_offloading.py::test_evicted_prefix_comes_back

  - id: lora-mapper-unstacked
    target: hpu_runtime.compat.lora:renames_of
    action: replace
    impl: hpu_runtime.compat.lora:renames_of_before_0_29
    vllm: ">=0.26,<0.29"
    phase: load_general_plugins
    reason: The method had another name.
    proof: tests/hpu_runtime/inputs/test_lora.py::test_transformers_backend

  - id: preserved-parameters-absent
    target: hpu_runtime.compat.config:preserved_parameters
    action: noop
    vllm: "<0.31"
    phase: load_general_plugins
    reason: ModelConfig has no sleep_preserve_parameter_names.
    proof: tests/hpu_runtime/test_engine.py::test_greedy_output_equals_transformers

  - id: aria-refused
    target: hpu_runtime.compat.models:REFUSED
    action: extend
    value:
      AriaForConditionalGeneration: {cause: vLLM before 0.31 cannot load its experts}
    vllm: ">=0.26,<0.31"
    phase: register
    reason: These releases cannot load Aria's experts.
    proof: tests/hpu_runtime/architectures/test_refusals.py::test_aria_on_older_releases

  - id: emu3-images-refused
    target: hpu_runtime.compat.models:REFUSED
    action: extend
    value:
      Emu3ForConditionalGeneration:
        cause: its answers about images are wrong in vLLM 0.26, and known to be right only from 0.36
        instead: --language-model-only
    vllm: ">=0.26,<0.36"
    phase: register
    reason: Emu3's answers about images are wrong on 0.26, for a cause that is not known.
    proof: tests/hpu_runtime/architectures/test_refusals.py::test_emu3_on_older_releases

  # ---- Features that older releases lack, which start-up then refuses ----

  - id: models-unavailable
    target: hpu_runtime.compat.features:MODELS
    action: set
    value: false
    vllm: "<0.14"
    phase: register
    reason: The attention interface of these releases has no bridge.
    proof: tests/hpu_runtime/platform/test_features.py::test_models

  - id: mla-unavailable
    target: hpu_runtime.compat.features:MLA
    action: set
    value: false
    vllm: "<0.20"
    phase: register
    reason: MLA's layer has no bridge in these releases.
    proof: tests/hpu_runtime/platform/test_features.py::test_mla

  - id: experts-unavailable
    target: hpu_runtime.compat.features:EXPERTS
    action: set
    value: false
    vllm: "<0.20"
    phase: register
    reason: The experts' runner has no bridge in these releases.
    proof: tests/hpu_runtime/platform/test_features.py::test_experts

  - id: fp8-unavailable
    target: hpu_runtime.compat.features:FP8
    action: set
    value: false
    vllm: "<0.20"
    phase: register
    reason: The linear kernels have no bridge in these releases.
    proof: tests/hpu_runtime/platform/test_features.py::test_fp8

  - id: quantization-unavailable
    target: hpu_runtime.compat.features:QUANTIZATION
    action: set
    value: false
    vllm: "<0.26"
    phase: register
    reason: The methods other than fp8 have no bridge in these releases.
    proof: tests/hpu_runtime/platform/test_features.py::test_quantization

  - id: fp8-cache-unavailable
    target: hpu_runtime.compat.features:FP8_CACHE
    action: set
    value: false
    vllm: "<0.26"
    phase: register
    reason: The cache's scales have no bridge in these releases.
    proof: tests/hpu_runtime/platform/test_features.py::test_fp8_cache

  - id: hybrids-unavailable
    target: hpu_runtime.compat.features:HYBRIDS
    action: set
    value: false
    vllm: "<0.26"
    phase: register
    reason: Recurrent layers have no bridge in these releases.
    proof: tests/hpu_runtime/platform/test_features.py::test_hybrids

  - id: sparse-mla-unavailable
    target: hpu_runtime.compat.features:SPARSE_MLA
    action: set
    value: false
    vllm: "<0.26"
    phase: register
    reason: The indexer has no bridge in these releases.
    proof: tests/hpu_runtime/platform/test_features.py::test_sparse_mla

  - id: offloading-unavailable
    target: hpu_runtime.compat.features:OFFLOADING
    action: set
    value: false
    vllm: "<0.26"
    phase: register
    reason: The offloading connector has no bridge in these releases.
    proof: tests/hpu_runtime/platform/test_features.py::test_offloading

  - id: speculation-unavailable
    target: hpu_runtime.compat.features:SPECULATION
    action: set
    value: false
    vllm: "<0.26"
    phase: register
    reason: The drafters have no bridge in these releases.
    proof: tests/hpu_runtime/platform/test_features.py::test_speculation

  - id: nixl-stages-unavailable
    target: hpu_runtime.compat.features:NIXL_STAGES
    action: set
    value: false
    vllm: "<0.35"
    phase: register
    reason: A decoder reads only the prefiller's first stage, and fails each request.
    proof: tests/hpu_runtime/platform/test_features.py::test_nixl_from_a_pipeline

  - id: multimodal-unavailable
    target: hpu_runtime.compat.features:MULTIMODAL
    action: set
    value: false
    vllm: "<0.26"
    phase: register
    reason: The encoders have no bridge in these releases.
    proof: tests/hpu_runtime/platform/test_features.py::test_multimodal

  - id: pooling-unavailable
    target: hpu_runtime.compat.features:POOLING
    action: set
    value: false
    vllm: "<0.26"
    phase: register
    reason: The poolers have no bridge in these releases.
    proof: tests/hpu_runtime/platform/test_features.py::test_pooling

  - id: lora-unavailable
    target: hpu_runtime.compat.features:LORA
    action: set
    value: false
    vllm: "<0.26"
    phase: register
    reason: The adapters have no bridge in these releases.
    proof: tests/hpu_runtime/platform/test_features.py::test_lora

  - id: prompt-embeddings-unavailable
    target: hpu_runtime.compat.features:PROMPT_EMBEDDINGS
    action: set
    value: false
    vllm: "<0.26"
    phase: register
    reason: Requests cannot mix tokens and embeddings in these releases.
    proof: tests/hpu_runtime/platform/test_features.py::test_prompt_embeddings

  - id: logits-processors-unavailable
    target: hpu_runtime.compat.features:LOGITS_PROCESSORS
    action: set
    value: false
    vllm: "<0.26"
    phase: register
    reason: They are not tested in these releases.
    proof: tests/hpu_runtime/platform/test_features.py::test_logits_processors

  - id: data-parallel-unavailable
    target: hpu_runtime.compat.features:DATA_PARALLEL
    action: set
    value: false
    vllm: "<0.26"
    phase: register
    reason: The exchange between ranks has no bridge in these releases.
    proof: tests/hpu_runtime/platform/test_features.py::test_data_parallelism

  - id: nixl-unavailable
    target: hpu_runtime.compat.features:NIXL
    action: set
    value: false
    vllm: "<0.26"
    phase: register
    reason: The connector expects another layout in these releases.
    proof: tests/hpu_runtime/platform/test_features.py::test_nixl

  - id: sleep-unavailable
    target: hpu_runtime.compat.features:SLEEP
    action: set
    value: false
    vllm: "<0.26"
    phase: register
    reason: Reloading weights has no bridge in these releases.
    proof: tests/hpu_runtime/platform/test_features.py::test_sleep

  - id: sleep-refusal-names-sleep
    target: vllm.config.model:is_cumem_allocator_available
    action: replace
    impl: hpu_runtime.compat.config:allocator_passes_in_0_22
    vllm: ">=0.22,<0.23"
    phase: register
    reason: >-
      Sleep mode turns on CUDA's allocator here, so vLLM would refuse it first, in the name of an
      option that the user never gave.
    proof: tests/hpu_runtime/platform/test_features.py::test_sleep

  - id: profiler-unavailable
    target: hpu_runtime.compat.features:PROFILER
    action: set
    value: false
    vllm: "<0.26"
    phase: register
    reason: The profiler has no bridge in these releases.
    proof: tests/hpu_runtime/platform/test_features.py::test_profiler

  - id: asynchronous-unavailable
    target: hpu_runtime.compat.features:ASYNCHRONOUS
    action: set
    value: false
    vllm: "<0.26"
    phase: register
    reason: Their asynchronous scheduler is not tested, so they run one step at a time.
    proof: tests/hpu_runtime/platform/test_features.py::test_asynchronous_scheduling

  - id: sessions-unavailable
    target: hpu_runtime.compat.features:SESSIONS
    action: set
    value: false
    vllm: "<0.26"
    phase: register
    reason: The faults of streaming input are not mended in these releases.
    proof: tests/hpu_runtime/platform/test_features.py::test_streaming_input

  - id: ray-unavailable
    target: hpu_runtime.compat.features:RAY
    action: set
    value: false
    vllm: "<0.26"
    phase: register
    reason: Ray's executor calls a GPU runner's methods in these releases.
    proof: tests/hpu_runtime/platform/test_features.py::test_ray

kernels:
  - id: attention-backend
    target: vllm.v1.attention.backends.registry:register_backend
    registry: attention_backend
    name: CUSTOM
    impl: hpu_runtime.attention.dense:HPUAttentionBackend
    vllm: ">=0.14"
    phase: load_general_plugins
    reason: vLLM knows a backend by a member of a closed enum, and CUSTOM is the one for plugins.
    proof: tests/hpu_runtime/test_engine.py::test_greedy_output_equals_transformers

  - id: rms-norm
    target: vllm.model_executor.layers.layernorm:RMSNorm
    registry: custom_op
    impl: hpu_runtime.ops.norm:HPURMSNorm
    vllm: "*"
    phase: load_general_plugins
    reason: FusedRMSNorm is one kernel in place of six ops.
    proof: tests/hpu_runtime/ops/test_norm.py::test_rms_norm

  - id: gemma-rms-norm
    target: vllm.model_executor.layers.layernorm:GemmaRMSNorm
    registry: custom_op
    impl: hpu_runtime.ops.norm:HPUGemmaRMSNorm
    vllm: "*"
    phase: load_general_plugins
    reason: FusedRMSNorm, with Gemma's weights.
    proof: tests/hpu_runtime/ops/test_norm.py::test_gemma_rms_norm

  - id: transformers-rms-norm
    target: vllm.model_executor.models.transformers.fusers.rms_norm:TPAwareRMSNorm
    registry: custom_op
    impl: hpu_runtime.models.transformers_backend.norm:HPUTPAwareRMSNorm
    vllm: ">=0.25"
    phase: load_general_plugins
    reason: FusedRMSNorm on the Transformers backend. vLLM picks an override by the exact class.
    proof: tests/hpu_runtime/models/test_transformers_backend.py::test_fused_norm

  - id: transformers-gemma-rms-norm
    target: vllm.model_executor.models.transformers.fusers.rms_norm:TPAwareGemmaRMSNorm
    registry: custom_op
    impl: hpu_runtime.models.transformers_backend.norm:HPUTPAwareGemmaRMSNorm
    vllm: ">=0.25"
    phase: load_general_plugins
    reason: FusedRMSNorm on the Transformers backend. vLLM picks an override by the exact class.
    proof: tests/hpu_runtime/models/test_transformers_backend.py::test_fused_gemma_norm

  - id: rotary
    target: vllm.model_executor.layers.rotary_embedding.base:RotaryEmbedding
    registry: custom_op
    impl: hpu_runtime.ops.rotary:HPURotaryEmbedding
    vllm: "*"
    phase: load_general_plugins
    reason: Habana's fused rotary kernel.
    proof: tests/hpu_runtime/ops/test_rotary.py::test_rotary

  - id: rotary-llama3
    target: vllm.model_executor.layers.rotary_embedding.llama3_rope:Llama3RotaryEmbedding
    registry: custom_op
    impl: hpu_runtime.ops.rotary:HPULlama3RotaryEmbedding
    vllm: "*"
    phase: load_general_plugins
    reason: The fused rotary kernel. vLLM picks an override by the exact class.
    proof: tests/hpu_runtime/ops/test_rotary.py::test_llama3_rotary

  - id: rotary-yarn
    target: vllm.model_executor.layers.rotary_embedding.yarn_scaling_rope:YaRNScalingRotaryEmbedding
    registry: custom_op
    impl: hpu_runtime.ops.rotary:HPUYaRNScalingRotaryEmbedding
    vllm: "*"
    phase: load_general_plugins
    reason: The fused rotary kernel. vLLM picks an override by the exact class.
    proof: tests/hpu_runtime/ops/test_rotary.py::test_yarn_rotary

  - id: rotary-multimodal
    target: vllm.model_executor.layers.rotary_embedding.mrope:MRotaryEmbedding
    registry: custom_op
    impl: hpu_runtime.ops.mrope:HPUMRotaryEmbedding
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: Uses Habana's fused kernel.
    proof: tests/hpu_runtime/ops/test_rotary.py::test_positions_along_three_axes

  - id: rotary-llama4-images
    target: vllm.model_executor.layers.rotary_embedding.llama4_vision_rope:Llama4VisionRotaryEmbedding
    registry: custom_op
    impl: hpu_runtime.ops.image_rotary:HPULlama4VisionRotaryEmbedding
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: Its table has complex numbers, which a card lacks.
    proof: tests/hpu_runtime/inputs/test_towers.py::test_answers[llama4]

  # ---- Models whose code in vLLM is for GPUs alone ----

  - id: minimax-m3
    target: vllm:ModelRegistry
    registry: model
    name: MiniMaxM3SparseForCausalLM
    impl: hpu_runtime.models.minimax_m3.model:MiniMaxM3ForCausalLM
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: Upstream's norms, rotation, index and attention are CUDA and Triton kernels.
    proof: tests/hpu_runtime/models/test_minimax_m3.py::test_as_transformers_saves_it

  # ---- Recurrent layers ----

  - id: short-convolution
    target: vllm.model_executor.layers.mamba.short_conv:ShortConv
    registry: custom_op
    impl: hpu_runtime.recurrent.convolution:HPUShortConv
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: Upstream's convolution is a Triton kernel.
    proof: tests/hpu_runtime/recurrent/test_hybrids.py::test_convolution

  - id: mamba2
    target: vllm.model_executor.layers.mamba.mamba_mixer2:MambaMixer2
    registry: custom_op
    impl: hpu_runtime.recurrent.mamba:HPUMambaMixer2
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: Upstream's convolution and scan are Triton kernels.
    proof: tests/hpu_runtime/recurrent/test_hybrids.py::test_mamba

  - id: gated-delta-rule
    target: vllm.model_executor.layers.mamba.gdn.qwen_gdn_linear_attn:QwenGatedDeltaNetAttention
    registry: custom_op
    impl: hpu_runtime.recurrent.delta:HPUGatedDeltaNet
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: Upstream's convolution and scan are Triton kernels, also on its native path.
    proof: tests/hpu_runtime/recurrent/test_hybrids.py::test_delta_rule

  # ---- DeepSeek, experts and FP8 ----

  - id: rotary-deepseek
    target: vllm.model_executor.layers.rotary_embedding.deepseek_scaling_rope:DeepseekScalingRotaryEmbedding
    registry: custom_op
    impl: hpu_runtime.ops.rotary:HPUDeepseekScalingRotaryEmbedding
    vllm: ">=0.20"
    phase: load_general_plugins
    reason: The fused rotary kernel. vLLM picks an override by the exact class.
    proof: tests/hpu_runtime/attention/test_mla.py::test_deepseek_rotary

  - id: moe-experts
    target: vllm.model_executor.layers.fused_moe.unquantized_fused_moe_method:UnquantizedFusedMoEMethod
    registry: custom_op
    impl: hpu_runtime.ops.moe:HPUUnquantizedFusedMoEMethod
    vllm: ">=0.20"
    phase: load_general_plugins
    reason: Habana's mixture_of_experts. Upstream leaves the kernel to the platform.
    proof: tests/hpu_runtime/ops/test_moe.py::test_top_k

  - id: fp8-linear
    target: vllm.model_executor.kernels.linear:register_linear_kernel
    registry: linear_kernel
    name: fp8
    impl: hpu_runtime.quantization.fp8_linear:HPUFp8LinearKernel
    vllm: ">=0.20"
    phase: load_general_plugins
    reason: vLLM has no kernel for FP8 with scales by tensor or by channel on this platform.
    proof: tests/hpu_runtime/quantization/test_fp8_linear.py::test_tensor_scales

  - id: fp8-block-linear
    target: vllm.model_executor.kernels.linear:register_linear_kernel
    registry: linear_kernel
    name: fp8_block
    impl: hpu_runtime.quantization.fp8_linear:HPUFp8BlockLinearKernel
    vllm: ">=0.33"
    phase: load_general_plugins
    reason: vLLM has no kernel for block FP8 on this platform.
    proof: tests/hpu_runtime/quantization/test_fp8_linear.py::test_block_scales

  - id: fp8-block-linear-table
    target: vllm.model_executor.kernels.linear:_POSSIBLE_FP8_BLOCK_KERNELS
    registry: platform_table
    impl: hpu_runtime.quantization.fp8_linear:HPUFp8BlockLinearKernel
    vllm: ">=0.20,<0.33"
    phase: load_general_plugins
    reason: The table has no key for this platform, and register_linear_kernel cannot add to it.
    proof: tests/hpu_runtime/quantization/test_fp8_linear.py::test_block_scales

platform:
  - id: platform-enum
    target: vllm.platforms.interface:Platform._enum
    action: replace
    impl: vllm.platforms.interface:PlatformEnum.OOT
    vllm: "*"
    phase: register
    reason: Makes vLLM's custom ops dispatch to forward_oot.
    proof: tests/hpu_runtime/platform/test_members.py::test_custom_ops_take_their_own_path

  - id: platform-device-name
    target: vllm.platforms.interface:Platform.device_name
    action: set
    value: hpu
    vllm: "*"
    phase: register
    reason: vLLM builds the devices of its process groups from it.
    proof: tests/hpu_runtime/test_engine.py::test_greedy_output_equals_transformers

  - id: platform-device-type
    target: vllm.platforms.interface:Platform.device_type
    action: set
    value: hpu
    vllm: "*"
    phase: register
    reason: The torch device on which vLLM creates the weights.
    proof: tests/hpu_runtime/test_engine.py::test_greedy_output_equals_transformers

  - id: platform-dispatch-key
    target: vllm.platforms.interface:Platform.dispatch_key
    action: set
    value: HPU
    vllm: "*"
    phase: register
    reason: vLLM registers its Python ops, and those of models and plugins, under this key.
    proof: tests/hpu_runtime/platform/test_members.py::test_python_op_runs_on_the_device

  - id: platform-dist-backend
    target: vllm.platforms.interface:Platform.dist_backend
    action: set
    value: hccl
    vllm: "*"
    phase: register
    reason: Habana's collective library.
    proof: tests/hpu_runtime/platform/test_members.py::test_collectives_run_on_hccl

  - id: platform-simple-compile-backend
    target: vllm.platforms.interface:Platform.simple_compile_backend
    action: set
    value: hpu_backend
    vllm: "*"
    phase: register
    reason: Inductor, the default, does not support HPU.
    proof: tests/hpu_runtime/platform/test_members.py::test_simple_compile_backend

  - id: platform-device-control-env-var
    target: vllm.platforms.interface:Platform.device_control_env_var
    action: set
    value: HABANA_VISIBLE_MODULES
    vllm: "*"
    phase: register
    reason: The variable that limits a job to some cards.
    proof: tests/hpu_runtime/worker/test_calls.py::test_device_ids_pick_the_card

  - id: platform-stages-share-block-size
    target: vllm.platforms.interface:Platform._find_non_ssm_backend
    action: wrap
    impl: hpu_runtime.recurrent.stages:attention_backend_of_any_stage
    vllm: ">=0.26,<0.28"
    phase: register
    reason: A pipeline stage with only recurrent layers would keep a smaller block than the others.
    proof: tests/hpu_runtime/recurrent/test_hybrids.py::test_two_stages

  - id: platform-ray-device-key
    target: vllm.platforms.interface:Platform.ray_device_key
    action: set
    value: HPU
    vllm: ">=0.26"
    phase: register
    reason: The resource under which Ray counts Gaudi cards.
    proof: tests/hpu_runtime/worker/test_distributed.py::test_workers_under_ray

  - id: platform-ray-noset-device-env-vars
    target: vllm.platforms.interface:Platform.ray_noset_device_env_vars
    action: set
    value: [RAY_EXPERIMENTAL_NOSET_HABANA_VISIBLE_MODULES]
    vllm: ">=0.26"
    phase: register
    reason: >-
      The bridge looks for a worker's peers in that list, so Ray must not narrow it to one card.
    proof: tests/hpu_runtime/worker/test_distributed.py::test_workers_under_ray

  - id: platform-supported-quantization
    target: vllm.platforms.interface:Platform.supported_quantization
    action: set
    value:
      [auto_awq, auto_gptq, compressed-tensors, fp8, fp8_per_block, fp8_per_channel, fp8_per_tensor,
       gpt_oss_mxfp4, inc, modelopt, online]
    vllm: "*"
    phase: register
    reason: vLLM refuses any other method at start-up.
    proof: tests/hpu_runtime/platform/test_members.py::test_other_quantization_is_refused

  - id: platform-import-kernels
    target: vllm.platforms.interface:Platform.import_kernels
    action: noop
    vllm: "*"
    phase: register
    reason: vLLM's compiled extensions are for CUDA, and loading them only logs failures.
    proof: tests/hpu_runtime/platform/test_members.py::test_import_kernels

  - id: platform-check-and-update-config
    target: vllm.platforms.interface:Platform.check_and_update_config
    action: replace
    impl: hpu_runtime.platform.config:check_and_update_config
    vllm: "*"
    phase: register
    reason: Selects our worker, and refuses what it cannot serve.
    proof: tests/hpu_runtime/platform/test_config.py::test_config_is_fitted

  - id: platform-get-attn-backend-cls
    target: vllm.platforms.interface:Platform.get_attn_backend_cls
    action: replace
    impl: hpu_runtime.platform.config:get_attn_backend_cls
    vllm: "*"
    phase: register
    reason: Selects our attention backends.
    proof: tests/hpu_runtime/test_engine.py::test_greedy_output_equals_transformers

  - id: platform-support-hybrid-kv-cache
    target: vllm.platforms.interface:Platform.support_hybrid_kv_cache
    action: replace
    impl: hpu_runtime.platform.config:support_hybrid_kv_cache
    vllm: ">=0.26"
    phase: register
    reason: >-
      Without it all layers share one block table, so sliding layers keep every block, and hybrids
      cannot run.
    proof: tests/hpu_runtime/cache/test_groups.py::test_sliding_layers_hold_only_a_window

  - id: platform-get-mla-prefill-backend-cls
    target: vllm.platforms.interface:Platform.get_mla_prefill_backend_cls
    action: replace
    impl: hpu_runtime.attention.mla_prefill:get_mla_prefill_backend_cls
    vllm: ">=0.32"
    phase: register
    reason: The default is FlashAttention, and building that fails.
    proof: tests/hpu_runtime/attention/test_mla.py::test_prefill_then_decode

  - id: platform-get-punica-wrapper
    target: vllm.platforms.interface:Platform.get_punica_wrapper
    action: replace
    impl: hpu_runtime.platform.adapters:get_punica_wrapper
    vllm: ">=0.26"
    phase: register
    reason: Names the class that multiplies by the adapters.
    proof: tests/hpu_runtime/inputs/test_lora.py::test_adapters_share_a_batch

  - id: platform-get-device-communicator-cls
    target: vllm.platforms.interface:Platform.get_device_communicator_cls
    action: replace
    impl: hpu_runtime.platform.device:get_device_communicator_cls
    vllm: ">=0.26"
    phase: register
    reason: The default's exchange of tokens between data-parallel experts does nothing.
    proof: tests/hpu_runtime/worker/test_data_parallel.py::test_experts

  - id: platform-is-sleep-mode-available
    target: vllm.platforms.interface:Platform.is_sleep_mode_available
    action: replace
    impl: hpu_runtime.platform.device:is_sleep_mode_available
    vllm: "*"
    phase: register
    reason: Otherwise vLLM refuses --enable-sleep-mode.
    proof: tests/hpu_runtime/worker/test_operation.py::test_sleep

  - id: platform-get-nixl-supported-devices
    target: vllm.platforms.interface:Platform.get_nixl_supported_devices
    action: replace
    impl: hpu_runtime.platform.device:get_nixl_supported_devices
    vllm: ">=0.26"
    phase: register
    reason: NIXL refuses a device that it does not know.
    proof: tests/hpu_runtime/connectors/test_nixl.py::test_a_decoder_skips_the_prefill

  - id: platform-set-device
    target: vllm.platforms.interface:Platform.set_device
    action: noop
    vllm: ">=0.26"
    phase: register
    reason: >-
      The thread that reads asynchronous outputs calls it, and the default raises. A process has one
      card, for all its threads.
    proof: tests/hpu_runtime/worker/test_distributed.py::test_tensor_parallel

  - id: platform-validate-request
    target: vllm.platforms.interface:Platform.validate_request
    action: replace
    impl: hpu_runtime.platform.requests:validate_request
    vllm: ">=0.17"
    phase: register
    reason: A request that the worker cannot serve must not reach it.
    proof: tests/hpu_runtime/platform/test_requests.py::test_request_option_is_refused

  - id: platform-validate-request-with-prompt
    target: vllm.platforms.interface:Platform.validate_request
    action: replace
    impl: hpu_runtime.platform.requests:validate_request_before_0_17
    vllm: "<0.17"
    phase: register
    reason: The same hook, when it also took the raw prompt.
    proof: tests/hpu_runtime/platform/test_requests.py::test_request_option_is_refused

  - id: platform-manual-seed-all
    target: vllm.platforms.interface:Platform.manual_seed_all
    action: replace
    impl: hpu_runtime.platform.device:manual_seed_all
    vllm: ">=0.20"
    phase: register
    reason: vLLM calls it to seed a worker, and the default raises NotImplementedError.
    proof: tests/hpu_runtime/test_engine.py::test_greedy_output_equals_transformers

  - id: platform-get-device-name
    target: vllm.platforms.interface:Platform.get_device_name
    action: replace
    impl: hpu_runtime.platform.device:get_device_name
    vllm: "*"
    phase: register
    reason: >-
      vLLM names the device when a checkpoint's dtype does not suit it, and the default raises.
    proof: tests/hpu_runtime/platform/test_members.py::test_unsuitable_dtype_falls_back

  - id: platform-is-pin-memory-available
    target: vllm.platforms.interface:Platform.is_pin_memory_available
    action: replace
    impl: hpu_runtime.platform.device:is_pin_memory_available
    vllm: "*"
    phase: register
    reason: Pinning a tensor would open a card in the front-end process.
    proof: tests/hpu_runtime/platform/test_members.py::test_no_pinned_memory

retired:
  accelerator-get-memory-info: vLLM calls it only for its own GPU worker.
  accelerator-memory-reserved: vLLM calls it only for its own GPU worker.
  accelerator-memory-stats: vLLM calls it only for its own GPU worker.
  accelerator-reset-peak-memory-stats: vLLM calls it only for its own GPU worker.
  attention-output-buffer: Our attention works with an output buffer and without one.
  features-from-0-14: Use models-unavailable.
  features-from-0-20: Each feature has an entry of its own, such as mla-unavailable.
  features-from-0-26: Each feature has an entry of its own, such as offloading-unavailable.
  offloading-absent: Use offloading-unavailable.
  platform-config-defaults: platform-check-and-update-config does this too.
  platform-get-current-memory-usage: vLLM calls it only for its own GPU worker.
  speculation-absent: Use speculation-unavailable.
  weight-offload-in-cache-config: The table of options knows the field in both of its places.
  weights-listed-by-default-loader: A reload uses the loader as start-up does.

# For overlays that were written against an earlier release. `null` has no equal in today's code.
moved:
  hpu_runtime.attention.backend:HPUBackend.accept_output_buffer: null
  hpu_runtime.attention.kernels:MASK_LIMIT: null
  hpu_runtime.attention.kernels:fused: hpu_runtime.attention.sdpa:fused
  hpu_runtime.attention.layer:bind_cache: hpu_runtime.compat.cache:bind_cache
  hpu_runtime.attention.layer:cache_of: hpu_runtime.compat.cache:cache_of
  hpu_runtime.compat.loading: null
  hpu_runtime.compat.media:input_updates: hpu_runtime.compat.multimodal:input_updates
  hpu_runtime.offload.host_cache: hpu_runtime.connectors.host_cache
  hpu_runtime.offload.host_cache:host_chunks: null
  hpu_runtime.ops.fp8: hpu_runtime.quantization.fp8
  hpu_runtime.ops.fp8:dequantized_weight: hpu_runtime.quantization.weight:dequantized_weight
  hpu_runtime.ops.fp8_linear: hpu_runtime.quantization.fp8_linear
  hpu_runtime.ops.fp8_method: hpu_runtime.quantization.fp8_method
  hpu_runtime.ops.moe_runner:entry_of: hpu_runtime.compat.experts:entry_of
  hpu_runtime.platform.accelerator: null
  hpu_runtime.platform.accelerator:synchronize: hpu_runtime.platform.device:synchronize
  hpu_runtime.platform.adapters:add_on_every_worker: null
  hpu_runtime.platform.config:apply_config_platform_defaults: null
  hpu_runtime.platform.config:choose_block_size: null
  hpu_runtime.platform.device:get_current_memory_usage: null
  hpu_runtime.platform.device:set_device: null
  hpu_runtime.platform.features:UNAVAILABLE: null
  hpu_runtime.platform.refusals:validate_request: hpu_runtime.platform.requests:validate_request
  hpu_runtime.platform.refusals:weights_offloaded: null
  hpu_runtime.releases: null
  hpu_runtime.runner.outputs:new_output: null
  hpu_runtime.runner.requests:Requests.update: null
  hpu_runtime.sampling.options:logprob_tokens: null
  hpu_runtime.speculation:load_drafter: null
  hpu_runtime.worker.memory:allowed_share: null
  hpu_runtime.worker.worker:HPUWorker.get_kv_cache_spec: null
  hpu_runtime.worker.worker:HPUWorker.initialize_cache: null
  hpu_runtime.worker.worker:compilation_times: null
  hpu_runtime.worker.worker:start_offloading: null
