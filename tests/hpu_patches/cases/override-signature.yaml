- id: offloading-spec-init-gains-argument
  change: The spec factory now passes kv_cache_config as a second constructor argument (and the base
    constructor requires it).
  since: 0.13.0
  vllm: 0.14.0
  names: kv_cache_config
  plugin: |
    from vllm.v1.kv_offload.spec import OffloadingSpec

    class AccelOffloadingSpec(OffloadingSpec):
        def __init__(self, vllm_config):
            super().__init__(vllm_config)

        def get_manager(self):
            return None

        def get_handlers(self, kv_caches, attn_backends):
            yield from ()

- id: make-worker-process-replacement
  change: The executor now passes is_driver_worker to the static method that the plugin replaces.
  since: 0.14.1
  vllm: 0.15.1
  names: is_driver_worker
  plugin: |
    import os
    from vllm.v1.executor.multiproc_executor import WorkerProc

    _spawn = WorkerProc.make_worker_process

    def spawn_on_card(vllm_config, local_rank, rank, distributed_init_method, input_shm_handle, shared_worker_lock):
        os.environ["ACCEL_VISIBLE_DEVICES"] = str(local_rank)
        args = (vllm_config, local_rank, rank, distributed_init_method, input_shm_handle, shared_worker_lock)
        return _spawn(*args)

    WorkerProc.make_worker_process = staticmethod(spawn_on_card)

- id: forward-context-replacement-lacks-skip-compiled
  change: 'The model runner now passes skip_compiled, which the plugin''s stand-in does not accept
    (adapted: the real plugin had a wrapper that silently failed to forward it).'
  since: 0.14.1
  vllm: 0.15.1
  names: skip_compiled
  plugin: |
    from vllm.forward_context import set_forward_context
    from vllm.v1.worker import gpu_model_runner

    def eager_forward_context(attn_metadata, vllm_config, num_tokens=None, num_tokens_across_dp=None,
                              cudagraph_runtime_mode=None, batch_descriptor=None, ubatch_slices=None, slot_mapping=None):
        return set_forward_context(attn_metadata, vllm_config, num_tokens=num_tokens)

    gpu_model_runner.set_forward_context = eager_forward_context

- id: scheduler-init-hash-block-size
  change: EngineCore now passes hash_block_size when it builds the configured scheduler class.
  since: 0.19.1
  vllm: 0.20.0
  names: hash_block_size
  plugin: |
    from vllm.v1.core.sched.scheduler import Scheduler

    class BucketScheduler(Scheduler):
        def __init__(self, vllm_config, kv_cache_config, structured_output_manager, block_size, include_finished_set=False, log_stats=False):
            super().__init__(vllm_config, kv_cache_config, structured_output_manager, block_size,
                             include_finished_set=include_finished_set, log_stats=log_stats)
            self.buckets = [128, 512, 2048]

- id: rejection-sample-fp64-gumbel
  change: RejectionSampler now passes use_fp64_gumbel to the module-level function that the plugin
    replaces.
  since: 0.22.1
  vllm: 0.23.0
  names: use_fp64_gumbel
  plugin: |
    import torch
    from vllm.v1.sample import rejection_sampler

    def greedy_rejection(draft_token_ids, num_draft_tokens, max_spec_len, cu_num_draft_tokens, draft_probs, target_logits,
                         bonus_token_ids, sampling_metadata, synthetic_mode=False, synthetic_conditional_rates=None):
        return torch.ops.accel.greedy_verify(draft_token_ids, target_logits, bonus_token_ids, cu_num_draft_tokens)

    rejection_sampler.rejection_sample = greedy_rejection

- id: communicator-use-all2all
  change: GroupCoordinator now passes use_all2all to the platform's communicator class.
  since: 0.26.0
  vllm: 0.27.1
  names: use_all2all
  plugin: |
    from vllm.distributed.device_communicators.base_device_communicator import DeviceCommunicatorBase

    class AccelCommunicator(DeviceCommunicatorBase):
        def __init__(self, cpu_group, device=None, device_group=None, unique_name="", global_ranks=None, global_world_size=None):
            super().__init__(cpu_group, device, device_group, unique_name, global_ranks, global_world_size)
            self.ring = None

- id: connector-two-argument-init-refused
  change: The factory dropped its fallback for connectors that take no kv_cache_config.
  since: 0.20.2
  vllm: 0.21.0
  names: kv_cache_config
  plugin: |
    from vllm.distributed.kv_transfer.kv_connector.v1.base import KVConnectorBase_V1, KVConnectorMetadata


    def select(transfer_config):
        transfer_config.kv_connector = "FabricConnector"
        transfer_config.kv_connector_module_path = __name__


    class FabricConnector(KVConnectorBase_V1):
        def __init__(self, vllm_config, role):
            self._vllm_config = vllm_config
            self._role = role
            self._connector_metadata = None

        def get_num_new_matched_tokens(self, request, num_computed_tokens):
            return 0, False

        def build_connector_meta(self, scheduler_output):
            return KVConnectorMetadata()

        def _nothing(self, *args, **kwargs):
            pass

        start_load_kv = wait_for_layer_load = save_kv_layer = _nothing
        wait_for_save = update_state_after_alloc = _nothing

- id: prefix-lookup-lambda-arity
  change: The scheduler passes three more positional arguments to the lookup.
  since: 0.26.0
  vllm: 0.27.1
  names: _maximal_prefix_lookup
  plugin: |
    import os


    def register():
        if os.environ.get("ACCEL_OFFLOAD_WRITE_ONLY", "1") != "1":
            return
        from vllm.distributed.kv_transfer.kv_connector.v1.offloading import scheduler

        target = scheduler.OffloadingConnectorScheduler
        target._maximal_prefix_lookup = lambda self, keys, req_context: 0

- id: request-update-is-stale
  change: update_from_output passes is_stale, which the wrapper neither accepts nor forwards.
  since: 0.26.0
  vllm: 0.27.1
  names: is_stale
  plugin: |
    from vllm.v1.core.sched.async_scheduler import AsyncScheduler


    def _count_extra_tokens(original):
        def update(self, request, new_token_ids):
            kept, stopped = original(self, request, new_token_ids)
            request.num_computed_tokens += max(len(kept) - 1, 0)
            return kept, stopped

        return update


    def enable_multi_step():
        AsyncScheduler._update_request_with_output = _count_extra_tokens(
            AsyncScheduler._update_request_with_output
        )

- id: duck-typed-class-signature
  change: The factory now passes (config, vllm_config, device, model). The registered engine has no
    vLLM base class and takes the old three.
  since: 0.23.0
  vllm: 0.26.0
  names: DiskEngine
  plugin: |
    from vllm.distributed.weight_transfer.factory import WeightTransferEngineFactory

    class DiskEngine:
        def __init__(self, config, parallel_config, model):
            self.model = model

        def parse_update_info(self, info):
            return info

        def receive_weights(self, update_info, load_weights):
            load_weights(update_info["tensors"])

    def register():
        WeightTransferEngineFactory.register_engine("disk", "accel_plugin", "DiskEngine")

- id: whole-module-replaced
  change: The plugin stands in for the whole module through sys.modules. Sampler now passes use_fp64_gumbel
    to its TopKTopPSampler.
  since: 0.20.0
  vllm: 0.23.0
  names: TopKTopPSampler
  plugin: |
    import sys
    import torch

    class TopKTopPSampler(torch.nn.Module):
        def __init__(self, logprobs_mode="raw_logprobs"):
            super().__init__()

        def forward(self, logits, generators, k, p):
            return torch.multinomial(apply_top_k_top_p(logits, k, p).softmax(-1), 1).view(-1), None

    def apply_top_k_top_p(logits, k, p):
        return logits

    def register():
        sys.modules["vllm.v1.sample.ops.topk_topp_sampler"] = sys.modules[__name__]

- id: inherited-method-builds-own-class
  change: The new inherited clone() calls self.__class__(...) without the subclass's required `owner`,
    and every MLA metadata builder calls clone().
  since: 0.24.0
  vllm: 0.25.0
  names: BoundPrefill
  plugin: |
    from vllm.v1.attention.backends.mla.prefill.base import MLAPrefillBackend

    class BoundPrefill(MLAPrefillBackend):
        def __init__(self, owner, **sizes):
            super().__init__(**sizes)
            self.owner = owner

        @staticmethod
        def get_name():
            return "BOUND"

        def run_prefill_new_tokens(self, *args, **kwargs):
            return self.owner.new_tokens(*args, **kwargs)

        def run_prefill_context_chunk(self, *args, **kwargs):
            return self.owner.context_chunk(*args, **kwargs)

    def attach(layer, **sizes):
        layer.prefill_backend = BoundPrefill(layer, **sizes)

- id: caller-imports-under-another-name
  change: The worker always calls it with verbose=, after `import activate as activate_triton_jit_monitor`.
  since: 0.23.0
  vllm: 0.24.0
  names: verbose
  plugin: |
    import vllm.triton_utils.jit_monitor

    def no_monitor() -> None:
        return None

    vllm.triton_utils.jit_monitor.activate = no_monitor

- id: diff-adds-required-parameter
  change: mm_kwargs is new and required.
  since: 0.16.0
  vllm: 0.17.0
  names: mm_kwargs
  plugin: |
    from vllm.model_executor.models.qwen2_vl import Qwen2VLProcessingInfo
    from vllm.multimodal.parse import ImageSize

    class FixedGrid(Qwen2VLProcessingInfo):
        def _get_vision_info(self, *, image_width, image_height, num_frames=1, do_resize=True, image_processor):
            return ImageSize(448, 448), 256 * num_frames

        def largest(self):
            return self._get_vision_info(image_width=9999, image_height=9999, image_processor=None)

- id: target-named-by-class-constants
  change: vLLM now passes evict_first. The target is named by two string constants of the patch class.
  since: 0.33.0
  vllm: 0.34.0
  names: evict_first
  plugin: |
    import importlib

    class Hook:
        target_module = "vllm.v1.core.block_pool"
        target_class = "BlockPool"

        def apply(self):
            owner = getattr(importlib.import_module(self.target_module), self.target_class)
            stock = owner.free_blocks

            def free_blocks(pool, ordered_blocks):
                return stock(pool, list(ordered_blocks))

            owner.free_blocks = free_blocks

    Hook().apply()

- id: decorator-takes-module-and-path
  change: vLLM now passes evict_first. The plugin's decorator names its target by a module string
    and a dotted path.
  since: 0.33.0
  vllm: 0.34.0
  names: evict_first
  plugin: |
    import importlib

    def replaces(module_name, path):
        def install(function):
            owner = importlib.import_module(module_name)
            *parents, name = path.split(".")
            for parent in parents:
                owner = getattr(owner, parent)
            setattr(owner, name, function)
            return function
        return install

    @replaces("vllm.v1.core.block_pool", "BlockPool.free_blocks")
    def free_blocks(self, ordered_blocks):
        self.free_block_queue.append_n(list(ordered_blocks))
