- id: eagle-max-num-tokens-grew
  change: max_num_tokens, and every buffer sized from it, grew by max_num_seqs.
  since: 0.14.1
  vllm: 0.15.1
  names: max_num_tokens
  plugin: |
    from vllm.v1.spec_decode.eagle import EagleProposer

    class AccelEagleProposer(EagleProposer):
        def __init__(self, vllm_config, device, runner=None):
            super().__init__(vllm_config, device, runner)
            budget = vllm_config.scheduler_config.max_num_batched_tokens
            assert self.max_num_tokens == budget, "static graphs are built for the scheduler budget"

- id: fp8-linear-needs-model-config
  change: The constructor now reads model_config.dtype from the current config, which is None in a
    bare VllmConfig.
  since: 0.19.1
  vllm: 0.20.0
  names: model_config
  plugin: |
    from vllm.config import VllmConfig, set_current_vllm_config
    from vllm.model_executor.layers.quantization.fp8 import Fp8Config, Fp8LinearMethod

    def standalone_fp8_method():
        with set_current_vllm_config(VllmConfig()):
            return Fp8LinearMethod(Fp8Config(is_checkpoint_fp8_serialized=True))

- id: mamba-type-string-became-enum
  change: The field holds an enum member, so comparing it with strings is silently false.
  since: 0.20.2
  vllm: 0.21.0
  names: mamba_type
  plugin: |
    from vllm.v1.kv_cache_interface import MambaSpec

    SEPARATE_BUFFERS = ("gdn_attention", "linear_attention")


    def layers_with_own_state(kv_cache_config):
        names = []
        for group in kv_cache_config.kv_cache_groups:
            spec = group.kv_cache_spec
            if isinstance(spec, MambaSpec) and spec.mamba_type in SEPARATE_BUFFERS:
                names += group.layer_names
        return names

- id: invalid-blocks-set-became-queue
  change: A set of block ids became a queue of sets, which has no update method.
  since: 0.21.0
  vllm: 0.22.0
  names: _invalid_block_ids
  plugin: |
    from vllm.distributed.kv_transfer.kv_connector.v1.nixl.worker import NixlConnectorWorker


    def _give_up(self, req_id):
        meta = self._recving_metadata.get(req_id)
        if meta is not None:
            self._invalid_block_ids.update(meta.local_block_ids[0])


    def register():
        NixlConnectorWorker.give_up = _give_up

- id: forward-context-needs-num-tokens
  change: With sequence-parallel MoE, the optional num_tokens is now asserted to be given.
  since: 0.24.0
  vllm: 0.25.1
  names: num_tokens
  plugin: |
    from vllm.forward_context import set_forward_context


    class StepFunction:
        def __init__(self, model, vllm_config):
            self.model = model
            self.vllm_config = vllm_config

        def __call__(self, attn_metadata, **inputs):
            with set_forward_context(attn_metadata, self.vllm_config):
                return self.model(**inputs)

- id: topology-asserts-blocks-first
  change: The topology now asserts a four-dimensional cache shape that starts with the blocks.
  since: 0.25.1
  vllm: 0.26.0
  names: TransferTopology
  plugin: |
    from vllm.distributed.kv_transfer.kv_connector.utils import TransferTopology


    class FlatLayout:
        @staticmethod
        def get_kv_cache_shape(num_blocks, block_size, num_kv_heads, head_size, **kwargs):
            return (num_blocks * block_size, num_kv_heads, head_size)


    def topology(rank, world, engine_id, kv_heads):
        return TransferTopology(
            tp_rank=rank, tp_size=world, block_size=128, engine_id=engine_id,
            is_mla=False, is_mamba=False, total_num_kv_heads=kv_heads, attn_backends=[FlatLayout],
        )

- id: mamba-cache-tuple-became-packed-tensor
  change: Mamba layers now unpack one packed tensor; a tuple of states has no squeeze.
  since: 0.26.0
  vllm: 0.27.1
  names: bind_kv_cache
  fails: true
  plugin: |
    import torch
    from vllm.v1.worker.utils import bind_kv_cache


    def allocate_mamba_states(vllm_config, specs, slots, device):
        caches = {
            name: tuple(
                torch.zeros(slots, *shape, dtype=dtype, device=device)
                for shape, dtype in zip(spec.shapes, spec.dtypes)
            )
            for name, spec in specs.items()
        }
        bound = []
        bind_kv_cache(caches, vllm_config.compilation_config.static_forward_context, bound)
        return bound

- id: weight-loader-called-by-keyword
  change: vLLM now calls the parameter's weight_loader with keywords only, so a wrapper that reads
    args[1] raises IndexError.
  since: 0.24.0
  vllm: 0.25.1
  names: weight_loader
  fails: true
  plugin: |
    from vllm.model_executor.layers.quantization.fp8 import Fp8MoEMethod

    class AccelFp8MoE(Fp8MoEMethod):
        def create_weights(self, *args, **attrs):
            inner = attrs["weight_loader"]

            def halve(*args, **kwargs):
                return inner(args[0], args[1] / 2, *args[2:], **kwargs)

            attrs["weight_loader"] = halve
            super().create_weights(*args, **attrs)

- id: inherited-hook-default-changed
  change: An inherited hook returned None and now returns a mapper, so scale names arrive already
    rewritten at the plugin's replacement of maybe_remap_kv_scale_name.
  since: 0.24.0
  vllm: 0.25.1
  names: get_cache_scale_mapper
  fails: true
  plugin: |
    from vllm.model_executor.layers.quantization.fp8 import Fp8Config
    from vllm.model_executor.model_loader import weight_utils

    class AccelFp8Config(Fp8Config):
        pass

    def remap(name, params_dict):
        for scale in ("k_scale", "v_scale"):
            name = name.replace(f"self_attn.{scale}", f"self_attn.mla_attn.mla_attn.{scale}")
        return name if name in params_dict else None

    weight_utils.maybe_remap_kv_scale_name = remap

- id: class-name-in-a-string
  change: The model's module was removed in favour of the Transformers backend, so matching its layers
    by class name silently matches nothing.
  since: 0.24.0
  vllm: 0.25.1
  names: GPTBigCodeBlock
  plugin: |
    from vllm.config import VllmConfig

    LAYER_CLASS = {"gpt_bigcode": "GPTBigCodeBlock"}

    def layers(model, config: VllmConfig):
        name = LAYER_CLASS[config.model_config.hf_config.model_type]
        return [m for m in model.modules() if type(m).__name__ == name]

- id: class-became-function
  change: The class became a factory function, so isinstance raises TypeError.
  since: 0.23.0
  vllm: 0.24.0
  names: FusedMoE
  plugin: |
    from vllm.model_executor.layers.fused_moe.layer import FusedMoE

    def expert_layers(model):
        return [m for m in model.modules() if isinstance(m, FusedMoE)]

- id: layer-kv-cache-no-longer-a-list
  change: kv_cache is the tensor itself instead of a list, so [0] silently selects a slice of it.
  since: 0.18.0
  vllm: 0.19.0
  names: kv_cache
  plugin: |
    from vllm.model_executor.layers.attention import Attention

    def cache_bytes(layer: Attention) -> int:
        cache = layer.kv_cache[0]
        return cache.numel() * cache.element_size()

- id: inherited-flag-flips
  change: The parent backend newly sets this flag to False, so vLLM also writes the cache itself through
    do_kv_cache_update, in its own layout.
  since: 0.14.1
  vllm: 0.15.0
  names: forward_includes_kv_cache_update
  plugin: |
    from vllm.v1.attention.backends.flash_attn import FlashAttentionBackend, FlashAttentionImpl

    class InlineImpl(FlashAttentionImpl):
        def forward(self, layer, query, key, value, kv_cache, attn_metadata, output, *args, **kwargs):
            import accel_kernels
            accel_kernels.write_cache(kv_cache, key, value, attn_metadata.slot_mapping)
            return accel_kernels.attend(query, kv_cache, attn_metadata, output)

    class InlineBackend(FlashAttentionBackend):
        @staticmethod
        def get_impl_cls():
            return InlineImpl

- id: literal-choice-removed
  change: '"gguf" left QuantizationMethods and nothing sets it any more, so the comparison is always
    false.'
  since: 0.23.0
  vllm: 0.24.0
  names: gguf
  plugin: |
    from vllm.config import ModelConfig

    def loader_for(model_config: ModelConfig) -> str:
        if model_config.quantization == "gguf":
            return "packed"
        return "plain"

- id: runner-stops-filling-metadata
  change: The runner no longer writes mm_prefix_range onto attention metadata; each builder must.
    The plugin's own metadata keeps None, and image tokens silently attend causally.
  since: 0.23.0
  vllm: 0.24.0
  names: mm_prefix_range
  plugin: |
    from dataclasses import dataclass
    from vllm.v1.attention.backend import AttentionMetadataBuilder

    @dataclass
    class Batch:
        seq_lens: object
        mm_prefix_range: dict | None = None  # filled in by the runner

    class Builder(AttentionMetadataBuilder[Batch]):
        def __init__(self, kv_cache_spec, layer_names, vllm_config, device):
            super().__init__(kv_cache_spec, layer_names, vllm_config, device)

        def build(self, common_prefix_len, common_attn_metadata, fast_build=False):
            return Batch(common_attn_metadata.seq_lens)

    def is_causal(batch: Batch) -> bool:
        return batch.mm_prefix_range is None

- id: field-gains-an-offset
  change: prompt_embeds now starts at the new prompt_embeds_offset.
  since: 0.35.0
  vllm: 0.36.0
  names: prompt_embeds_offset
  plugin: |
    from vllm.v1.core.sched.output import SchedulerOutput


    def rows_to_prefill(step: SchedulerOutput):
        for new in step.scheduled_new_reqs:
            if new.prompt_embeds is not None:
                start = new.num_computed_tokens
                count = step.num_scheduled_tokens[new.req_id]
                yield new.prompt_embeds[start : start + count]

- id: field-changes-unit
  change: It holds a slot, where it held a row offset.
  since: 0.35.0
  vllm: 0.36.0
  names: embeddings_indices
  plugin: |
    import torch
    from vllm.lora.punica_wrapper.punica_cpu import PunicaWrapperCPU


    class Punica(PunicaWrapperCPU):
        def update_metadata(self, mapping, lora_index_to_id, max_loras, vocab_size, **kwargs):
            slots = [lora_index_to_id.index(i) if i else 0 for i in mapping.index_mapping]
            self._embeddings_indices = torch.tensor(slots) * vocab_size

- id: unset-is-no-longer-none
  change: An unset field is RuntimeDefault(), not None.
  since: 0.35.0
  vllm: 0.36.0
  names: CompilationConfig.mode
  plugin: |
    from vllm.config import CompilationConfig, CompilationMode


    def default_mode(config: CompilationConfig) -> None:
        if config.mode is None:
            config.mode = CompilationMode.NONE
