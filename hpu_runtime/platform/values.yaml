# The values of each served option for which vLLM lists a fixed set. A release may add a value to an
# old option, and the runtime must not take it for one that it knows.
#
#   served, refused    The values that are. One that is in neither list is refused too.
#   any                Why no list is needed here.

config.performance_mode:
  served: balanced interactivity throughput

config.model_config.runner:
  served: auto draft generate pooling
config.model_config.convert:
  served: auto classify embed none reward
  refused: mm_encoder_only
config.model_config.dtype:
  served: auto bfloat16 float float16 float32 half
config.model_config.logprobs_mode:
  served: processed_logits processed_logprobs raw_logits raw_logprobs
config.model_config.model_impl:
  served: auto transformers vllm
  refused: terratorch
config.model_config.config_format:
  any: vLLM reads the configuration.
config.model_config.tokenizer_mode:
  any: The front end tokenizes.

config.model_config.multimodal_config.mm_processor_cache_type:
  served: lru shm
config.model_config.multimodal_config.mm_hasher_algorithm:
  any: The front end hashes.

config.cache_config.cache_dtype:
  any: review.py lists the served ones.
config.cache_config.kv_offloading_backend:
  any: review.py lists the served ones.
config.cache_config.prefix_caching_hash_algo:
  any: The scheduler hashes.
config.cache_config.block_size:
  any: Attention takes blocks of any size.
config.cache_config.mamba_cache_dtype:
  served: auto bfloat16 float16 float32
config.cache_config.mamba_ssm_cache_dtype:
  served: auto bfloat16 float16 float32
  refused: fp8 int8
config.cache_config.mamba_cache_mode:
  served: align all none

config.parallel_config.all2all_backend:
  served: allgather_reducescatter auto naive
  refused: >
    alltoall_batched deepep_high_throughput deepep_low_latency deepep_v2 flashinfer_all2allv
    flashinfer_nvlink_one_sided flashinfer_nvlink_two_sided mooncake_ep moonep mori
    mori_high_throughput mori_low_latency nixl_ep passthrough pplx
config.parallel_config.data_parallel_backend:
  any: review.py lists the served ones.
config.parallel_config.distributed_executor_backend:
  served: external_launcher mp ray uni
config.parallel_config.expert_placement_strategy:
  any: The experts follow vLLM's map of them.

config.scheduler_config.runner_type:
  served: draft generate pooling
config.scheduler_config.policy:
  any: The scheduler picks the requests.

config.device_config.device:
  any: review.py lists the served ones.
config.load_config.safetensors_load_strategy:
  served: eager lazy prefetch
  refused: torchao

config.lora_config.max_lora_rank:
  any: Adapters of any rank are multiplied alike.
config.lora_config.lora_dtype:
  served: auto bfloat16 float16

config.speculative_config.method:
  any: review.py lists the served ones.
config.speculative_config.quantization:
  any: Each method is served or refused as it loads.
config.speculative_config.kv_cache_dtype:
  any: review.py serves only the target's own.

config.observability_config.collect_detailed_traces:
  any: vLLM collects them.
config.observability_config.per_request_spec_decode_metrics:
  any: vLLM counts them.

config.profiler_config.profiler:
  any: review.py lists the served ones.
config.profiler_config.proton_backend: &proton
  any: It belongs to a profiler that is refused.
config.profiler_config.proton_context: *proton
config.profiler_config.proton_data: *proton
config.profiler_config.proton_hook: *proton
config.profiler_config.proton_output_format: *proton

config.kv_transfer_config.kv_role:
  served: kv_both kv_consumer kv_producer
config.kv_transfer_config.kv_load_failure_policy:
  served: fail recompute
