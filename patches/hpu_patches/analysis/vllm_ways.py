"""What the analysis knows about vLLM in particular, and cannot read from its source.

When vLLM changes one of these conventions, this is the file to change.
"""

import re

# How plugins are loaded.

PLATFORM_CLASS = "vllm.platforms.interface:Platform"
CURRENT_PLATFORM = "vllm.platforms:current_platform"
#: The function that calls the plugins of each phase.
PHASE_STARTERS = {
    "register": "vllm.platforms:resolve_current_platform_cls_qualname",
    "load_general_plugins": "vllm.plugins:load_general_plugins",
}
#: Where a process of vLLM's begins. Other ways to the plugins find them loaded already.
FIRST_CALLS = ("LLM", "make_arg_parser", "EngineCoreProc.run_engine_core", "WorkerProc.worker_main")

#: The platform's hooks that are called while the configuration is half made, and from where.
CONFIG_HOOKS, CONFIG_PACKAGE = (
    ("apply_config_platform_defaults", "check_and_update_config"),
    "vllm.config",
)

# How plugins hand over their classes.

#: The functions that a `kernels` entry can call: the registry, and their parameters in order.
REGISTRIES = {
    "register_oot": ("custom_op", ("_decorated_op_cls", "name")),
    "register_backend": ("attention_backend", ("backend", "class_path", "is_mamba")),
    "register_quantization_config": ("quantization", ("quantization",)),
    "register_linear_kernel": ("linear_kernel", ("kernel_class", "platform", "kernel_type")),
    "register_model": ("model", ("model_arch", "model_cls")),
}
#: vLLM's other functions that fill a registry have names that start so.
REGISTRAR_PREFIXES = ("register", "direct_register")
#: Its tables map an architecture to a module under `MODELS` and a class.
MODEL_REGISTRY, MODELS = "vllm.model_executor.models.registry", "vllm.model_executor.models"
#: The bases of the layers for which a plugin can register a class of its own.
PLUGGABLE = ("CustomOp", "PluggableLayer")
#: The settings and the platform's hooks that name a class in a string, and what it stands for.
NAMED_CLASSES = {
    "get_attn_backend_cls": "AttentionBackend",
    "get_device_communicator_cls": "DeviceCommunicatorBase",
    "get_punica_wrapper": "PunicaWrapperBase",
    "scheduler_cls": "SchedulerInterface",
    "worker_cls": "WorkerBase",
}
#: The setting that names a class which vLLM adds to the bases of its worker.
WORKER_EXTENSION = "worker_extension_cls"

# Workers.

WORKER_BASE = "WorkerBase"
#: A call by name goes to this wrapper around the worker first.
WORKER_WRAPPER = "vllm.v1.worker.worker_base:WorkerWrapperBase"
RPC_SENDERS = ("collective_rpc", "collective_rpc_async")
GPU_WORKER = "vllm.v1.worker.gpu_worker:Worker"
GPU_RUNNER = "vllm.v1.worker.gpu_model_runner:GPUModelRunner"
NEW_GPU_RUNNER = "vllm.v1.worker.gpu.model_runner:GPUModelRunner"
#: The runner's methods that every step calls.
STEP_METHODS = ("execute_model", "sample_tokens")
#: The code of vLLM's own devices, and the class that a plugin has to use for any of it to run.
GPU_CODE = {
    "vllm.v1.worker.gpu_worker.": GPU_WORKER,
    "vllm.v1.worker.gpu_model_runner.": GPU_RUNNER,
    "vllm.v1.worker.gpu_ubatch_wrapper.": GPU_RUNNER,
    "vllm.v1.worker.cpu.": "vllm.v1.worker.cpu.standalone_model_runner:StandaloneCPUModelRunner",
    "vllm.v1.worker.gpu.": NEW_GPU_RUNNER,
}
OTHER_DEVICES_MODULE = re.compile(
    r"\.(cpu|xpu|tpu)_(worker|model_runner)$|\.(amd|nvidia|xpu)(\.|$)"
)
OTHER_DEVICES_METHOD = re.compile(r"forward_(cuda|hip|xpu|tpu|cpu)")

# Values.

#: It returns the layers of the class that is its second argument, by name.
LAYER_FINDER = "get_layers_from_vllm_config"
#: Throughout vLLM and its plugins, a parameter with one of these names holds one kind of thing.
USUAL_PARAMETERS = {
    "cache_config": "vllm.config:CacheConfig",
    "compilation_config": "vllm.config:CompilationConfig",
    "kv_cache_config": "vllm.v1.kv_cache_interface:KVCacheConfig",
    "lora_config": "vllm.config:LoRAConfig",
    "model_config": "vllm.config:ModelConfig",
    "parallel_config": "vllm.config:ParallelConfig",
    "sampling_params": "vllm.sampling_params:SamplingParams",
    "scheduler_config": "vllm.config:SchedulerConfig",
    "scheduler_output": "vllm.v1.core.sched.output:SchedulerOutput",
    "speculative_config": "vllm.config:SpeculativeConfig",
    "vllm_config": "vllm.config:VllmConfig",
}
