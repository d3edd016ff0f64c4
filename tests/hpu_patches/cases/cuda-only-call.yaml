- id: gather-logprobs-mark-unbacked
  change: gather_logprobs now calls mark_unbacked, which dynamo refuses to trace when the plugin compiles
    the sampler.
  since: 0.19.1
  vllm: 0.20.0
  names: mark_unbacked
  plugin: |
    import torch
    from vllm.v1.sample.sampler import Sampler

    def build_sampler():
        return torch.compile(Sampler(), backend="accel_backend", dynamic=False)

- id: triton-utils-imports-gluon
  change: vllm.triton_utils now imports triton.experimental.gluon, which a vendor's older Triton fork
    lacks.
  since: 0.26.0
  vllm: 0.27.1
  names: gluon
  plugin: |
    from vllm.triton_utils import tl, triton

    @triton.jit
    def zero_fill(ptr, BLOCK: tl.constexpr):
        tl.store(ptr + tl.arange(0, BLOCK), 0)

- id: mla-init-builds-flash-prefill
  change: The constructor now builds a prefill backend, which asserts that FlashAttention is there.
  since: 0.20.2
  vllm: 0.21.0
  names: prefill_backend
  plugin: |
    import torch
    from vllm.model_executor.layers import mla
    from vllm.model_executor.layers.attention.mla_attention import MLAAttention


    class AccelMLAAttention(MLAAttention):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)
            self.latent = torch.empty(0, self.kv_lora_rank, device="privateuseone")


    def register():
        mla.MLAAttention = AccelMLAAttention

- id: stock-gpu-worker-gains-kernel
  change: The platform runs vLLM's own GPU worker without Triton. Its block table newly launches a
    Triton kernel on each step.
  since: 0.15.1
  vllm: 0.19.0
  names: _compute_slot_mapping_kernel
  plugin: |
    from vllm.platforms import Platform, PlatformEnum

    class CudaLikePlatform(Platform):
        _enum = PlatformEnum.OOT
        device_type = "cuda"

        @classmethod
        def check_and_update_config(cls, vllm_config):
            vllm_config.parallel_config.worker_cls = "vllm.v1.worker.gpu_worker.Worker"
