- id: mla-impl-abstract-forward-mha
  change: The abstract forward() was split into abstract forward_mha and forward_mqa, so the subclass
    cannot be instantiated.
  since: 0.15.1
  vllm: 0.16.0
  names: forward_mha
  plugin: |
    import torch
    from vllm.v1.attention.backend import MLAAttentionImpl

    class AccelMLAImpl(MLAAttentionImpl):
        def __init__(self, num_heads, head_size, scale, *args, **kwargs):
            self.scale = scale

        def forward(self, layer, q, kv_c_normed, k_pe, kv_cache, attn_metadata, *args, **kwargs):
            return torch.ops.accel.mla(q, kv_c_normed, k_pe, kv_cache, self.scale)

- id: platform-manual-seed-all
  change: set_random_seed now calls a new Platform classmethod whose default raises NotImplementedError
    (it is not marked abstract).
  since: 0.19.1
  vllm: 0.20.0
  names: manual_seed_all
  plugin: |
    import torch
    from vllm.platforms.interface import Platform, PlatformEnum

    class AccelPlatform(Platform):
        _enum = PlatformEnum.OOT
        device_name = "accel"
        device_type = "accel"

        @classmethod
        def set_device(cls, device: torch.device) -> None:
            torch.accel.set_device(device)

- id: engine-client-new-abstract-method
  change: EngineClient gained an abstract method that the delegating client lacks.
  since: 0.20.2
  vllm: 0.21.0
  names: notify_kv_transfer_request_rejected
  plugin: |
    from vllm.engine.protocol import EngineClient

    def _via(name):
        return property(lambda self: getattr(self.active, name))

    class SwitchingClient(EngineClient):
        def __init__(self, active):
            self.active = active

        is_running, is_stopped, errored, dead_error = map(_via, ["is_running", "is_stopped", "errored", "dead_error"])
        generate, encode, abort, shutdown = map(_via, ["generate", "encode", "abort", "shutdown"])
        is_tracing_enabled, do_log_stats = _via("is_tracing_enabled"), _via("do_log_stats")
        check_health, add_lora = _via("check_health"), _via("add_lora")
        start_profile, stop_profile = _via("start_profile"), _via("stop_profile")
        reset_mm_cache, reset_encoder_cache = _via("reset_mm_cache"), _via("reset_encoder_cache")
        reset_prefix_cache, is_paused = _via("reset_prefix_cache"), _via("is_paused")
        sleep, wake_up, is_sleeping = map(_via, ["sleep", "wake_up", "is_sleeping"])
        pause_generation, resume_generation = _via("pause_generation"), _via("resume_generation")

- id: duck-typed-class-lacks-new-method
  change: The runner newly calls indexes_kv_by_block_stride() on each layer's backend. This backend
    does not derive from AttentionBackend, so it inherits no default.
  since: 0.22.0
  vllm: 0.25.1
  names: indexes_kv_by_block_stride
  plugin: |
    import torch
    from vllm.model_executor.layers.attention_layer_base import AttentionLayerBase
    from vllm.v1.kv_cache_interface import FullAttentionSpec

    class PagedBackend:
        @staticmethod
        def get_name():
            return "CUSTOM"

        @staticmethod
        def get_kv_cache_shape(num_blocks, block_size, num_kv_heads, head_size, cache_dtype_str="auto"):
            return (num_blocks, 2, block_size, num_kv_heads, head_size)

    class PagedLayer(torch.nn.Module, AttentionLayerBase):
        def get_attn_backend(self):
            return PagedBackend

        def get_kv_cache_spec(self, vllm_config):
            return FullAttentionSpec(block_size=16, num_kv_heads=8, head_size=128, dtype=torch.bfloat16)
