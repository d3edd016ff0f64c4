- id: attention-use-output-removed
  change: Attention always writes to an output buffer now, so the use_output flag is gone.
  since: 0.19.1
  vllm: 0.20.0
  names: use_output
  plugin: |
    from vllm.model_executor.layers.attention import Attention

    _original = Attention.forward

    def forward(self, query, key, value, output_shape=None):
        if not self.use_output:
            query = query.contiguous()
        return _original(self, query, key, value, output_shape)

    Attention.forward = forward

- id: backend-accept-output-buffer-removed
  change: The class-level flag was removed from the attention backend base class.
  since: 0.19.1
  vllm: 0.20.0
  names: accept_output_buffer
  plugin: |
    from vllm.v1.attention.backend import AttentionBackend

    def allocate_output(backend: type[AttentionBackend], query):
        if backend.accept_output_buffer:
            return query.new_empty(query.shape)
        return None

- id: mla-layer-accept-output-buffer-chain
  change: The removed backend flag is read through the layer's unannotated attn_backend attribute,
    as the real plugin did.
  since: 0.19.1
  vllm: 0.20.0
  names: accept_output_buffer
  plugin: |
    from vllm.model_executor.layers.attention import MLAAttention

    class AccelMLAAttention(MLAAttention):
        def scratch_for(self, q, shape):
            return q.new_empty(shape) if self.attn_backend.accept_output_buffer else None

- id: offloading-event-block-hashes-renamed
  change: The event field block_hashes was renamed keys.
  since: 0.19.1
  vllm: 0.20.0
  names: block_hashes
  plugin: |
    from vllm.v1.kv_offload.abstract import OffloadingEvent

    def blocks_delta(event: OffloadingEvent) -> int:
        count = len(event.block_hashes)
        return -count if event.removed else count

- id: prepare-store-output-field-renamed
  change: The field block_hashes_to_store was renamed keys_to_store.
  since: 0.19.1
  vllm: 0.20.0
  names: block_hashes_to_store
  plugin: |
    from vllm.v1.kv_offload.abstract import PrepareStoreOutput

    def has_work(output: PrepareStoreOutput | None) -> bool:
        return output is not None and bool(output.block_hashes_to_store)

- id: offloading-scheduler-block-size-in-group-config
  change: Block sizes moved off the scheduler into config.kv_group_configs[i].
  since: 0.19.1
  vllm: 0.20.0
  names: gpu_block_size
  plugin: |
    from vllm.distributed.kv_transfer.kv_connector.v1.offloading.scheduler import OffloadingConnectorScheduler

    def device_blocks(scheduler: OffloadingConnectorScheduler, num_tokens: int) -> int:
        return num_tokens // scheduler.gpu_block_size

- id: offloading-metadata-reqs-to-store-renamed
  change: Per-request store specs became per-job store_jobs.
  since: 0.20.2
  vllm: 0.21.0
  names: reqs_to_store
  plugin: |
    from vllm.distributed.kv_transfer.kv_connector.v1.offloading.common import OffloadingConnectorMetadata

    def requests_being_stored(metadata) -> set:
        if isinstance(metadata, OffloadingConnectorMetadata):
            return set(metadata.reqs_to_store)
        return set()

- id: ray-worker-ids-method-renamed
  change: The Ray worker's method became get_node_and_physical_gpu_ids.
  since: 0.23.0
  vllm: 0.24.0
  names: get_node_and_gpu_ids
  plugin: |
    import ray
    from vllm.v1.executor.ray_executor import RayDistributedExecutor


    class AccelRayExecutor(RayDistributedExecutor):
        def _init_executor(self):
            super()._init_executor()
            self.chips = {}
            for worker in self.workers:
                node, ids = ray.get(worker.get_node_and_gpu_ids.remote())
                self.chips.setdefault(node, []).extend(ids)

- id: cache-hash-block-size-renamed
  change: The config field was renamed to prefix_match_unit.
  since: 0.25.1
  vllm: 0.26.0
  names: hash_block_size
  plugin: |
    from vllm.platforms.interface import Platform, PlatformEnum


    def _check_granularity(cache):
        unit = cache.hash_block_size
        if unit is not None and cache.block_size % unit:
            raise ValueError("the block size must be a multiple of the hashing unit")


    class AccelPlatform(Platform):
        _enum = PlatformEnum.OOT
        device_type = "accel"

        @classmethod
        def update_block_size_for_backend(cls, vllm_config):
            super().update_block_size_for_backend(vllm_config)
            _check_granularity(vllm_config.cache_config)

- id: own-read-then-reset
  change: 'MISS: the field is long gone and the read raises, but the plugin''s reset on the next line
    hides it.'
  vllm: 0.26.0
  names: discard_latest_async_tokens
  plugin: |
    from vllm.v1.request import Request

    def consume(request: Request) -> None:
        if request.discard_latest_async_tokens:
            request.discard_latest_async_tokens = False

- id: wrong-alias-across-releases
  change: Removed in 0.28.0. --fix aliases it to kv_sharing_target_layer_name, an unrelated field.
  since: 0.26.0
  vllm: 0.35.0
  names: calculate_kv_scales
  repair_lacks: kv_sharing_target_layer_name
  plugin: |
    from vllm.model_executor.layers.attention.mla_attention import MLAAttention

    def wants_scales(layer: MLAAttention) -> bool:
        return layer.calculate_kv_scales

- id: compile-ranges-field-renamed
  change: The config field was renamed to compile_ranges_endpoints.
  since: 0.17.1
  vllm: 0.18.0
  names: compile_ranges_split_points
  plugin: |
    from vllm.config import get_current_vllm_config

    def largest_compiled_size() -> int:
        compilation = get_current_vllm_config().compilation_config
        return max(compilation.compile_ranges_split_points or [0])
