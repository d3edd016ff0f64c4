# An overlay from `hpu-patches verify --fix`. Review each entry, then name this file in
# HPU_PATCHES_OVERLAY, or give it to `verify` with --overlay.
version: 1
patches:
  - id: alias-kv-offload-abstract
    target: vllm.v1.kv_offload.abstract
    action: alias
    to: vllm.v1.kv_offload.base
    vllm: '>=0.21.0'
    phase: register
    reason: vLLM 0.21.0 has it as vllm.v1.kv_offload.base.

  - id: adapt-base-prepare-store-output
    target: vllm.v1.kv_offload.base:PrepareStoreOutput
    action: adapt
    rename:
      block_hashes_to_store: keys_to_store
      block_hashes_evicted: evicted_keys
    vllm: '>=0.21.0'
    phase: register
    reason: vLLM 0.21.0 calls `block_hashes_to_store` `keys_to_store`, and calls `block_hashes_evicted`
      `evicted_keys`.

  - id: alias-prepare-store-output-block-hashes-evicted
    target: vllm.v1.kv_offload.base:PrepareStoreOutput.block_hashes_evicted
    action: alias
    to: vllm.v1.kv_offload.base:PrepareStoreOutput.evicted_keys
    vllm: '>=0.21.0'
    phase: register
    reason: vLLM 0.21.0 has it as vllm.v1.kv_offload.base:PrepareStoreOutput.evicted_keys.

  # An operator's own entries. The first takes the place of one of the manifest's.
  - &site
    id: embedding-mask-uncompiled
    target: vllm.model_executor.layers.vocab_parallel_embedding:get_masked_input_and_mask
    action: uncompile
    vllm: ">=0.20"
    phase: load_general_plugins
    reason: >-
      We run no release
      before 0.20.
    upstream: https://github.com/vllm-project/vllm
    optional: true
    when: SITE_MODE=eager
  - <<: *site
    id: quiet-loading
    target: vllm.config.load:LoadConfig.use_tqdm_on_load
    action: set
    value: false
kernels:
  - id: site-quantization
    target: vllm.model_executor.layers.quantization:register_quantization_config
    registry: quantization
    name: site_fp8
    impl: vllm.model_executor.layers.quantization.fp8:Fp8Config
    vllm: "*"
    phase: load_general_plugins
    reason: Our checkpoints name the method so.
platform:
  - id: platform-supported-quantization
    target: vllm.platforms.interface:Platform.supported_quantization
    action: set
    value: [fp8, site_fp8]
    vllm: "*"
    phase: register
    reason: Our checkpoints name the method so.
