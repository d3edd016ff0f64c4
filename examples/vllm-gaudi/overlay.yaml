# Lets vllm-gaudi 0.26.0 run on vLLM 0.27.1 to 0.33.0. docs/vllm-gaudi.md says with which models it
# was run, on the simulator and on no card, and what stays broken.
version: 1
patches:
  # These entries come from `hpu-patches verify --fix`.

  - id: adapt-hpumla-attention-forward
    target: vllm_gaudi.attention.oot_mla:HPUMLAAttention.forward
    action: adapt
    drop: [q_dcp_replicated]
    vllm: ">=0.27.0"
    phase: register
    reason: >-
      vLLM 0.27.0 also passes `q_dcp_replicated`. REVIEW: Check that nothing depends on
      `q_dcp_replicated`, which this drops.

  - id: add-hpu-multi-head-latent-attention-wrapper-g-proj
    target: vllm_gaudi.attention.oot_mla:HPUMultiHeadLatentAttentionWrapper.g_proj
    action: add
    value: null
    vllm: ">=0.27.0"
    phase: register
    reason: >-
      vLLM 0.27.0 reads `g_proj`, which only the skipped constructor of
      MultiHeadLatentAttentionWrapper sets. REVIEW: The value is what upstream's defaults give,
      so any other setting is ignored.

  - id: add-hpu-multi-head-latent-attention-wrapper-dcp-q-replicate
    target: vllm_gaudi.attention.oot_mla:HPUMultiHeadLatentAttentionWrapper.dcp_q_replicate
    action: add
    value: false
    vllm: ">=0.27.0"
    phase: register
    reason: >-
      vLLM 0.27.0 reads `dcp_q_replicate`, which only the skipped constructor of
      MultiHeadLatentAttentionWrapper sets. REVIEW: The value is what upstream's defaults give,
      so any other setting is ignored.

  - id: adapt-hpu-multi-head-latent-attention-wrapper-init
    target: vllm_gaudi.attention.oot_mla:HPUMultiHeadLatentAttentionWrapper.__init__
    action: adapt
    drop: [non_causal_multi_token_decode, allow_short_prefill_indexer_scoring_skip]
    vllm: ">=0.27.0"
    phase: register
    reason: >-
      vLLM 0.27.0 also passes `non_causal_multi_token_decode` and
      `allow_short_prefill_indexer_scoring_skip`. REVIEW: Check that nothing depends on
      `non_causal_multi_token_decode` and `allow_short_prefill_indexer_scoring_skip`, which this
      drops.

  - id: adapt-hpu-communicator-init
    target: vllm_gaudi.distributed.device_communicators.hpu_communicator:HpuCommunicator.__init__
    action: adapt
    drop: [use_all2all]
    vllm: ">=0.27.0"
    phase: register
    reason: >-
      vLLM 0.27.0 also passes `use_all2all`. REVIEW: Check that nothing depends on
      `use_all2all`, which this drops.

  - id: alias-fused-moe
    target: vllm.model_executor.layers.fused_moe:FusedMoE
    action: alias
    to: vllm.model_executor.layers.fused_moe.layer:FusedMoEFactory
    vllm: ">=0.27.0"
    phase: register
    reason: >-
      vLLM 0.27.0 has it as vllm.model_executor.layers.fused_moe.layer:FusedMoEFactory.

  - id: alias-layer-fused-moe
    target: vllm.model_executor.layers.fused_moe.layer:FusedMoE
    action: alias
    to: vllm.model_executor.layers.fused_moe.layer:FusedMoEFactory
    vllm: ">=0.27.0"
    phase: register
    reason: >-
      vLLM 0.27.0 has it as vllm.model_executor.layers.fused_moe.layer:FusedMoEFactory.

  - id: alias-compressed-tensors-moe-wna16-marlin
    target: vllm.model_executor.layers.quantization.compressed_tensors.compressed_tensors_moe.compressed_tensors_moe_wna16_marlin
    action: alias
    to: vllm.model_executor.layers.quantization.compressed_tensors.compressed_tensors_moe.compressed_tensors_moe_wna16
    vllm: ">=0.27.0"
    phase: register
    reason: >-
      vLLM 0.27.0 has no module with all of its names, so
      vllm.model_executor.layers.quantization.compressed_tensors.compressed_tensors_moe.compressed_tensors_moe_wna16
      stands in.

  - id: alias-compressed-tensors-moe-wna16-marlin-method
    target: vllm.model_executor.layers.quantization.compressed_tensors.compressed_tensors_moe.compressed_tensors_moe_wna16_marlin:CompressedTensorsWNA16MarlinMoEMethod
    action: alias
    to: vllm.model_executor.layers.quantization.compressed_tensors.compressed_tensors_moe.compressed_tensors_moe_wna16:CompressedTensorsWNA16MoEMethod
    vllm: ">=0.27.0"
    phase: register
    reason: >-
      vLLM 0.27.0 has it as
      vllm.model_executor.layers.quantization.compressed_tensors.compressed_tensors_moe.compressed_tensors_moe_wna16:CompressedTensorsWNA16MoEMethod.
      REVIEW: Check that `CompressedTensorsWNA16MoEMethod` does what
      `CompressedTensorsWNA16MarlinMoEMethod` did.

  - id: adapt-hpumla-attention-forward-impl
    target: vllm_gaudi.attention.oot_mla:HPUMLAAttention.forward_impl
    action: adapt
    drop: [quant_group_size, quant_scale_ue8m0, quant_col_major, quant_tma_aligned, q_dcp_replicated]
    vllm: ">=0.27.0"
    phase: register
    reason: >-
      vLLM 0.27.0 also passes `quant_group_size` and `quant_scale_ue8m0` and `quant_col_major`
      and `quant_tma_aligned` and `q_dcp_replicated`. REVIEW: Check that nothing depends on
      `quant_group_size` and `quant_scale_ue8m0` and `quant_col_major` and `quant_tma_aligned`
      and `q_dcp_replicated`, which this drops.

  - id: alias-fused-moe-cpu
    target: vllm.model_executor.layers.fused_moe.cpu_fused_moe
    action: alias
    to: vllm.model_executor.layers.fused_moe.experts.cpu_moe
    vllm: ">=0.28.0,<0.30.0"
    phase: register
    reason: >-
      vLLM 0.28.0 has it as vllm.model_executor.layers.fused_moe.experts.cpu_moe.

  - id: adapt-cpu-hpu-offloading-worker-init
    target: vllm_gaudi.v1.kv_offload.worker.cpu_hpu:CPUOffloadingWorker_init_
    action: adapt
    drop: [canonical_layout]
    vllm: ">=0.28.0"
    phase: register
    reason: >-
      vLLM 0.28.0 also passes `canonical_layout`. REVIEW: Check that nothing depends on
      `canonical_layout`, which this drops.

  - id: alias-entrypoints-launcher
    target: vllm.entrypoints.launcher
    action: alias
    to: vllm.entrypoints.launchers.launcher
    vllm: ">=0.29.0"
    phase: register
    reason: >-
      vLLM 0.29.0 has it as vllm.entrypoints.launchers.launcher.

  - id: alias-openai-cli-args
    target: vllm.entrypoints.openai.cli_args
    action: alias
    to: vllm.entrypoints.launchers.cli_args
    vllm: ">=0.29.0,<0.33.0"
    phase: register
    reason: >-
      vLLM 0.29.0 has it as vllm.entrypoints.launchers.cli_args.

  - id: alias-utils-server
    target: vllm.entrypoints.serve.utils.server_utils
    action: alias
    to: vllm.entrypoints.launchers.utils.server_utils
    vllm: ">=0.29.0"
    phase: register
    reason: >-
      vLLM 0.29.0 has it as vllm.entrypoints.launchers.utils.server_utils.

  - id: alias-engine-protocol
    target: vllm.entrypoints.openai.engine.protocol
    action: alias
    to: vllm.entrypoints.generate.base.protocol
    vllm: ">=0.29.0"
    phase: register
    reason: >-
      vLLM 0.29.0 has no module with all of its names, so
      vllm.entrypoints.generate.base.protocol stands in.

  - id: alias-protocol-model-card
    target: vllm.entrypoints.openai.engine.protocol:ModelCard
    action: alias
    to: vllm.entrypoints.serve.engine.protocol:ModelCard
    vllm: ">=0.29.0"
    phase: register
    reason: >-
      vLLM 0.29.0 has it as vllm.entrypoints.serve.engine.protocol:ModelCard.

  - id: alias-protocol-model-list
    target: vllm.entrypoints.openai.engine.protocol:ModelList
    action: alias
    to: vllm.entrypoints.serve.engine.protocol:ModelList
    vllm: ">=0.29.0"
    phase: register
    reason: >-
      vLLM 0.29.0 has it as vllm.entrypoints.serve.engine.protocol:ModelList.

  - id: alias-protocol-model-permission
    target: vllm.entrypoints.openai.engine.protocol:ModelPermission
    action: alias
    to: vllm.entrypoints.serve.engine.protocol:ModelPermission
    vllm: ">=0.29.0"
    phase: register
    reason: >-
      vLLM 0.29.0 has it as vllm.entrypoints.serve.engine.protocol:ModelPermission.

  - id: adapt-auto-weights-loader-init
    target: vllm.model_executor.models.utils:AutoWeightsLoader.__init__
    action: adapt
    drop: [skip_prefixes]
    vllm: ">=0.29.0"
    phase: register
    reason: >-
      vLLM 0.29.0 no longer takes `skip_prefixes`. REVIEW: Check that nothing depends on
      `skip_prefixes`, which this drops.

  - id: alias-utils-group-mm-kwargs-by-modality
    target: vllm.multimodal.utils:group_mm_kwargs_by_modality
    action: alias
    to: vllm.multimodal.utils:group_and_batch_mm_kwargs
    vllm: ">=0.29.0"
    phase: register
    reason: >-
      vLLM 0.29.0 has it as vllm.multimodal.utils:group_and_batch_mm_kwargs.

  - id: adapt-inputs-processor
    target: vllm.multimodal.processing.inputs:ProcessorInputs
    action: adapt
    drop: [tokenization_kwargs]
    vllm: ">=0.29.0"
    phase: register
    reason: >-
      vLLM 0.29.0 no longer takes `tokenization_kwargs`. REVIEW: Check that nothing depends on
      `tokenization_kwargs`, which this drops.

  - id: add-hpu-multi-head-latent-attention-wrapper-fuse-qkv-rmsnorm
    target: vllm_gaudi.attention.oot_mla:HPUMultiHeadLatentAttentionWrapper.fuse_qkv_rmsnorm
    action: add
    value: false
    vllm: ">=0.30.0"
    phase: register
    reason: >-
      vLLM 0.30.0 reads `fuse_qkv_rmsnorm`, which only the skipped constructor of
      MultiHeadLatentAttentionWrapper sets. REVIEW: The value is what upstream's defaults give,
      so any other setting is ignored.

  - id: adapt-compressed-tensors-wna16-init
    target: vllm.model_executor.layers.quantization.compressed_tensors.schemes.compressed_tensors_wNa16:CompressedTensorsWNA16.__init__
    action: adapt
    drop: [actorder]
    vllm: ">=0.30.0"
    phase: register
    reason: >-
      vLLM 0.30.0 no longer takes `actorder`. REVIEW: Check that nothing depends on `actorder`,
      which this drops.

  - id: adapt-mp-linear-kernel-layer-config
    target: vllm.model_executor.kernels.linear.mixed_precision.MPLinearKernel:MPLinearLayerConfig
    action: adapt
    drop: [has_g_idx]
    vllm: ">=0.30.0"
    phase: register
    reason: >-
      vLLM 0.30.0 no longer takes `has_g_idx`. REVIEW: Check that nothing depends on
      `has_g_idx`, which this drops.

  - id: adapt-mp-linear-kernel-init
    target: vllm.model_executor.kernels.linear.mixed_precision.MPLinearKernel:MPLinearKernel.__init__
    action: adapt
    drop: [w_gidx_param_name]
    vllm: ">=0.30.0"
    phase: register
    reason: >-
      vLLM 0.30.0 no longer takes `w_gidx_param_name`. REVIEW: Check that nothing depends on
      `w_gidx_param_name`, which this drops.

  - id: alias-fused-moe-cpu-2
    target: vllm.model_executor.layers.fused_moe.cpu_fused_moe
    action: alias
    to: vllm.model_executor.layers.fused_moe.router.cpu_router
    vllm: ">=0.30.0"
    phase: register
    reason: >-
      vLLM 0.30.0 has it as vllm.model_executor.layers.fused_moe.router.cpu_router.

  - id: adapt-hpu-fused-moe-create-router
    target: vllm_gaudi.ops.hpu_fused_moe:create_fused_moe_router
    action: adapt
    drop: [bias_vl, image_sentinel_lo]
    vllm: ">=0.30.0"
    phase: register
    reason: >-
      vLLM 0.30.0 also passes `bias_vl` and `image_sentinel_lo`. REVIEW: Check that nothing
      depends on `bias_vl` and `image_sentinel_lo`, which this drops.

  - id: adapt-cpu-hpu-offloading-worker-init-2
    target: vllm_gaudi.v1.kv_offload.worker.cpu_hpu:CPUOffloadingWorker_init_
    action: adapt
    rename:
      num_cpu_chunks: num_cpu_blocks
    vllm: ">=0.30.0"
    phase: register
    reason: >-
      vLLM 0.30.0 passes `num_cpu_blocks` as `num_cpu_chunks`.

  - id: adapt-hpu-multi-head-latent-attention-wrapper-init-2
    target: vllm_gaudi.attention.oot_mla:HPUMultiHeadLatentAttentionWrapper.__init__
    action: adapt
    drop: [fuse_qkv_rmsnorm]
    vllm: ">=0.31.0"
    phase: register
    reason: >-
      vLLM 0.31.0 also passes `fuse_qkv_rmsnorm`. REVIEW: Check that nothing depends on
      `fuse_qkv_rmsnorm`, which this drops.

  - id: adapt-hpu-fused-moe-create-router-2
    target: vllm_gaudi.ops.hpu_fused_moe:create_fused_moe_router
    action: adapt
    drop: [skip_padding]
    vllm: ">=0.31.0"
    phase: register
    reason: >-
      vLLM 0.31.0 also passes `skip_padding`. REVIEW: Check that nothing depends on
      `skip_padding`, which this drops.

  - id: alias-entrypoints-chat-utils
    target: vllm.entrypoints.chat_utils
    action: alias
    to: vllm.renderers.chat_utils
    vllm: ">=0.32.0"
    phase: register
    reason: >-
      vLLM 0.32.0 has it as vllm.renderers.chat_utils.

  - id: adapt-async-llm-pause-generation
    target: vllm.v1.engine.async_llm:AsyncLLM.pause_generation
    action: adapt
    drop: [wait_for_inflight_requests]
    vllm: ">=0.32.0"
    phase: register
    reason: >-
      vLLM 0.32.0 no longer takes `wait_for_inflight_requests`. REVIEW: Check that nothing
      depends on `wait_for_inflight_requests`, which this drops.

  - id: adapt-multi-group-block-table-init
    target: vllm.v1.worker.block_table:MultiGroupBlockTable.__init__
    action: adapt
    drop: [kernel_block_sizes]
    vllm: ">=0.32.0"
    phase: register
    reason: >-
      vLLM 0.32.0 no longer takes `kernel_block_sizes`. REVIEW: Check that nothing depends on
      `kernel_block_sizes`, which this drops.

  - id: add-nixl-pull-connector-scheduler-registration-generation
    target: vllm.distributed.kv_transfer.kv_connector.v1.nixl.pull_scheduler:NixlPullConnectorScheduler._registration_generation
    action: add
    value: 0
    vllm: ">=0.33.0"
    phase: register
    reason: >-
      vLLM 0.33.0 reads `_registration_generation`, which only the skipped constructor of
      NixlBaseConnectorScheduler sets. REVIEW: The value is what upstream's defaults give, so
      any other setting is ignored.

  - id: alias-openai-cli-args-2
    target: vllm.entrypoints.openai.cli_args
    action: alias
    to: vllm.entrypoints.common.cli_args
    vllm: ">=0.33.0"
    phase: register
    reason: >-
      vLLM 0.33.0 has it as vllm.entrypoints.common.cli_args.

  - id: alias-api-utils-cli-env-setup
    target: vllm.entrypoints.serve.utils.api_utils:cli_env_setup
    action: alias
    to: vllm.entrypoints.common.startup:cli_env_setup
    vllm: ">=0.33.0"
    phase: register
    reason: >-
      vLLM 0.33.0 has it as vllm.entrypoints.common.startup:cli_env_setup.

  - id: adapt-cpu-hpu-submit-load
    target: vllm_gaudi.v1.kv_offload.worker.cpu_hpu:submit_load
    action: adapt
    drop: [expedited]
    vllm: ">=0.33.0"
    phase: register
    reason: >-
      vLLM 0.33.0 also passes `expedited`. REVIEW: Check that nothing depends on `expedited`,
      which this drops.

  - id: adapt-hpu-rejection-sampler-sample
    target: vllm_gaudi.v1.sample.hpu_rejection_sampler:rejection_sample
    action: adapt
    drop: [fly_window_size, fly_entropy_threshold, fly_entropy_top_k]
    vllm: ">=0.33.0"
    phase: register
    reason: >-
      vLLM 0.33.0 also passes `fly_window_size` and `fly_entropy_threshold` and
      `fly_entropy_top_k`. REVIEW: Check that nothing depends on `fly_window_size` and
      `fly_entropy_threshold` and `fly_entropy_top_k`, which this drops.

  # The entries from here on were not generated. Each rests on a reading of both sides' code.

  - id: synchronous-scheduling
    target: vllm_gaudi.platform:HpuPlatform.check_and_update_config
    action: edit
    edits:
      - old: vllm_config.scheduler_config.async_scheduling and vllm_config.speculative_config is None
        new: "False"
    vllm: ">=0.27.0"
    phase: register
    reason: >-
      The plugin's asynchronous scheduler does not know `is_stale`, by which vLLM marks the output
      of a request that it has preempted.

  - id: no-calculated-kv-scales
    target: vllm.model_executor.layers.attention.attention:Attention.calculate_kv_scales
    action: add
    value: false
    vllm: ">=0.28.0"
    phase: register
    reason: The plugin asks whether to calculate the cache's scales, an option that vLLM removed.

  - id: no-calculated-kv-scales-mla
    target: vllm.model_executor.layers.attention.mla_attention:MLAAttention.calculate_kv_scales
    action: add
    value: false
    vllm: ">=0.28.0"
    phase: register
    reason: The same for latent attention.

  - id: hunyuan-module
    target: vllm.model_executor.models.hunyuan_v1
    action: alias
    to: vllm.model_executor.models.interfaces_base
    vllm: ">=0.29.0"
    phase: register
    reason: >-
      vLLM removed its HunYuan models, which the plugin subclasses at start-up. This and the next
      three entries let that import pass, so that other models run. HunYuan does not.

  - id: hunyuan-attention
    target: vllm.model_executor.models.hunyuan_v1:HunYuanAttention
    action: alias
    to: torch.nn:Module
    vllm: ">=0.29.0"
    phase: register
    reason: A base class that can be subclassed, and that refuses a model's arguments.

  - id: hunyuan-dense
    target: vllm.model_executor.models.hunyuan_v1:HunYuanDenseV1ForCausalLM
    action: alias
    to: torch.nn:Module
    vllm: ">=0.29.0"
    phase: register
    reason: A base class that can be subclassed, and that refuses a model's arguments.

  - id: hunyuan-moe
    target: vllm.model_executor.models.hunyuan_v1:HunYuanMoEV1ForCausalLM
    action: alias
    to: torch.nn:Module
    vllm: ">=0.29.0"
    phase: register
    reason: A base class that can be subclassed, and that refuses a model's arguments.

  - id: cache-tensor-layers
    target: vllm.v1.kv_cache_interface:KVCacheTensor.shared_by
    action: alias
    to: vllm.v1.kv_cache_interface:KVCacheTensor.layers
    vllm: ">=0.29.0"
    phase: register
    reason: >-
      The plugin allocates a cache for each layer in this list. The layers no longer share their
      memory, so this is wrong for models with Mamba layers, whose allocation counts on that.

  - id: cache-tensor-size
    target: vllm.v1.kv_cache_interface:KVCacheTensor
    action: adapt
    drop: [size]
    rename: {layer_stride: size}
    defaults: {layer_stride: 0}
    vllm: ">=0.29.0"
    phase: register
    reason: >-
      `size` now covers all layers, so the plugin would allocate the whole cache for each of them.
      In the default layout, `layer_stride` is the size of one layer's cache.

  - id: no-shared-experts-stream
    target: vllm.model_executor.layers.fused_moe.runner.moe_runner:MoERunner._maybe_sync_shared_experts_stream
    action: alias
    to: builtins:type
    vllm: ">=0.29.0"
    phase: register
    reason: >-
      The plugin calls this removed method, which only synchronized a CUDA stream, and ignores its
      result. `type` takes the one argument and has no effect.

  - id: mla-weights-once
    target: vllm_gaudi.attention.backends.hpu_attn:HPUMLAImpl.process_weights_after_loading
    action: noop
    vllm: ">=0.29.0"
    phase: register
    reason: >-
      vLLM's layer has started to call this, and it reads weights that are on the layer. The
      plugin's layer prepares those itself.

  - id: mla-cache-as-given
    target: vllm.model_executor.layers.attention.mla_attention:MLAAttention.bind_kv_cache
    action: replace
    impl: vllm.model_executor.layers.attention_layer_base:AttentionLayerBase.bind_kv_cache
    vllm: ">=0.29.0"
    phase: load_general_plugins
    reason: The plugin's cache is a tuple, which the base class stores and this override reshapes.

  - id: multimodal-support-from-config
    target: vllm.multimodal.registry:MultiModalRegistry.supports_multimodal_inputs
    action: alias
    to: vllm.config.model:ModelConfig._cached_supports_multimodal_inputs
    vllm: ">=0.31.0"
    phase: register
    reason: >-
      The model's config answers this now. An alias to another class's method is not bound, so
      the config that the plugin passes becomes its `self`.

  - id: nixl-layout-helper
    target: vllm.distributed.kv_transfer.kv_connector.utils:kv_postprocess_layout_on_receive
    action: add
    value: null
    vllm: ">=0.32.0"
    phase: register
    reason: >-
      The plugin's NIXL connector imports this removed function at start-up. The import passes,
      and a call fails. That connector is broken from 0.27 on anyway.

  - id: seed-oss-module
    target: vllm.model_executor.models.seed_oss
    action: alias
    to: vllm.model_executor.models.interfaces_base
    vllm: ">=0.32.0"
    phase: register
    reason: As for HunYuan. This and the next entry let other models run. Seed-OSS does not.

  - id: seed-oss-model
    target: vllm.model_executor.models.seed_oss:SeedOssForCausalLM
    action: alias
    to: torch.nn:Module
    vllm: ">=0.32.0"
    phase: register
    reason: A base class that can be subclassed, and that refuses a model's arguments.

  - id: no-early-connector-output
    target: vllm_gaudi.v1.worker.hpu_model_runner:AsyncHPUModelRunnerOutput.get_kv_connector_output
    action: noop
    vllm: ">=0.33.0"
    phase: register
    reason: >-
      The method is new and abstract, so the class cannot be built without it. `None` is the answer
      of a worker without a KV connector.
