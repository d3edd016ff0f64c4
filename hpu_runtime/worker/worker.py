"""The methods that vLLM's executors call on a worker, by name."""

import time
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import torch
from torch import nn
from vllm.config import VllmConfig, set_current_vllm_config
from vllm.model_executor.model_loader import get_model
from vllm.utils.torch_utils import set_random_seed
from vllm.v1.core.sched.output import GrammarOutput, SchedulerOutput
from vllm.v1.kv_cache_interface import KVCacheConfig
from vllm.v1.outputs import DraftTokenIds, ModelRunnerOutput
from vllm.v1.worker.worker_base import WorkerBase

from hpu_runtime import settings
from hpu_runtime.compiler import Compiler
from hpu_runtime.runner.outputs import new_output
from hpu_runtime.runner.runner import Runner
from hpu_runtime.runner.warmup import warm_up
from hpu_runtime.transfer import DEVICE
from hpu_runtime.worker import distributed, memory

F = TypeVar("F", bound=Callable[..., Any])


def _runs_model(method: F) -> F:
    """Graphs are specific to this context, so warm-up and serving must share it."""

    @wraps(method)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        with torch.inference_mode(), Compiler.unlimited():
            return method(*args, **kwargs)

    return cast(F, wrapper)


class HPUWorker(WorkerBase):
    runner: Runner
    _offloading: Any = None
    _transfers: Any = None  # The outcome of the current step's transfers.

    def init_device(self) -> None:
        self.device = DEVICE
        distributed.join(
            self.parallel_config, self.rank, self.local_rank, self.distributed_init_method
        )
        set_random_seed(self.model_config.seed)

    def load_model(self, *, load_dummy_weights: bool = False) -> None:
        if load_dummy_weights:
            self.load_config.load_format = "dummy"
        config = self.vllm_config
        with set_current_vllm_config(config), memory.must_fit("loading its weights"):
            module = get_model(vllm_config=config)
            self.runner = Runner(module, config, memory.most_decode_blocks(config))

    def get_model(self) -> nn.Module:
        return self.runner.model.module

    def get_supported_tasks(self) -> tuple[str, ...]:
        return ("generate",)

    def get_kv_cache_layer_configs(self) -> dict[str, Any]:
        from vllm.v1.worker.gpu.attn_utils import get_kv_cache_layer_configs

        return get_kv_cache_layer_configs(self.vllm_config)

    @_runs_model
    def determine_available_memory(self) -> int:
        return memory.kv_cache_budget(self.runner)

    def update_max_model_len(self, max_model_len: int) -> None:
        self.model_config.max_model_len = max_model_len

    def initialize_from_config(self, kv_cache_config: KVCacheConfig) -> None:
        if len(kv_cache_config.kv_cache_groups) != 1:
            raise ValueError("On HPU, all of a model's layers must share one kind of KV cache.")
        blocks = self.cache_config.num_gpu_blocks = kv_cache_config.num_blocks
        limits = self.runner.buckets.limits
        self.runner.set_limits(min(limits.decode_blocks, blocks * (1 + limits.drafts)))
        caches: dict[str, Any] = {}
        with memory.must_fit(f"adding a KV cache of {blocks} blocks"):
            for model in self.runner.models:
                caches |= model.allocate_caches(blocks)
        self.runner.compiler.start()
        self._offloading = start_offloading(self.vllm_config, kv_cache_config, caches)

    def get_kv_connector_handshake_metadata(self) -> None:
        """Offloading has no peer to greet."""

    @_runs_model
    def compile_or_warm_up_model(self) -> Any:
        start = time.perf_counter()
        if self.runner.compiler.enabled and not settings.skip_warmup():
            warm_up(self.runner)
        return compilation_times(time.perf_counter() - start)

    @_runs_model
    def execute_model(self, scheduler_output: SchedulerOutput) -> ModelRunnerOutput | None:
        if self._offloading is not None:
            self._transfers = self._offloading.transfer(scheduler_output)
        self.runner.execute(scheduler_output)
        if scheduler_output.total_num_scheduled_tokens:
            return None
        return new_output(req_ids=[], kv_connector_output=self._transfers)

    @_runs_model
    def sample_tokens(self, grammar_output: GrammarOutput | None) -> ModelRunnerOutput | None:
        output = self.runner.sample(grammar_output)
        if output is not None:
            output.kv_connector_output = self._transfers
        return output

    def take_draft_token_ids(self) -> DraftTokenIds | None:
        return self.runner.take_drafts()

    def reset_encoder_cache(self) -> None:
        """vLLM calls this when it resets any cache. Text models have no encoder."""

    def shutdown(self) -> None:
        """Lets go of the weights and caches, for an engine that runs inside its caller."""
        if self._offloading is not None:
            self._offloading.shutdown()
            self._offloading = None
        if hasattr(self, "runner"):  # Loading may have failed.
            del self.runner
        self.compilation_config.static_forward_context.clear()


def start_offloading(config: VllmConfig, layout: KVCacheConfig, caches: dict[str, Any]) -> Any:
    if config.kv_transfer_config is None:
        return None
    from hpu_runtime.offload.connector import Offloading

    return Offloading(config, layout, caches)


def compilation_times(seconds: float) -> Any:
    from vllm.v1.worker.worker_base import CompilationTimes

    return CompilationTimes(language_model=seconds, encoder=0.0)
