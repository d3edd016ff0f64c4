# What the runtime does with each option of the locked vLLM releases: the fields of VllmConfig and its
# sections, those of SamplingParams, and the environment variables that vLLM's own workers read.
#
#   served    It takes effect, in vLLM's code or in ours. `values.yaml` and `review.py` refuse
#             some values.
#   unused    It has nothing to act on: vLLM derives it, or it only tunes what is refused.
#   ignored   No answer depends on it. Setting it gives a warning, and a field is put back to its
#             default, so that none of vLLM's code acts on it.
#   refused   Setting it stops start-up, or fails the request.
#
# A field that is not here is refused unless it has its default. A section without a table of its
# own has one verdict for all of its fields, and "*" stands for a table's other names.

config:
  served: >
    ec_events_config instance_id kv_events_config logging_config performance_mode quant_config
    reasoning_config shutdown_timeout structured_outputs_config watchdog_config
  ignored:
    recurrent layers have one implementation: mamba_config
    the HPU runtime has no settings there: additional_config
    layers are compiled unless --enforce-eager is given: optimization_level
  refused:
    another manager for the encoder cache: ec_manager_config
    diffusion decoding: diffusion_config
    encoder cache transfer: ec_transfer_config
    copying weights from other engines: model_share_config
    n-gram embeddings: engram_config
    watermarking: watermark_config
    weight transfer: weight_transfer_config

config.model_config:
  served: >
    allow_deprecated_quantization code_revision config_format convert disable_sliding_window dtype
    enforce_eager generation_config hf_config_path hf_overrides hf_token io_processor_plugin
    logprobs_mode masked_token_ids max_logprobs max_model_len model model_class_overrides
    model_impl model_weights override_generation_config quantization quantization_config
    renderer_num_workers sleep_preserve_parameter_names
    enable_prompt_embeds enable_sleep_mode logits_processors pooler_config allowed_local_media_path
    allowed_media_domains return_sampling_mask revision runner seed served_model_name skip_tokenizer_init
    spec_target_max_model_len tokenizer tokenizer_mode tokenizer_revision trust_remote_code
  unused: >
    disable_cascade_attn enable_nccl_comm_suspend logits_processor_pattern sleep_mode_backend
    sleep_mode_offload_cudagraph
  ignored:
    it belongs to other hardware: enable_cumem_allocator override_attention_dtype
    a card computes the sampler's noise in fp32: use_fp64_gumbel
    requests with trace_decode_token_ids are refused: enable_trace_replay
  refused:
    process checkpoints: checkpoint_prepare_on_startup
    returning the routed experts: enable_return_routed_experts

config.model_config.multimodal_config:
  served: >
    interleave_mm_strings language_model_only limit_per_prompt media_io_kwargs
    mm_device_do_normalize mm_hasher_algorithm mm_processor_cache_gb mm_processor_cache_type
    mm_processor_kwargs mm_shm_cache_buffer_name mm_shm_cache_max_object_size_mb
  unused: >
    allow_missing_mm_embeddings mm_encoder_fp8_scale_path mm_encoder_fp8_scale_save_margin
    mm_encoder_fp8_scale_save_every_wrap mm_encoder_fp8_scale_save_path video_pruning_method
  ignored:
    the encoder is always measured: skip_mm_profiling
  refused:
    another way to run the encoder: >
      mm_encoder_attn_backend mm_encoder_attn_dtype mm_encoder_only mm_encoder_tp_mode
    images that are given as embeddings: enable_mm_embeds
    passing tensors to the engine on the device: mm_ipc_gpu_memory_gb mm_tensor_ipc
    pruning videos: video_pruning_rate

config.lora_config:
  served: >
    default_mm_loras enable_embedding_modules fully_sharded_loras lora_dtype max_cpu_loras
    max_lora_rank max_loras target_modules
  unused: >
    enable_mixed_moe_lora_format enable_moe_shared_loras max_expert_lora_rank max_lora_cls_labels
  ignored:
    it belongs to other hardware: specialize_active_lora split_k_reduction
  refused:
    adapters on an image encoder: enable_tower_connector_lora

config.profiler_config:
  ignored:
    a profile always has the host's and the card's events: torch_profiler_activities
  served: "*"

config.aux_output_config:
  unused: compact_layers max_bytes object_store object_store_extra_config
  refused:
    returning the routed experts: enable_return_routed_experts object_key_prefix

config.cache_config:
  served: >
    block_size cache_dtype enable_prefix_caching gpu_memory_utilization hash_block_size
    kv_cache_memory_bytes kv_offloading_backend kv_offloading_size num_gpu_blocks_override
    prefix_cache_retention_interval prefix_caching_hash_algo prefix_match_unit sliding_window
    enable_mamba_fine_grained_prefix_cache enable_mamba_shared_prefix_checkpoint
    kv_cache_dtype_skip_layers mamba_block_size mamba_cache_dtype mamba_cache_mode
    mamba_ssm_cache_dtype
  unused: >
    cpu_kvcache_space_bytes cpu_offload_params is_attention_free mamba_page_size_padded
    replayssm_buffer_len skip_page_size_padded swa_bounded_replay swap_space
  refused:
    a KV cache that grows after start-up: enable_extensible_kv_cache
    replaying a recurrent layer's inputs: use_replayssm
    skipping the prefill of layers that share a KV cache: kv_sharing_fast_prefill
    scales for the KV cache that follow from the first request: calculate_kv_scales
    offloading weights to the host: cpu_offload_gb

config.offload_config:
  unused: offload_backend

config.offload_config.uva:
  unused: cpu_offload_params
  refused:
    offloading weights to the host: cpu_offload_gb

config.offload_config.prefetch:
  unused: offload_num_in_group offload_params offload_prefetch_step
  refused:
    offloading weights to the host: offload_group_size

config.parallel_config:
  served: >
    assigned_physical_gpu_ids cpu_distributed_timeout_seconds distributed_executor_backend
    distributed_timeout_seconds enable_ep_weight_filter enable_expert_parallel
    enable_shm_tensor_arena expert_placement_strategy master_addr master_port
    max_parallel_loading_workers nnodes node_rank numa_bind numa_bind_cpus numa_bind_nodes
    pipeline_parallel_size placement_group rank ray_runtime_env tensor_parallel_size worker_cls
    worker_extension_cls data_parallel_backend data_parallel_coordinator_startup_timeout_seconds
    data_parallel_external_lb data_parallel_hybrid_lb data_parallel_master_ip
    data_parallel_master_port data_parallel_rank data_parallel_rank_local data_parallel_rpc_port
    data_parallel_size data_parallel_size_local all2all_backend dp_sync_interval
  unused: >
    all2all_timeout_seconds cp_kv_cache_interleave_size
    dbo_decode_token_threshold dbo_prefill_token_threshold dbo_schedule dcp_comm_backend
    dcp_kv_cache_interleave_size dcp_q_replicate disable_custom_all_reduce
    disable_nccl_for_dp_synchronization elastic_ep_max_dp_size eplb_config
    fault_tolerance_config is_moe_model mori_ep_v2 sd_worker_cls
  ignored:
    it belongs to other hardware: enable_hc_sp
    every rank samples the whole batch: enable_batch_sharded_sampling
  refused:
    context parallelism: decode_context_parallel_size prefill_context_parallel_size
    dual-batch overlap: enable_dbo ubatch_size
    NVIDIA's profiler: ray_workers_use_nsight
    elastic or fault-tolerant parallelism: enable_elastic_ep enable_fault_tolerance
    expert load balancing: enable_eplb

config.scheduler_config:
  served: >
    cache_aware_admission_threshold cache_aware_admission_window enable_chunked_prefill
    long_prefill_token_threshold long_prefill_token_threshold_adaptive max_async_kv_loads_per_step
    max_long_partial_prefills max_num_active_seqs max_num_batched_tokens max_num_inflight_kv_loads
    max_num_partial_prefills max_num_queued_reqs max_num_queued_tokens max_num_scheduled_tokens
    max_num_seqs policy pp_microbatch_min_tokens prefill_schedule_interval runner_type scheduler_cls
    disable_hybrid_kv_cache_manager scheduler_reserve_full_isl stream_interval watermark
    async_scheduling async_scheduling_depth disable_chunked_mm_input encoder_cache_size
  unused: is_multimodal_model prefill_hold_max_wait prefill_hold_ttft_weight
  refused:
    holding prefills back across data-parallel ranks: enable_prefill_hold

config.device_config:
  served: device

config.load_config:
  served: >
    device download_dir ignore_patterns load_format model_loader_extra_config pt_load_map_location
    safetensors_load_strategy safetensors_prefetch_block_size safetensors_prefetch_num_threads
    shuffle_safetensors_files use_tqdm_on_load
  ignored:
    the checkpoint's files stay in the system's page cache: release_weight_page_cache

config.attention_config:
  served: backend
  unused: >
    disable_flashinfer_prefill indexer_decode_cp indexer_kv_dtype indexer_logits_dtype
    indexer_sparse_logits indexer_tp_shard_min_rows minimax_m3_indexer_cp
    minimax_m3_msa_decode_backend sparse_mla_force_mqa sparse_mla_prefill_workspace_factor
    sparse_mla_shard_q sparse_mla_shard_q_min_tokens sparse_mla_shard_q_mode use_fp4_indexer_cache
  ignored:
    HPU has one attention kernel for prefill and one for decode: >
      backend_per_kind disable_flashinfer_q_quantization flash_attn_max_num_splits_for_cuda_graph
      flash_attn_version flashinfer_paged_backend
      flex_attn_block_m flex_attn_block_n flex_attn_kv_block_size
      flex_attn_q_block_size mla_prefill_backend tokenspeed_mla_min_split_kv
      tq_max_kv_splits_for_cuda_graph trtllm_ragged_backend use_cudnn_prefill
      use_prefill_decode_attention use_prefill_query_quantization use_trtllm_attention
      use_trtllm_ragged_deepseek_prefill
  refused:
    attention in both directions: use_non_causal
    sparse attention: hisparse_config

config.kernel_config:
  served: ir_op_priority
  ignored:
    it belongs to other hardware: >
      amd_kernels deepep_v2_do_cpu_sync deepep_v2_do_expand
      b12x_moe_uncompressed_scales enable_bf16x3_router_gemm enable_cutedsl_warmup
      enable_flashinfer_autotune enable_flashinfer_mm_encoder_autotune enable_jit_warmup
      enable_rocm_aiter_gemm_warmup enable_rocm_segmented_attn_autotune
      flashinfer_sparse_mla_kernel linear_backend linear_backend_per_quant moe_backend monokernel
      rdna_hybrid_w4a16_prefill_dequant sparse_indexer_topk_backend step5_attention_backend

config.compilation_config:
  served: custom_ops
  unused: >
    backend compile_cache_save_format compile_mm_encoder cudagraph_decoder_replay
    cudagraph_mm_encoder cudagraph_specialize_lora decoder_replay_cudagraph_capture_sizes
    decoder_replay_trim_threshold dynamic_shapes_config encoder_cudagraph_max_frames_per_batch
    encoder_cudagraph_max_images_per_batch encoder_cudagraph_max_token_budget
    encoder_cudagraph_max_vision_items_per_batch encoder_cudagraph_token_budgets
    inductor_compile_config
  ignored:
    the runtime compiles each layer itself, for the VLLM_*_BUCKET_* sizes: >
      cache_dir compile_ranges_endpoints compile_ranges_split_points compile_sizes debug_dump_path
      fast_moe_cold_start inductor_passes ir_enable_torch_wrap level mode pass_config splitting_ops
      use_inductor_graph_partition
    HPU has no CUDA graphs: >
      cudagraph_capture_sizes cudagraph_copy_inputs cudagraph_mode cudagraph_num_of_warmups
      decode_cudagraph_capture_request_sizes max_cudagraph_capture_size
      max_decode_cudagraph_capture_requests max_decode_cudagraph_capture_tokens
      max_prefill_cudagraph_capture_tokens prefill_cudagraph_capture_token_sizes
      use_breakable_cudagraph

config.observability_config:
  served: >
    collect_detailed_traces custom_histogram_buckets enable_logging_iteration_details
    enable_mfu_metrics kv_cache_metrics kv_cache_metrics_sample otlp_traces_endpoint
    per_request_spec_decode_metrics show_hidden_metrics_for_version enable_mm_processor_stats
  ignored:
    it belongs to other hardware: >
      cudagraph_metrics enable_layerwise_nvtx_tracing jit_monitor_mode jit_monitor_verbose

config.speculative_config:
  served: >
    attention_backend code_revision disable_eagle_block_drop disable_lookahead_block_hashes
    draft_load_config draft_tensor_parallel_size kv_cache_dtype max_model_len method model
    num_speculative_tokens prompt_lookup_max prompt_lookup_min quantization revision subfolder
    tensor_parallel_size
  unused: >
    draft_decode_context_parallel_size draft_enable_eplb draft_model_config draft_parallel_config
    dspark_draft_topk fly_entropy_threshold fly_entropy_top_k fly_window_size
    index_share_for_mtp_iteration prefill_context_kv_only speculative_token_tree speculator_options
    suffix_decoding_corpus_tokens suffix_decoding_max_cached_requests
    suffix_decoding_max_spec_factor suffix_decoding_max_tree_depth suffix_decoding_min_token_prob
    synthetic_acceptance_length synthetic_acceptance_rate synthetic_acceptance_rates
    target_model_config target_parallel_config xpress_topc
  ignored:
    a drafter runs as its target does: >
      disable_by_batch_size disable_padded_drafter_batch enforce_eager moe_backend
      use_local_argmax_reduction
  refused:
    drafting or verifying in another way: >
      draft_lm_head_quantization draft_sample_method draft_temperature_scale
      enable_adaptive_verification prefill_skip_draft_verification
      num_speculative_tokens_per_batch_size parallel_drafting rejection_sample_method
    a drafter with another vocabulary: use_heterogeneous_vocab

config.kv_transfer_config:
  served: >
    engine_id kv_connector kv_connector_extra_config kv_connector_module_path
    enable_permute_local_kv kv_buffer_device kv_load_failure_policy kv_role
  unused: >
    kv_buffer_size kv_ip kv_parallel_size kv_port kv_rank
  refused:
    checksums of transferred blocks: enable_kv_checksum

sampling:
  served: >
    allowed_token_ids bad_words detokenize extra_args flat_logprobs frequency_penalty ignore_eos
    include_stop_str_in_output logit_bias logprob_token_ids logprobs max_tokens min_p min_tokens n
    output_kind output_text_buffer_length presence_penalty prompt_logprobs repetition_detection
    repetition_penalty seed skip_clone skip_reading_prefix_cache skip_special_tokens
    spaces_between_special_tokens stop stop_token_ids stream_interval structured_outputs temperature
    top_k top_p truncate_prompt_tokens
  unused: routed_experts_prompt_start watermarking
  refused:
    a budget for thinking: thinking_token_budget
    logits processors as functions in a request: logits_processors
    replaying a trace: trace_decode_token_ids
    scoring a part of the prompt: prompt_logprob_start prompt_logprob_token_ids

environment:
  served: >
    VLLM_CACHE_ROOT VLLM_COMPUTE_NANS_IN_LOGITS VLLM_LOGGING_LEVEL VLLM_MAX_BAD_WORDS_TOTAL_TOKENS
    VLLM_MAX_NUM_BAD_WORDS VLLM_RAISE_ON_LOGIT_NANS VLLM_VIDEO_LOADER_BACKEND
  unused: >
    VLLM_ADAPTIVE_VERIFICATION_PROFILE_CONTEXT_LEN VLLM_DBO_COMM_SMS VLLM_RANDOMIZE_DP_DUMMY_INPUTS
    VLLM_CUDAGRAPH_WARMUP_ONCE_PER_REGIME VLLM_USE_BREAKABLE_CUDAGRAPH
  ignored:
    it belongs to other hardware: >
      VLLM_CPU_CI_ENV VLLM_CPU_NUM_OF_RESERVED_CPU VLLM_CPU_OMP_THREADS_BIND VLLM_DEBUG_WORKSPACE
      VLLM_ENABLE_CUDAGRAPH_GC VLLM_ENABLE_STARTUP_PLAN VLLM_FLOAT32_MATMUL_PRECISION
      VLLM_MEMORY_PROFILER_ESTIMATE_CUDAGRAPHS VLLM_MOE_SKIP_PADDING VLLM_PP_TRANSPORT
      VLLM_USE_FLASHINFER_SAMPLER VLLM_USE_V2_MODEL_RUNNER VLLM_XPU_PP_MICROBATCH
      VLLM_XPU_USE_SAMPLER_KERNEL
  refused:
    results that are equal to the last bit in any batch: VLLM_BATCH_INVARIANT
    Intel Neural Compressor; use an FP8 checkpoint or --quantization fp8_per_channel: QUANT_CONFIG
