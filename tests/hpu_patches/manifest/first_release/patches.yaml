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

  - id: accelerator-synchronize
    target: torch.accelerator:synchronize
    action: replace
    impl: hpu_runtime.platform.accelerator:synchronize
    vllm: ">=0.18"
    phase: register
    reason: The HPU device guard cannot synchronize a whole device. torch.hpu can.
    proof: tests/hpu_runtime/platform/test_accelerator.py::test_synchronize

  - id: accelerator-get-memory-info
    target: torch.accelerator:get_memory_info
    action: replace
    impl: hpu_runtime.platform.accelerator:get_memory_info
    vllm: ">=0.25"
    phase: register
    reason: It raises on the HPU allocator. vLLM's MemorySnapshot calls it.
    proof: tests/hpu_runtime/platform/test_accelerator.py::test_get_memory_info

  - id: accelerator-memory-stats
    target: torch.accelerator:memory_stats
    action: replace
    impl: hpu_runtime.platform.accelerator:memory_stats
    vllm: ">=0.18"
    phase: register
    reason: It raises on the HPU allocator, and memory_allocated and its peak are built on it.
    proof: tests/hpu_runtime/platform/test_accelerator.py::test_memory_stats

  - id: accelerator-memory-reserved
    target: torch.accelerator:memory_reserved
    action: replace
    impl: hpu_runtime.platform.accelerator:memory_reserved
    vllm: ">=0.18"
    phase: register
    reason: It raises on the HPU allocator. vLLM's memory accounting uses these calls.
    proof: tests/hpu_runtime/platform/test_accelerator.py::test_memory_reserved

  - id: accelerator-reset-peak-memory-stats
    target: torch.accelerator:reset_peak_memory_stats
    action: replace
    impl: hpu_runtime.platform.accelerator:reset_peak_memory_stats
    vllm: ">=0.18"
    phase: register
    reason: It raises on the HPU allocator. vLLM's memory accounting uses these calls.
    proof: tests/hpu_runtime/platform/test_accelerator.py::test_reset_peak_memory_stats

  # ---- vLLM's use of torch.compile ----

  - id: logprobs-rank-uncompiled
    target: vllm.v1.sample.ops.logprobs:batched_count_greater_than
    action: uncompile
    vllm: "<0.34"
    phase: load_general_plugins
    reason: Gaudi's compiler cannot handle the symbolic shapes of the compiled form.
    proof: tests/hpu_runtime/releases/test_upstream_sampler.py::test_ranks

  - id: logprobs-gather-traceable
    target: vllm.v1.sample.sampler:Sampler.gather_logprobs
    action: wrap
    impl: hpu_runtime.releases.before_0_34:gather_logprobs
    vllm: ">=0.20,<0.34"
    phase: load_general_plugins
    reason: It calls mark_unbacked, which Dynamo forbids inside a compiled region.
    proof: tests/hpu_runtime/releases/test_upstream_sampler.py::test_ranks_when_compiled

  - id: embedding-mask-uncompiled
    target: vllm.model_executor.layers.vocab_parallel_embedding:get_masked_input_and_mask
    action: uncompile
    vllm: "*"
    phase: load_general_plugins
    reason: >-
      It is compiled with symbolic shapes, which Gaudi's compiler cannot handle. Tensor parallelism
      calls it.
    proof: tests/hpu_runtime/ops/test_embedding.py::test_mask_of_a_shard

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
    impl: hpu_runtime.releases.before_0_34:get_mla_prefill_backend
    vllm: ">=0.21,<0.32"
    phase: load_general_plugins
    reason: It picks FlashAttention without asking the platform, and building that fails.
    proof: tests/hpu_runtime/attention/test_mla.py::test_prefill_then_decode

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
    vllm: ">=0.20,<0.33"
    phase: load_general_plugins
    reason: >-
      Only the opaque op needs the name, and reading it makes Dynamo compile each layer separately.
      With torch 2.14, which 0.33 pins, it no longer does.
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
      Upstream's is compiled with symbolic shapes, which Gaudi's compiler cannot handle, and calls
      CUDA kernels for groups of one expert.
    proof: tests/hpu_runtime/ops/test_moe.py::test_grouped_top_k

  - id: moe-logits-unrounded
    target: vllm.model_executor.layers.fused_moe.router.gate_linear:GateLinear.set_out_dtype
    action: noop
    vllm: ">=0.20,<0.21"
    phase: load_general_plugins
    reason: DeepSeek's router rounds its logits to bfloat16 for a CUDA kernel, even in fp32.
    proof: tests/hpu_runtime/ops/test_moe_models.py::test_the_cache_is_latent

  - id: moe-runner-takes-layer
    target: hpu_runtime.ops.moe_runner:entry_of
    action: replace
    impl: hpu_runtime.releases.before_0_24:entry_of
    vllm: ">=0.20,<0.24"
    phase: load_general_plugins
    reason: The runner does not hold the experts, and takes their layer as an argument.
    proof: tests/hpu_runtime/ops/test_moe.py::test_top_k

  # ---- FP8 ----

  - id: fp8-activation-dtypes
    target: vllm.model_executor.layers.quantization.fp8:Fp8Config.get_supported_act_dtypes
    action: replace
    impl: hpu_runtime.ops.fp8_method:get_supported_act_dtypes
    vllm: ">=0.20"
    phase: load_general_plugins
    reason: Habana's FP8 ops take bfloat16 and float32, but not float16. vLLM refuses the rest.
    proof: tests/hpu_runtime/ops/test_fp8_linear.py::test_float16_is_refused

  - id: fp8-experts
    target: vllm.model_executor.layers.quantization.fp8:Fp8Config.get_quant_method
    action: wrap
    impl: hpu_runtime.ops.fp8_method:get_quant_method
    vllm: ">=0.20"
    phase: load_general_plugins
    reason: FP8 experts have no registry for platforms, and upstream has no kernel for them on HPU.
    proof: tests/hpu_runtime/ops/test_fp8_experts.py::test_block_scales

  - id: fp8-fused-scales
    target: vllm.model_executor.layers.quantization.utils.w8a8_utils:requantize_with_max_scale
    action: replace
    impl: hpu_runtime.ops.fp8:scales_by_channel
    vllm: ">=0.20"
    phase: load_general_plugins
    reason: >-
      Upstream requantizes the parts of a fused layer to one scale, with a CUDA kernel. Gaudi takes
      a scale for each channel, so nothing need be rounded again.
    proof: tests/hpu_runtime/ops/test_fp8_linear.py::test_parts_of_a_fused_layer_keep_their_scales

  - id: fp8-dequantized-weight
    target: vllm.model_executor.layers.quantization.utils.quant_utils:get_and_maybe_dequant_weights
    action: wrap
    impl: hpu_runtime.ops.fp8:dequantized_weight
    vllm: ">=0.20"
    phase: load_general_plugins
    reason: >-
      MLA reads a weight through it, and it knows neither padding to whole blocks nor scales for
      channels.
    proof: tests/hpu_runtime/ops/test_fp8_linear.py::test_dequantized_weight

  # ---- KV offloading ----

  - id: offload-host-cache
    target: vllm.distributed.kv_transfer.kv_connector.v1.offloading.worker:OffloadingConnectorWorker.register_kv_caches
    action: replace
    impl: hpu_runtime.offload.host_cache:register_kv_caches
    vllm: ">=0.26"
    phase: load_general_plugins
    reason: >-
      Upstream reinterprets the caches' storage as bytes, and then builds a CUDA-only worker.
    proof: tests/hpu_runtime/offload/test_offloading.py::test_evicted_prefix_comes_back

  - id: offload-by-block-id
    target: vllm.v1.kv_offload.pointer_utils:resolve_device_pointers
    action: replace
    impl: hpu_runtime.offload.host_cache:keep_block_ids
    vllm: ">=0.34"
    phase: load_general_plugins
    reason: Upstream turns block ids into raw addresses, which a Gaudi tensor does not have.
    proof: tests/hpu_runtime/offload/test_offloading.py::test_evicted_prefix_comes_back

  # ---- Before 0.35 ----

  - id: worker-kv-cache-spec
    target: hpu_runtime.worker.worker:HPUWorker.get_kv_cache_spec
    action: replace
    impl: hpu_runtime.releases.before_0_35:get_kv_cache_spec
    vllm: "<0.35"
    phase: load_general_plugins
    reason: The engine asks a worker for its layers' specs, not for their configs.
    proof: tests/hpu_runtime/test_engine.py::test_greedy_output_equals_transformers

  # ---- Before 0.34 ----

  - id: memory-share-always-set
    target: hpu_runtime.worker.memory:allowed_share
    action: replace
    impl: hpu_runtime.releases.before_0_34:allowed_share
    vllm: "<0.34"
    phase: load_general_plugins
    reason: gpu_memory_utilization has a default of its own, and no resolved form.
    proof: tests/hpu_runtime/worker/test_memory.py::test_cache_follows_the_memory_share

  - id: offload-chunks-were-blocks
    target: hpu_runtime.offload.host_cache:host_chunks
    action: replace
    impl: hpu_runtime.releases.before_0_34:host_chunks
    vllm: ">=0.26,<0.30"
    phase: load_general_plugins
    reason: CPUOffloadingSpec counts its chunks in num_blocks.
    proof: tests/hpu_runtime/offload/test_offloading.py::test_evicted_prefix_comes_back

  - id: requests-resume-in-place
    target: hpu_runtime.runner.requests:Requests.update
    action: replace
    impl: hpu_runtime.releases.before_0_34:update_requests
    vllm: "<0.34"
    phase: load_general_plugins
    reason: A preempted request comes back in resumed_req_ids, not as a new request.
    proof: tests/hpu_runtime/test_engine.py::test_preemption

  - id: output-request-index
    target: hpu_runtime.runner.outputs:new_output
    action: replace
    impl: hpu_runtime.releases.before_0_34:new_output
    vllm: "<0.34"
    phase: load_general_plugins
    reason: ModelRunnerOutput requires req_id_to_index.
    proof: tests/hpu_runtime/runner/test_outputs.py::test_step_output

  - id: scheduler-first-protocol
    target: vllm.config.vllm:VllmConfig.use_v2_model_runner
    action: replace
    impl: hpu_runtime.releases.before_0_34:use_v2_model_runner
    vllm: ">=0.22,<0.34"
    phase: load_general_plugins
    reason: >-
      Where Triton is installed, the scheduler would speak the protocol of vLLM's second GPU runner.
    proof: tests/hpu_runtime/platform/test_config.py::test_scheduler_protocol_is_fixed

  # ---- Before 0.26: fewer features ----

  - id: features-from-0-26
    target: hpu_runtime.platform.features:UNAVAILABLE
    action: set
    value: [offload, speculation, ray]
    vllm: ">=0.20,<0.26"
    phase: load_general_plugins
    reason: Start-up refuses the features that have no bridge to these releases.
    proof: tests/hpu_runtime/platform/test_refusals.py::test_feature_of_newer_releases_is_refused

  - id: features-from-0-20
    target: hpu_runtime.platform.features:UNAVAILABLE
    action: set
    value: [mla, fp8, moe, offload, speculation, ray]
    vllm: ">=0.14,<0.20"
    phase: load_general_plugins
    reason: Start-up refuses the features that have no bridge to these releases.
    proof: tests/hpu_runtime/platform/test_refusals.py::test_feature_of_newer_releases_is_refused

  - id: features-from-0-14
    target: hpu_runtime.platform.features:UNAVAILABLE
    action: set
    value: [any]
    vllm: "<0.14"
    phase: load_general_plugins
    reason: The attention interface of these releases has no bridge.
    proof: tests/hpu_runtime/platform/test_refusals.py::test_feature_of_newer_releases_is_refused

  - id: offloading-absent
    target: hpu_runtime.worker.worker:start_offloading
    action: noop
    vllm: "<0.26"
    phase: load_general_plugins
    reason: Offloading is refused here, and its code names what these releases lack.
    proof: tests/test_manifest.py::test_verify_finds_nothing

  - id: speculation-absent
    target: hpu_runtime.speculation:load_drafter
    action: noop
    vllm: "<0.26"
    phase: load_general_plugins
    reason: Speculation is refused here, and its code names what these releases lack.
    proof: tests/test_manifest.py::test_verify_finds_nothing

  # ---- Before 0.20 ----

  - id: warm-up-time-in-seconds
    target: hpu_runtime.worker.worker:compilation_times
    action: replace
    impl: hpu_runtime.releases.before_0_20:compilation_times
    vllm: "<0.20"
    phase: load_general_plugins
    reason: compile_or_warm_up_model returns a number, not CompilationTimes.
    proof: tests/hpu_runtime/test_engine.py::test_greedy_output_equals_transformers

  - id: logprob-token-ids-absent
    target: hpu_runtime.sampling.options:logprob_tokens
    action: noop
    vllm: "<0.20"
    phase: load_general_plugins
    reason: SamplingParams has no logprob_token_ids.
    proof: tests/hpu_runtime/test_engine.py::test_greedy_output_equals_transformers

  - id: attention-output-buffer
    target: hpu_runtime.attention.backend:HPUBackend.accept_output_buffer
    action: set
    value: true
    vllm: ">=0.14,<0.20"
    phase: load_general_plugins
    reason: >-
      A backend gets an output buffer only if it asks for one. Later releases always pass it.
    proof: tests/hpu_runtime/attention/test_layer.py::test_vllm_passes_an_output_buffer

  - id: cache-bound-per-virtual-engine
    target: hpu_runtime.attention.layer:bind_cache
    action: replace
    impl: hpu_runtime.releases.before_0_20:bind_cache
    vllm: "<0.19"
    phase: load_general_plugins
    reason: A layer keeps a list of caches, one for each virtual engine.
    proof: tests/hpu_runtime/attention/test_layer.py::test_direct_call

  - id: cache-read-per-virtual-engine
    target: hpu_runtime.attention.layer:cache_of
    action: replace
    impl: hpu_runtime.releases.before_0_20:cache_of
    vllm: "<0.19"
    phase: load_general_plugins
    reason: A layer keeps a list of caches, one for each virtual engine.
    proof: tests/hpu_runtime/attention/test_layer.py::test_layers_share_one_graph

  - id: block-size-unset-is-none
    target: hpu_runtime.platform.config:choose_block_size
    action: replace
    impl: hpu_runtime.releases.before_0_20:choose_block_size
    vllm: "<0.18"
    phase: load_general_plugins
    reason: CacheConfig has no user_specified_block_size.
    proof: tests/hpu_runtime/platform/test_config.py::test_config_is_fitted

  - id: worker-initialize-cache
    target: hpu_runtime.worker.worker:HPUWorker.initialize_cache
    action: noop
    vllm: "<0.18"
    phase: load_general_plugins
    reason: The engine announces the block count in a call of its own, which raises by default.
    proof: tests/hpu_runtime/test_engine.py::test_greedy_output_equals_transformers

  - id: weight-offload-in-cache-config
    target: hpu_runtime.platform.refusals:weights_offloaded
    action: replace
    impl: hpu_runtime.releases.before_0_20:weights_offloaded
    vllm: "<0.17"
    phase: load_general_plugins
    reason: cpu_offload_gb is a field of CacheConfig.
    proof: tests/hpu_runtime/platform/test_config.py::test_config_is_fitted

  - id: attention-layer-module
    target: vllm.model_executor.layers.attention.attention
    action: alias
    to: vllm.attention.layer
    vllm: ">=0.14,<0.16"
    phase: register
    reason: The module of the Attention layer had another name.
    proof: tests/hpu_runtime/attention/test_layer.py::test_direct_call

kernels:
  - id: attention-backend
    target: vllm.v1.attention.backends.registry:register_backend
    registry: attention_backend
    name: CUSTOM
    impl: hpu_runtime.attention.dense:HPUAttentionBackend
    vllm: ">=0.14"
    phase: load_general_plugins
    reason: vLLM knows a backend by a member of a closed enum, and CUSTOM is the one for plugins.
    proof: tests/hpu_runtime/attention/test_layer.py::test_backend_is_registered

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
    impl: hpu_runtime.ops.fp8_linear:HPUFp8LinearKernel
    vllm: ">=0.20"
    phase: load_general_plugins
    reason: vLLM has no kernel for FP8 with scales by tensor or by channel on this platform.
    proof: tests/hpu_runtime/ops/test_fp8_linear.py::test_tensor_scales

  - id: fp8-block-linear
    target: vllm.model_executor.kernels.linear:register_linear_kernel
    registry: linear_kernel
    name: fp8_block
    impl: hpu_runtime.ops.fp8_linear:HPUFp8BlockLinearKernel
    vllm: ">=0.33"
    phase: load_general_plugins
    reason: vLLM has no kernel for block FP8 on this platform.
    proof: tests/hpu_runtime/ops/test_fp8_linear.py::test_block_scales

  - id: fp8-block-linear-table
    target: vllm.model_executor.kernels.linear:_POSSIBLE_FP8_BLOCK_KERNELS
    registry: platform_table
    impl: hpu_runtime.ops.fp8_linear:HPUFp8BlockLinearKernel
    vllm: ">=0.20,<0.33"
    phase: load_general_plugins
    reason: The table has no key for this platform, and register_linear_kernel cannot add to it.
    proof: tests/hpu_runtime/ops/test_fp8_linear.py::test_block_scales

platform:
  - id: platform-enum
    target: vllm.platforms.interface:Platform._enum
    action: replace
    impl: vllm.platforms.interface:PlatformEnum.OOT
    vllm: "*"
    phase: register
    reason: Makes vLLM's custom ops dispatch to forward_oot.
    proof: tests/hpu_runtime/platform/test_members.py::test_is_out_of_tree

  - id: platform-device-name
    target: vllm.platforms.interface:Platform.device_name
    action: set
    value: hpu
    vllm: "*"
    phase: register
    reason: vLLM builds the devices of its process groups from it.
    proof: tests/hpu_runtime/platform/test_members.py::test_device_name

  - id: platform-device-type
    target: vllm.platforms.interface:Platform.device_type
    action: set
    value: hpu
    vllm: "*"
    phase: register
    reason: The torch device on which vLLM creates the weights.
    proof: tests/hpu_runtime/platform/test_members.py::test_device_type

  - id: platform-dispatch-key
    target: vllm.platforms.interface:Platform.dispatch_key
    action: set
    value: HPU
    vllm: "*"
    phase: register
    reason: vLLM registers its Python ops, such as opaque attention, under this key.
    proof: tests/hpu_runtime/attention/test_layer.py::test_opaque_op

  - id: platform-dist-backend
    target: vllm.platforms.interface:Platform.dist_backend
    action: set
    value: hccl
    vllm: "*"
    phase: register
    reason: Habana's collective library.
    proof: tests/hpu_runtime/platform/test_members.py::test_dist_backend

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
    proof: tests/hpu_runtime/platform/test_members.py::test_visible_modules

  - id: platform-ray-device-key
    target: vllm.platforms.interface:Platform.ray_device_key
    action: set
    value: HPU
    vllm: "*"
    phase: register
    reason: The resource under which Ray counts Gaudi cards.
    proof: tests/hpu_runtime/platform/test_members.py::test_ray_resource

  - id: platform-ray-noset-device-env-vars
    target: vllm.platforms.interface:Platform.ray_noset_device_env_vars
    action: set
    value: [RAY_EXPERIMENTAL_NOSET_HABANA_VISIBLE_MODULES]
    vllm: ">=0.16"
    phase: register
    reason: A worker picks its card by its local rank, so Ray must not narrow the list to one.
    proof: tests/hpu_runtime/platform/test_members.py::test_ray_leaves_visible_modules

  - id: platform-supported-quantization
    target: vllm.platforms.interface:Platform.supported_quantization
    action: set
    value: [fp8]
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

  - id: platform-config-defaults
    target: vllm.platforms.interface:Platform.apply_config_platform_defaults
    action: replace
    impl: hpu_runtime.platform.config:apply_config_platform_defaults
    vllm: ">=0.20"
    phase: register
    reason: Keeps vLLM's IR ops visible to Gaudi's graph compiler.
    proof: tests/hpu_runtime/platform/test_config.py::test_ir_ops_stay_inline

  - id: platform-get-attn-backend-cls
    target: vllm.platforms.interface:Platform.get_attn_backend_cls
    action: replace
    impl: hpu_runtime.platform.config:get_attn_backend_cls
    vllm: "*"
    phase: register
    reason: Selects our attention backends.
    proof: tests/hpu_runtime/platform/test_members.py::test_attention_backend

  - id: platform-get-mla-prefill-backend-cls
    target: vllm.platforms.interface:Platform.get_mla_prefill_backend_cls
    action: replace
    impl: hpu_runtime.attention.mla_prefill:get_mla_prefill_backend_cls
    vllm: ">=0.32"
    phase: register
    reason: The default is FlashAttention, and building that fails.
    proof: tests/hpu_runtime/attention/test_mla.py::test_prefill_then_decode

  - id: platform-validate-request
    target: vllm.platforms.interface:Platform.validate_request
    action: replace
    impl: hpu_runtime.platform.refusals:validate_request
    vllm: ">=0.17"
    phase: register
    reason: A request that the worker cannot serve must not reach it.
    proof: tests/hpu_runtime/platform/test_refusals.py::test_request_option_is_refused

  - id: platform-validate-request-with-prompt
    target: vllm.platforms.interface:Platform.validate_request
    action: replace
    impl: hpu_runtime.releases.before_0_20:validate_request
    vllm: "<0.17"
    phase: register
    reason: The same hook, when it also took the raw prompt.
    proof: tests/hpu_runtime/platform/test_refusals.py::test_request_option_is_refused

  - id: platform-manual-seed-all
    target: vllm.platforms.interface:Platform.manual_seed_all
    action: replace
    impl: hpu_runtime.platform.device:manual_seed_all
    vllm: ">=0.20"
    phase: register
    reason: vLLM calls it to seed a worker, and the default raises NotImplementedError.
    proof: tests/hpu_runtime/platform/test_members.py::test_manual_seed_all

  - id: platform-set-device
    target: vllm.platforms.interface:Platform.set_device
    action: replace
    impl: hpu_runtime.platform.device:set_device
    vllm: "*"
    phase: register
    reason: Executors call it, and the default raises NotImplementedError.
    proof: tests/hpu_runtime/platform/test_members.py::test_set_device

  - id: platform-get-device-name
    target: vllm.platforms.interface:Platform.get_device_name
    action: replace
    impl: hpu_runtime.platform.device:get_device_name
    vllm: "*"
    phase: register
    reason: vLLM logs it and looks up defaults by it, and the default raises.
    proof: tests/hpu_runtime/platform/test_members.py::test_get_device_name

  - id: platform-get-current-memory-usage
    target: vllm.platforms.interface:Platform.get_current_memory_usage
    action: replace
    impl: hpu_runtime.platform.device:get_current_memory_usage
    vllm: "*"
    phase: register
    reason: vLLM's memory profiler calls it, and the default raises NotImplementedError.
    proof: tests/hpu_runtime/platform/test_members.py::test_memory_usage

  - id: platform-is-pin-memory-available
    target: vllm.platforms.interface:Platform.is_pin_memory_available
    action: replace
    impl: hpu_runtime.platform.device:is_pin_memory_available
    vllm: "*"
    phase: register
    reason: Pinning a tensor would open a card in the front-end process.
    proof: tests/hpu_runtime/platform/test_members.py::test_no_pinned_memory
