- id: ok-new-optional-skip-compiled
  change: skip_compiled and slot_mapping were added with defaults, so an existing call still binds.
  since: 0.14.1
  vllm: 0.15.1
  plugin: |
    from vllm.forward_context import set_forward_context

    def run_model(model, inputs, metadata, config):
        with set_forward_context(metadata, config, num_tokens=len(inputs["input_ids"])):
            return model(**inputs)

- id: ok-attribute-moved-to-base
  change: The attribute is now set by a new base class and is still inherited.
  since: 0.14.1
  vllm: 0.15.1
  plugin: |
    from vllm.v1.spec_decode.eagle import EagleProposer

    class AccelEagleProposer(EagleProposer):
        def fits(self, num_tokens: int) -> bool:
            return num_tokens <= self.max_num_tokens

- id: ok-lazy-module-getattr
  change: The registry moved, but a module-level __getattr__ still serves the old name with a deprecation
    warning.
  since: 0.15.1
  vllm: 0.16.0
  plugin: |
    from vllm.multimodal.utils import MEDIA_CONNECTOR_REGISTRY

    def register_connector(cls):
        return MEDIA_CONNECTOR_REGISTRY.register("accel")(cls)

- id: ok-version-helper-guard
  change: The module moved, but the plugin picks the path with its own version helper.
  since: 0.15.1
  vllm: 0.16.0
  plugin: |
    import vllm

    def vllm_version_is(version: str) -> bool:
        return vllm.__version__ == version

    if vllm_version_is("0.15.1"):
        from vllm.compilation.inductor_pass import get_pass_context
    else:
        from vllm.compilation.passes.inductor_pass import get_pass_context

- id: ok-override-with-kwargs
  change: The selector passes a new num_heads keyword, which the override absorbs.
  since: 0.16.0
  vllm: 0.17.1
  plugin: |
    from vllm.platforms.interface import Platform, PlatformEnum

    class AccelPlatform(Platform):
        _enum = PlatformEnum.OOT

        @classmethod
        def get_attn_backend_cls(cls, selected_backend, attn_selector_config, **kwargs):
            return "accel.attention.AccelBackend"

        @classmethod
        def num_compute_units(cls, device_id=0):
            return 24

- id: ok-dropped-parameter-not-passed
  change: virtual_engine was removed, but the plugin never passed it and names the later arguments.
  since: 0.18.0
  vllm: 0.19.0
  plugin: |
    from vllm.forward_context import set_forward_context

    def profile_run(model, inputs, config):
        with set_forward_context(None, config, num_tokens=2048):
            model(**inputs)

- id: ok-same-field-name-on-other-class
  change: OffloadingEvent.block_hashes was renamed, but the plugin reads the field of that name on
    BlockStored, which is unchanged.
  since: 0.19.1
  vllm: 0.20.0
  plugin: |
    from vllm.distributed.kv_events import BlockStored
    from vllm.v1.kv_offload.abstract import OffloadingEvent

    def summarize(stored: BlockStored, offloaded: OffloadingEvent) -> str:
        return f"{len(stored.block_hashes)} blocks on {offloaded.medium}"

- id: ok-replaced-function-decorator-changed
  change: Only the torch.compile arguments changed (dynamic=True was dropped); the replacement is
    installed at both bindings and still fits.
  since: 0.19.1
  vllm: 0.20.0
  plugin: |
    def count_at_least(x, values):
        return (x >= values).sum(-1)

    def install():
        from vllm.v1.sample import sampler
        from vllm.v1.sample.ops import logprobs

        logprobs.batched_count_greater_than = count_at_least
        sampler.batched_count_greater_than = count_at_least

- id: ok-lazy-nixl-wrapper
  change: An eager import became a bare annotation served by a module-level __getattr__.
  since: 0.20.2
  vllm: 0.21.0
  plugin: |
    from vllm.distributed.nixl_utils import NixlWrapper

    def nixl_available() -> bool:
        return NixlWrapper is not None

- id: ok-wrapper-forwards-everything
  change: The replaced function gained use_fp64_gumbel, but the replacement forwards *args and **kwargs.
  since: 0.22.1
  vllm: 0.23.0
  plugin: |
    import torch
    from vllm.v1.sample import rejection_sampler

    _original = rejection_sampler.rejection_sample

    def traced(*args, **kwargs):
        with torch.profiler.record_function("rejection_sample"):
            return _original(*args, **kwargs)

    rejection_sampler.rejection_sample = traced

- id: ok-call-new-optional-parameter
  change: schedule() gained an optional parameter; the plugin calls it without overriding it.
  since: 0.23.0
  vllm: 0.24.0
  plugin: |
    from vllm.v1.core.sched.scheduler import Scheduler

    def tokens_in_next_step(scheduler: Scheduler) -> int:
        return scheduler.schedule().total_num_scheduled_tokens

- id: ok-version-comparison-guard
  change: The factory was renamed, but the plugin chooses the name by comparing versions.
  since: 0.26.0
  vllm: 0.27.1
  plugin: |
    from packaging.version import Version
    from vllm import __version__

    if Version(__version__) >= Version("0.27.0"):
        from vllm.model_executor.layers.fused_moe.layer import FusedMoEFactory as make_moe
    else:
        from vllm.model_executor.layers.fused_moe.layer import FusedMoE as make_moe

- id: ok-new-attribute-with-super-init
  change: Inherited methods read a new attribute, but the subclass runs the upstream constructor that
    sets it.
  since: 0.26.0
  vllm: 0.27.1
  plugin: |
    from vllm.model_executor.layers.mamba.mamba_mixer2 import MambaMixer2

    class AccelMambaMixer2(MambaMixer2):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)
            self.state_shape = self.get_state_shape()

- id: ok-own-version-tuple-helper
  change: The class was renamed, but the plugin's own version helper picks the right one.
  since: 0.23.0
  vllm: 0.24.0
  plugin: |
    from importlib.metadata import version

    from vllm.entrypoints.serve.tokenize import serving


    def _at_least(*wanted):
        return tuple(int(part) for part in version("vllm").split(".")[:2]) >= wanted


    def tokenization(client, models, render, **options):
        if _at_least(0, 24):
            return serving.ServingTokenization(models, render, **options)
        return serving.OpenAIServingTokenization(client, models, render, **options)

- id: ok-signature-helper-adds-keyword
  change: A required parameter was added; the plugin passes it when the signature has it.
  since: 0.22.1
  vllm: 0.23.0
  plugin: |
    import inspect

    from vllm.v1.core.kv_cache_manager import KVCacheManager


    def takes(function, name):
        return name in inspect.signature(function).parameters


    def fresh_manager(cache_config, max_len, block_size):
        extra = {}
        if takes(KVCacheManager.__init__, "scheduler_block_size"):
            extra["scheduler_block_size"] = block_size
        return KVCacheManager(cache_config, max_len, hash_block_size=block_size, **extra)

- id: ok-env-read-with-getattr-default
  change: The setting was removed; the plugin reads it with a default.
  since: 0.21.0
  vllm: 0.22.0
  plugin: |
    import time

    from vllm import envs


    class Leases:
        def __init__(self):
            self.timeout = getattr(envs, "VLLM_NIXL_ABORT_REQUEST_TIMEOUT", 480)
            self.started = {}

        def expired(self):
            return [key for key, at in self.started.items() if time.monotonic() - at > self.timeout]

- id: ok-plugin-restores-function-first
  change: The helper was removed; the plugin puts its own in place on import, before any use.
  since: 0.21.0
  vllm: 0.22.0
  plugin: |
    from vllm.model_executor.layers.fused_moe import layer


    def _describe_map(expert_map):
        return " ".join(f"{slot}:{i}" for i, slot in enumerate(expert_map.tolist()) if slot >= 0)


    def _install_shims():
        if not hasattr(layer, "get_compressed_expert_map"):
            layer.get_compressed_expert_map = _describe_map


    _install_shims()


    def placement_report(expert_map):
        return "local experts: " + layer.get_compressed_expert_map(expert_map)

- id: ok-hook-and-its-caller-overridden
  change: The hook gained an argument, but its only caller, forward, is overridden too.
  since: 0.26.0
  vllm: 0.27.1
  plugin: |
    import torch
    from vllm.distributed import tensor_model_parallel_all_reduce
    from vllm.model_executor.layers.fused_moe.runner.moe_runner import MoERunner


    class FusedRunner(MoERunner):
        def _maybe_reduce_final_output(self, states, trunc_size):
            return tensor_model_parallel_all_reduce(states)[..., :trunc_size]

        def forward(self, hidden_states, router_logits, *args, **kwargs):
            experts = self.routed_experts
            out = torch.ops.accel.moe(hidden_states, router_logits, experts.w13_weight, experts.w2_weight)
            return self._maybe_reduce_final_output(out, hidden_states.shape[-1])

- id: ok-config-field-chosen-from-fields
  change: The field was renamed; the plugin sets whichever one the dataclass has.
  since: 0.25.1
  vllm: 0.26.0
  plugin: |
    import dataclasses

    from vllm.config import CacheConfig

    _FIELDS = {field.name for field in dataclasses.fields(CacheConfig)}


    def pin_hashing_unit(cache: CacheConfig, tokens):
        for name in ("hash_block_size", "prefix_match_unit"):
            if name in _FIELDS:
                setattr(cache, name, tokens)


    def hashing_unit(cache: CacheConfig):
        return cache.hash_block_size if "hash_block_size" in _FIELDS else cache.prefix_match_unit

- id: ok-registry-import-fails-and-returns
  change: The table is gone; the plugin returns early, and the new registry finds the spec through
    its base class.
  since: 0.22.1
  vllm: 0.23.0
  plugin: |
    from vllm.v1.core import single_type_kv_cache_manager as managers
    from vllm.v1.kv_cache_interface import FullAttentionSpec


    class PackedSpec(FullAttentionSpec):
        pass


    def register():
        if "spec_manager_map" not in vars(managers):
            return
        managers.spec_manager_map[PackedSpec] = managers.FullAttentionManager

- id: ok-string-or-enum-normalised
  change: A string became an enum member; the plugin accepts both.
  since: 0.20.2
  vllm: 0.21.0
  plugin: |
    from vllm.v1.kv_cache_interface import MambaSpec


    def is_gdn(spec: MambaSpec):
        kind = spec.mamba_type
        if isinstance(kind, str):
            return kind.lower() == "gdn_attention"
        return kind.name == "GDN_ATTN"


    def gdn_layers(specs):
        return [name for name, spec in specs.items() if isinstance(spec, MambaSpec) and is_gdn(spec)]

- id: ok-field-set-by-own-init
  change: Upstream dropped a field, but the plugin's assigned __init__ sets it before the plugin reads
    it.
  since: 0.24.0
  vllm: 0.25.1
  plugin: |
    from vllm.v1.kv_offload.cpu.gpu_worker import SingleDirectionOffloadingHandler

    _init = SingleDirectionOffloadingHandler.__init__

    def init(self, *args, **kwargs):
        _init(self, *args, **kwargs)
        self.transfer_type = ("ACCEL", "CPU")

    def describe(self):
        return "->".join(self.transfer_type)

    SingleDirectionOffloadingHandler.__init__ = init
    SingleDirectionOffloadingHandler.__repr__ = describe

- id: ok-call-reaches-own-replacement
  change: Upstream renamed a keyword, but the plugin's call reaches the plugin's own constructor,
    which takes both names.
  since: 0.25.1
  vllm: 0.26.0
  plugin: |
    from vllm.v1.kv_offload.cpu.gpu_worker import SingleDirectionOffloadingHandler

    def init(self, gpu_tensors, cpu_tensors, *args, **kwargs):
        self.options = kwargs

    SingleDirectionOffloadingHandler.__init__ = init

    def make(device, host, refs):
        return SingleDirectionOffloadingHandler(
            device, host, block_size_factor=1, kv_cache_groups_data_refs=refs, gpu_to_cpu=True
        )

- id: ok-plugin-restores-removed-member
  change: Upstream removed a property and the plugin puts it back for its own use. That is the repair,
    and it is reported as an error.
  since: 0.25.1
  vllm: 0.26.0
  plugin: |
    from vllm.distributed.kv_transfer.kv_connector.utils import TransferTopology

    TransferTopology.split_k_and_v = property(lambda self: not self.is_mla)

    def regions(topology: TransferTopology) -> int:
        return 2 if topology.split_k_and_v else 1

- id: ok-only-caller-is-overridden
  change: The new keywords are passed only by an op that MLAAttention.forward calls, and the plugin
    overrides forward too.
  since: 0.19.1
  vllm: 0.20.0
  plugin: |
    from vllm.model_executor.layers.attention.mla_attention import MLAAttention

    class AccelMLA(MLAAttention):
        def forward(self, q, kv_c_normed, k_pe, output_shape=None):
            return self.forward_impl(q, kv_c_normed, k_pe, self.kv_cache, None)

        def forward_impl(self, q, k_c_normed, k_pe, kv_cache, attn_metadata,
                         output=None, output_scale=None, output_block_scale=None):
            return q

- id: ok-hasattr-on-sibling
  change: The branch is under hasattr of a sibling attribute that went in the same release, so it
    cannot run.
  since: 0.20.2
  vllm: 0.21.0
  plugin: |
    from vllm.model_executor.layers.mamba.gdn_linear_attn import GatedDeltaNetAttention

    class AccelGDN(GatedDeltaNetAttention):
        def gate_input(self, x):
            if hasattr(self, "in_proj_qkv"):
                return self.in_proj_z(x)[0]
            return self.in_proj_qkvz(x)[0]

- id: ok-abstract-constructor
  change: The abstract constructor requires hash_block_size, but the class that is really built gives
    it a default.
  since: 0.19.1
  vllm: 0.20.0
  plugin: |
    from vllm.config import VllmConfig

    def rebuild(config: VllmConfig, caches, manager):
        cls = config.scheduler_config.get_scheduler_cls()
        return cls(vllm_config=config, kv_cache_config=caches, structured_output_manager=manager, block_size=16)

- id: ok-patches-old-and-new-home
  change: The plugin assigns to the class's old home and, where it exists, its new one. The first
    assignment cannot fail.
  since: 0.19.1
  vllm: 0.20.0
  plugin: |
    from vllm.model_executor.layers.quantization.compressed_tensors import compressed_tensors_moe as old_home

    class AccelMoE:
        def __init__(self, *args, **kwargs):
            pass

    old_home.CompressedTensorsW8A8Fp8MoEMethod = AccelMoE
    try:
        from vllm.model_executor.layers.quantization.compressed_tensors.compressed_tensors_moe import (
            compressed_tensors_moe_w8a8_fp8 as new_home,
        )
    except ImportError:
        pass
    else:
        new_home.CompressedTensorsW8A8Fp8MoEMethod = AccelMoE

- id: own-buffer-by-helper
  change: Buffers that the quantization method registers on its layer.
  vllm: 0.26.0
  plugin: |
    from vllm.model_executor.layers.fused_moe.routed_experts import RoutedExperts

    def keep(layer, name, value):
        layer.register_buffer(name, value)

    def prepare(layer: RoutedExperts):
        keep(layer, "even_rows", layer.w13_weight.data[:, ::2])

    def run(layer: RoutedExperts, x):
        return x @ layer.even_rows

- id: own-extended-enum
  change: A member added with aenum.
  vllm: 0.26.0
  plugin: |
    from aenum import extend_enum
    from vllm.v1.request import RequestStatus

    extend_enum(RequestStatus, "PARKED", -1)

    def parked(request):
        return request.status == RequestStatus.PARKED

- id: own-parameter-name-as-type
  change: A bare parameter named parallel_config is taken to be vLLM's.
  vllm: 0.26.0
  plugin: |
    import vllm

    def mesh(parallel_config=None):
        """Takes a diffusers ParallelConfig."""
        return parallel_config.context_parallel_config

- id: own-assert-issubclass
  change: assert issubclass does not narrow.
  vllm: 0.26.0
  plugin: |
    from vllm.model_executor.layers.quantization.base_config import QuantizationConfig

    class MeshAware:
        @classmethod
        def set_mesh(cls, mesh):
            cls.mesh = mesh

    def configure(config: type[QuantizationConfig], mesh):
        assert issubclass(config, MeshAware)
        config.set_mesh(mesh)

- id: own-concrete-queue
  change: The scheduler's default queue is a deque.
  vllm: 0.26.0
  plugin: |
    from vllm.v1.core.sched.scheduler import Scheduler

    class AccelScheduler(Scheduler):
        def take(self):
            return self.waiting.popleft()

- id: own-caller-of-another-class
  change: The cited caller builds Qwen3_VisionBlock, never this class.
  vllm: 0.26.0
  plugin: |
    from vllm.model_executor.models.qwen2_5_vl import Qwen2_5_VisionBlock

    class AccelBlock(Qwen2_5_VisionBlock):
        def forward(self, x, cu_seqlens, rotary_pos_emb_cos, rotary_pos_emb_sin, max_seqlen):
            return x

    def run(block: AccelBlock, x):
        return block(x, None, None, None, None)

- id: ok-field-holds-own-object
  change: vLLM gained drafter classes. The plugin puts its own object in the field, so their propose()
    is never the one called.
  since: 0.20.0
  vllm: 0.23.0
  plugin: |
    from vllm.v1.worker.gpu_model_runner import GPUModelRunner

    class Patch:
        def __class_getitem__(cls, target):
            return type("Bound", (cls,), {"target": target})

        @classmethod
        def install(cls):
            for name, value in vars(cls).items():
                if name not in ("__module__", "__doc__"):
                    setattr(cls.target, name, value)

    class Echo:
        def propose(self, history, count):
            return history[-count:]

    class Drafting(Patch[GPUModelRunner]):
        def echo_draft(self, history):
            self.drafter = Echo()
            return self.drafter.propose(history=history, count=2)

    Drafting.install()

- id: ok-patch-class-adds-attribute
  change: The patch class copies _stock_reset onto BlockPool along with its methods, so the attribute
    exists.
  vllm: 0.26.0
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

    class Logged(Patch[BlockPool]):
        _stock_reset = BlockPool.reset_prefix_cache

        def reset_prefix_cache(self, *args, **kwargs):
            print("reset")
            return self._stock_reset(*args, **kwargs)

    Logged.install()

- id: ok-caller-builds-the-base-by-name
  change: The only call with the new keywords names CudaCommunicator itself, so it never builds the
    subclass. The call that does is unchanged.
  since: 0.15.1
  vllm: 0.19.0
  plugin: |
    from vllm.distributed.device_communicators.cuda_communicator import CudaCommunicator
    from vllm.platforms import Platform

    class Links(CudaCommunicator):
        def __init__(self, cpu_group, device, device_group, unique_name):
            super().__init__(cpu_group, device, device_group, unique_name)

    class LinkPlatform(Platform):
        @classmethod
        def get_device_communicator_cls(cls):
            return "accel_plugin.Links"

- id: ok-read-behind-flag-set-false
  change: The new attribute is read only after `self.allow_dsv3_router_gemm and`, which the plugin
    sets to False.
  since: 0.23.0
  vllm: 0.24.0
  plugin: |
    from vllm.model_executor.layers.fused_moe.router.gate_linear import GateLinear

    class PlainGate(GateLinear):
        def __init__(self, input_size, output_size, prefix=""):
            super(GateLinear, self).__init__(input_size, output_size, bias=False, prefix=prefix)
            self.out_dtype = None
            self.allow_specialized_router_gemm = False
            self.allow_dsv3_router_gemm = False
            self.allow_fp32_router_gemm = False
            self.allow_cublas_router_gemm = False

- id: ok-method-bound-by-staticmethod-call
  change: The def became `trainer_init = staticmethod(trainer_init)`, which is called alike.
  since: 0.23.0
  vllm: 0.26.0
  plugin: |
    from vllm.distributed.weight_transfer.nccl_engine import NCCLWeightTransferEngine

    def join(port, size):
        info = {"master_address": "127.0.0.1", "master_port": port, "world_size": size}
        return NCCLWeightTransferEngine.trainer_init(info)

- id: ok-object-dunder-through-super
  change: super(EngineArgs, cls).__new__ is object.__new__, which every class has.
  vllm: 0.26.0
  plugin: |
    from vllm.engine.arg_utils import EngineArgs

    class Patch:
        def __class_getitem__(cls, target):
            return type("Bound", (cls,), {"target": target})

        @classmethod
        def install(cls):
            for name, value in vars(cls).items():
                if name not in ("__module__", "__doc__"):
                    setattr(cls.target, name, value)

    class Redirect(Patch[EngineArgs]):
        def __new__(cls, *args, **kwargs):
            return super(EngineArgs, cls).__new__(cls)

    Redirect.install()

- id: ok-generic-base-named-like-a-patch
  change: Nothing is patched. The base class only has "patch" in its name.
  vllm: 0.35.0
  plugin: |
    from typing import Generic, TypeVar
    from vllm.v1.core.sched.scheduler import Scheduler

    T = TypeVar("T")


    class Dispatcher(Generic[T]):
        """Holds objects of type T. It patches nothing."""


    class Fanout(Dispatcher[Scheduler]):
        def add_request(self):
            return None
