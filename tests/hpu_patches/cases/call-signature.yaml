- id: worker-proc-requires-is-driver-worker
  change: WorkerProc gained a required is_driver_worker parameter.
  since: 0.14.1
  vllm: 0.15.1
  names: is_driver_worker
  plugin: |
    from vllm.v1.executor.multiproc_executor import WorkerProc

    def start_inline_worker(config, rank, init_method, shm_handle, lock):
        return WorkerProc(config, rank, rank, init_method, shm_handle, lock)

- id: mm-encoder-attention-drops-multimodal-config
  change: The constructor stopped accepting multimodal_config, which the subclass forwards.
  since: 0.14.1
  vllm: 0.15.1
  names: multimodal_config
  plugin: |
    from vllm.model_executor.layers.attention.mm_encoder_attention import MMEncoderAttention

    class AccelEncoderAttention(MMEncoderAttention):
        def __init__(self, *args, multimodal_config=None, **kwargs):
            super().__init__(*args, multimodal_config=multimodal_config, **kwargs)
            self.pad_heads_to = 128

- id: request-drops-eos-token-id
  change: Request no longer takes eos_token_id.
  since: 0.16.0
  vllm: 0.17.1
  names: eos_token_id
  plugin: |
    from vllm.v1.request import Request

    def warmup_request(name, params):
        return Request(name, [0] * 16, params, pooling_params=None, eos_token_id=2)

- id: pooling-metadata-new-required-field
  change: The dataclass gained a prompt_token_ids_cpu field with no default.
  since: 0.18.0
  vllm: 0.19.0
  names: prompt_token_ids_cpu
  plugin: |
    from vllm.v1.pool.metadata import PoolingMetadata

    def pooling_inputs(lens, params, states):
        return PoolingMetadata(prompt_lens=lens, prompt_token_ids=None, pooling_params=params, pooling_states=states)

- id: prepare-store-output-keywords-renamed
  change: The dataclass fields were renamed from block hashes to keys, so keyword construction fails
    (block_hashes_evicted became evicted_keys in the same change).
  since: 0.19.1
  vllm: 0.20.0
  names: block_hashes_to_store
  plugin: |
    from vllm.v1.kv_offload.abstract import PrepareStoreOutput

    def store_everything(hashes, spec):
        return PrepareStoreOutput(block_hashes_to_store=list(hashes), store_spec=spec, block_hashes_evicted=[])

- id: ngram-propose-new-leading-argument
  change: propose() gained a leading num_speculative_tokens parameter, shifting every positional argument.
  since: 0.23.0
  vllm: 0.24.0
  names: num_speculative_tokens
  plugin: |
    from vllm.v1.spec_decode.ngram_proposer import NgramProposer

    class Drafter:
        def __init__(self, vllm_config):
            self.proposer = NgramProposer(vllm_config)

        def draft(self, sampled, batch):
            return self.proposer.propose(sampled, batch.num_tokens_no_spec, batch.token_ids_cpu)

- id: mla-attention-positional-shift
  change: attn_backend was inserted before use_sparse, so positional arguments land on the wrong parameters.
  since: 0.21.0
  vllm: 0.22.0
  names: attn_backend
  plugin: |
    from vllm.model_executor.layers.attention.mla_attention import MLAAttention


    class AccelMLA(MLAAttention):
        def __init__(self, heads, scale, nope, rope, v_dim, q_rank, kv_rank, proj,
                     cache=None, quant=None, prefix="", sparse=False, indexer=None, **extra):
            super().__init__(heads, scale, nope, rope, v_dim, q_rank, kv_rank, proj,
                             cache, quant, prefix, sparse, indexer, **extra)
            self.latent_width = kv_rank + rope


    def build(dims, proj, prefix):
        return AccelMLA(*dims, proj, prefix=prefix)

- id: cache-hit-use-eagle-renamed
  change: The keyword use_eagle became drop_eagle_block.
  since: 0.22.1
  vllm: 0.23.0
  names: use_eagle
  plugin: |
    from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager


    class HostPrefixIndex:
        def __init__(self, spec, pool, speculative):
            self.spec, self.pool, self.speculative = spec, pool, speculative
            self.manager_cls = FullAttentionManager

        def hit_tokens(self, request):
            blocks = self.manager_cls.find_longest_cache_hit(
                block_hashes=request.block_hashes,
                max_length=request.num_tokens - 1,
                kv_cache_group_ids=[0],
                block_pool=self.pool,
                kv_cache_spec=self.spec,
                use_eagle=self.speculative,
                alignment_tokens=self.spec.block_size,
            )
            return len(blocks[0]) * self.spec.block_size

- id: kv-manager-needs-scheduler-block-size
  change: The constructor gained a required parameter.
  since: 0.22.1
  vllm: 0.23.0
  names: scheduler_block_size
  plugin: |
    from vllm.v1.core.sched.scheduler import Scheduler


    class ResettableScheduler(Scheduler):
        def resize_cache(self, num_blocks):
            self.kv_cache_config.num_blocks = num_blocks
            self.kv_cache_manager.__init__(
                kv_cache_config=self.kv_cache_config,
                max_model_len=self.max_model_len,
                hash_block_size=self.block_size,
                enable_caching=self.cache_config.enable_prefix_caching,
                log_stats=self.log_stats,
            )

- id: setup-server-needs-reuse-port
  change: setup_server gained a required keyword-only parameter.
  since: 0.24.0
  vllm: 0.25.1
  names: reuse_port
  plugin: |
    from vllm.entrypoints.openai import api_server


    class Frontend:
        def __init__(self, args):
            self.args = args
            self.sock = None

        def bind(self):
            address, self.sock = api_server.setup_server(self.args)
            return address

- id: call-in-added-method
  change: A helper gained a required `ratio`. The call is in a function that the plugin adds to the
    class, and its result is stored on another parameter. With `return` in place of the store it is
    found.
  since: 0.25.1
  vllm: 0.26.0
  names: _logical_to_kernel_block_ids
  plugin: |
    from vllm.distributed.kv_transfer.kv_connector.v1.nixl import NixlConnectorWorker

    def physical_ids(self, meta, block_ids):
        meta.physical = self._logical_to_kernel_block_ids(block_ids)

    NixlConnectorWorker.physical_ids = physical_ids

- id: field-holds-one-of-two-classes
  change: propose gained a leading required argument. The plugin's field is assigned one of two classes.
  since: 0.23.0
  vllm: 0.24.0
  names: propose
  plugin: |
    from vllm.v1.spec_decode.eagle import EagleProposer
    from vllm.v1.spec_decode.ngram_proposer import NgramProposer

    class Runner:
        def __init__(self, config, device):
            if config.speculative_config.method == "ngram":
                self.drafter = NgramProposer(config)
            else:
                self.drafter = EagleProposer(config, device, self)

        def ngram_drafts(self, sampled, counts, tokens):
            return self.drafter.propose(sampled, counts, tokens)

- id: fix-adapts-the-abstract-class
  change: log_stats became collect_stats. --fix drops it on the abstract constructor, which never
    runs; verify --overlay then passes and the call still raises.
  since: 0.34.0
  vllm: 0.35.0
  names: log_stats
  repair_lacks: SchedulerInterface.__init__
  plugin: |
    from vllm.config import VllmConfig

    def rebuild(config: VllmConfig, caches, manager):
        cls = config.scheduler_config.get_scheduler_cls()
        return cls(vllm_config=config, kv_cache_config=caches, structured_output_manager=manager,
                   block_size=16, hash_block_size=16, log_stats=True)

- id: original-saved-in-patch-class
  change: prepend was removed. The patch class keeps the original as a class attribute and calls it
    through self with that keyword.
  since: 0.23.0
  vllm: 0.26.0
  names: prepend
  plugin: |
    from vllm.v1.core.block_pool import BlockPool

    class Patch:
        def __class_getitem__(cls, target):
            return type("Bound", (cls,), {"target": target})

        @classmethod
        def install(cls):
            for name, value in vars(cls).items():
                if name not in ("__module__", "__doc__"):
                    setattr(cls.target, name, value)

    class Recycle(Patch[BlockPool]):
        _stock_free = BlockPool.free_blocks

        def free_first(self, blocks):
            self._stock_free(blocks, prepend=True)

    Recycle.install()

- id: worker-extension-self
  change: load_weights was removed. vLLM mixes a worker_extension_cls into the Worker, so self is
    a Worker.
  since: 0.23.0
  vllm: 0.26.0
  names: load_weights
  plugin: |
    from vllm import LLM

    class Extension:
        def pull(self, info):
            typed = self.weight_transfer_engine.parse_update_info(info)
            self.weight_transfer_engine.receive_weights(typed, load_weights=self.model_runner.model.load_weights)

    def start(model):
        return LLM(model, worker_extension_cls="accel_plugin.Extension")
