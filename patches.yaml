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
    vllm: "*"
    phase: load_general_plugins
    reason: >-
      Upstream looks the layer up by its name, so Dynamo would compile each layer separately for
      each bucket.
    proof: tests/hpu_runtime/attention/test_layer.py::test_layers_share_one_graph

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
    vllm: ">=0.35"
    phase: load_general_plugins
    reason: Upstream turns block ids into raw addresses, which a Gaudi tensor does not have.
    proof: tests/hpu_runtime/offload/test_offloading.py::test_evicted_prefix_comes_back

  # ---- Before 0.35 ----

  - id: offload-chunks-were-blocks
    target: hpu_runtime.offload.host_cache:host_chunks
    action: replace
    impl: hpu_runtime.releases.before_0_35:host_chunks
    vllm: ">=0.26,<0.35"
    phase: load_general_plugins
    reason: CPUOffloadingSpec counts its chunks in num_blocks.
    proof: tests/hpu_runtime/offload/test_offloading.py::test_evicted_prefix_comes_back

  - id: worker-kv-cache-spec
    target: hpu_runtime.worker.worker:HPUWorker.get_kv_cache_spec
    action: replace
    impl: hpu_runtime.releases.before_0_35:get_kv_cache_spec
    vllm: "<0.35"
    phase: load_general_plugins
    reason: The engine asks a worker for its layers' specs, not for their configs.
    proof: tests/hpu_runtime/test_engine.py::test_greedy_output_equals_transformers

  - id: memory-share-always-set
    target: hpu_runtime.worker.memory:allowed_share
    action: replace
    impl: hpu_runtime.releases.before_0_35:allowed_share
    vllm: "<0.35"
    phase: load_general_plugins
    reason: gpu_memory_utilization has a default of its own, and no resolved form.
    proof: tests/hpu_runtime/worker/test_memory.py::test_cache_follows_the_memory_share

  # ---- Before 0.34 ----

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

kernels:
  - id: attention-backend
    target: vllm.v1.attention.backends.registry:register_backend
    registry: attention_backend
    name: CUSTOM
    impl: hpu_runtime.attention.dense:HPUAttentionBackend
    vllm: "*"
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

  - id: platform-get-attn-backend-cls
    target: vllm.platforms.interface:Platform.get_attn_backend_cls
    action: replace
    impl: hpu_runtime.platform.config:get_attn_backend_cls
    vllm: "*"
    phase: register
    reason: Selects our attention backends.
    proof: tests/hpu_runtime/platform/test_members.py::test_attention_backend

  - id: platform-validate-request
    target: vllm.platforms.interface:Platform.validate_request
    action: replace
    impl: hpu_runtime.platform.refusals:validate_request
    vllm: "*"
    phase: register
    reason: A request that the worker cannot serve must not reach it.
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
