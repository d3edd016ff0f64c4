- id: attention-abstract-module-moved
  change: The module holding the attention base classes moved under vllm.v1.attention.
  since: 0.13.0
  vllm: 0.14.0
  names: vllm.attention.backends.abstract
  plugin: |
    from vllm.attention.backends.abstract import AttentionBackend

    def describe(backend: type[AttentionBackend]) -> str:
        return f"attention backend {backend.get_name()}"

- id: mla-common-module-moved
  change: The shared MLA code left the v1 backends package for model_executor.layers.attention.
  since: 0.14.1
  vllm: 0.15.1
  names: vllm.v1.attention.backends.mla.common
  plugin: |
    from vllm.v1.attention.backends.mla.common import MLACommonMetadataBuilder

    class AccelMLAMetadataBuilder(MLACommonMetadataBuilder):
        reorder_batch_threshold = 1

- id: v2-sampling-metadata-module-removed
  change: The V2 runner's sampling-metadata module was deleted; vllm.v1.sample.metadata.SamplingMetadata
    is an older, different class and not a true successor.
  since: 0.14.1
  vllm: 0.15.1
  names: vllm.v1.worker.gpu.sample.metadata
  plugin: |
    from vllm.v1.worker.gpu.sample.metadata import SamplingMetadata

    def scale_logits(logits, metadata: SamplingMetadata):
        return logits / metadata.temperature.unsqueeze(-1)

- id: mixed-precision-kernels-moved
  change: The linear kernel packages moved from layers.quantization.kernels to model_executor.kernels.linear.
  since: 0.16.0
  vllm: 0.17.1
  names: vllm.model_executor.layers.quantization.kernels
  plugin: |
    from vllm.model_executor.layers.quantization.kernels.mixed_precision import MPLinearLayerConfig

    def is_groupwise(config: MPLinearLayerConfig) -> bool:
        return config.group_size != -1

- id: kv-offload-abstract-renamed-base
  change: kv_offload/abstract.py was folded into kv_offload/base.py.
  since: 0.20.2
  vllm: 0.21.0
  names: vllm.v1.kv_offload.abstract
  plugin: |
    import vllm.v1.kv_offload.abstract as offload

    def drain_events(manager: offload.OffloadingManager) -> list:
        return list(manager.take_events())

- id: gdn-attention-moved-and-renamed
  change: The gated delta net layer moved into a gdn subpackage and its concrete class gained a Qwen
    prefix (the old class name now denotes a base class).
  since: 0.21.0
  vllm: 0.22.1
  names: gdn_linear_attn
  plugin: |
    from vllm.model_executor.layers.mamba.gdn_linear_attn import GatedDeltaNetAttention

    class AccelGatedDeltaNet(GatedDeltaNetAttention):
        chunk_size = 128

- id: launcher-module-moved
  change: The HTTP launcher moved into a new launchers package.
  since: 0.28.0
  vllm: 0.29.0
  names: vllm.entrypoints.launcher
  plugin: |
    from vllm.entrypoints.launcher import serve_http

    async def run(app, sock):
        shutdown = await serve_http(app, sock=sock, port=8000)
        await shutdown

- id: logprobs-ops-module-removed
  change: 'The module that holds batched_count_greater_than was deleted with the V1 sampler (adapted:
    the source commit added the patch that this removal breaks).'
  since: 0.33.0
  vllm: 0.34.0
  names: logprobs
  plugin: |
    def count_at_least(x, values):
        return (x >= values).sum(-1)

    def install():
        import vllm.v1.sample.ops.logprobs as logprob_ops

        logprob_ops.batched_count_greater_than = count_at_least

- id: compressor-cache-moved-to-model-package
  change: The DeepSeek V4 compressor left the layers package for vllm.models.deepseek_v4.
  since: 0.21.0
  vllm: 0.22.0
  names: deepseek_compressor
  plugin: |
    import importlib

    STATE_BLOCK = 32


    def widen_state_blocks():
        module = importlib.import_module("vllm.model_executor.layers.deepseek_compressor")
        stock_init = module.CompressorStateCache.__init__

        def init(self, *args, **kwargs):
            stock_init(self, *args, **kwargs)
            self.block_size = STATE_BLOCK

        module.CompressorStateCache.__init__ = init


    def register():
        widen_state_blocks()

- id: minimax-norm-left-linear-attn
  change: mamba.linear_attn was split up; its norm class has a package of its own.
  since: 0.22.1
  vllm: 0.23.0
  names: linear_attn
  plugin: |
    import torch
    from vllm.model_executor.layers.mamba import linear_attn


    class QKNorm(torch.nn.Module):
        def __init__(self, q_width, k_width, eps):
            super().__init__()
            self.q = linear_attn.MiniMaxText01RMSNormTP(q_width, eps=eps)
            self.k = linear_attn.MiniMaxText01RMSNormTP(k_width, eps=eps)

        def forward(self, q, k):
            return self.q(q), self.k(k)

- id: offload-worker-package-deleted
  change: Handlers gave way to a worker with submit_store and submit_load, and their package was deleted.
  since: 0.24.0
  vllm: 0.25.1
  names: vllm.v1.kv_offload.worker
  plugin: |
    import vllm.v1.kv_offload.worker.worker as offload


    class BlockingHandler(offload.OffloadingHandler):
        def __init__(self, copy):
            self.copy = copy
            self.done = []

        def transfer_async(self, job_id, spec):
            self.copy(*spec)
            self.done.append(offload.TransferResult(job_id, True))
            return True

        def get_finished(self):
            done, self.done = self.done, []
            return done

        def wait(self, job_ids):
            pass

- id: fla-ops-moved-to-third-party
  change: The vendored flash-linear-attention ops moved to vllm.third_party.
  since: 0.25.1
  vllm: 0.26.0
  names: vllm.model_executor.layers.fla
  plugin: |
    import importlib

    def chunk_table(cu_seqlens):
        index = importlib.import_module("vllm.model_executor.layers.fla.ops.index")
        return index.prepare_chunk_indices(cu_seqlens, 64)

- id: successor-is-the-extracted-base
  change: The class was split into an abstract base, which has no apply(), and AutoAWQLinearMethod.
  since: 0.23.0
  vllm: 0.24.0
  names: quantization.awq
  repair_lacks: BaseAWQLinearMethod
  plugin: |
    from vllm.model_executor.layers.quantization.awq import AWQLinearMethod

    class Timed(AWQLinearMethod):
        def apply(self, layer, x, bias=None):
            layer.calls = getattr(layer, "calls", 0) + 1
            return super().apply(layer, x, bias)

- id: repair-hides-changed-table
  change: The list became a dict in 0.16 and moved in 0.17.
  since: 0.15.1
  vllm: 0.19.0
  names: mixed_precision
  repair_has: REVIEW
  plugin: |
    from vllm.model_executor.layers.quantization.kernels.mixed_precision import _POSSIBLE_KERNELS

    class FirstChoice(_POSSIBLE_KERNELS[0]):
        pass

    _POSSIBLE_KERNELS.insert(0, FirstChoice)
