"""The methods that vLLM's executors call on a worker, by name."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import replace
from functools import wraps
from operator import methodcaller
from typing import TYPE_CHECKING, Concatenate, ParamSpec, TypeVar

import torch
from torch import nn
from vllm.config import set_current_vllm_config
from vllm.model_executor.layers import rotary_embedding
from vllm.utils.torch_utils import set_random_seed
from vllm.v1.core.sched.output import GrammarOutput, SchedulerOutput
from vllm.v1.kv_cache_interface import KVCacheConfig
from vllm.v1.outputs import (
    AsyncModelRunnerOutput,
    DraftTokenIds,
    KVConnectorOutput,
    ModelRunnerOutput,
)
from vllm.v1.worker.worker_base import WorkerBase

from hpu_runtime.architectures.evidence import note_if_uncovered
from hpu_runtime.architectures.failures import explained
from hpu_runtime.cache.layout import tables_of, take_scales
from hpu_runtime.compat import features, outputs
from hpu_runtime.compiler import Compiler
from hpu_runtime.heads.head import Pending
from hpu_runtime.runner.runner import Runner
from hpu_runtime.runner.warmup import get_ready, run_padding
from hpu_runtime.transfer import DEVICE
from hpu_runtime.worker import distributed, fatal, memory
from hpu_runtime.worker.refused import add_missing_calls
from hpu_runtime.worker.sleep import Sleeper
from hpu_runtime.worker.weights import Weights

if TYPE_CHECKING:
    from vllm.distributed.kv_transfer.kv_connector.v1.base import KVConnectorHandshakeMetadata
    from vllm.lora.request import LoRARequest
    from vllm.v1.worker.worker_base import CompilationTimes

    from hpu_runtime.connectors.hooks import Hooks
    from hpu_runtime.inputs.lora.adapters import Adapters
    from hpu_runtime.worker.profiling import Profile

P = ParamSpec("P")
T = TypeVar("T")


def _runs_model(method: Callable[P, T]) -> Callable[P, T]:
    """Graphs are specific to this context, so warm-up and serving must share it."""

    @wraps(method)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        with torch.inference_mode(), Compiler.unlimited():
            return method(*args, **kwargs)

    return wrapper


def _must_not_fail(
    method: Callable[Concatenate[HPUWorker, P], T],
) -> Callable[Concatenate[HPUWorker, P], T]:
    """After an error in these calls, the ranks no longer agree on what has happened."""

    @wraps(method)
    def wrapper(self: HPUWorker, /, *args: P.args, **kwargs: P.kwargs) -> T:
        with fatal.ends_engine(self.vllm_config, self.rank):
            return method(self, *args, **kwargs)

    return wrapper


class _Later(AsyncModelRunnerOutput):
    def __init__(self, pending: Pending) -> None:
        self._pending = pending

    def get_output(self) -> ModelRunnerOutput:
        return self._pending.wait()

    def get_kv_connector_output(self) -> KVConnectorOutput | None:
        return self._pending.output.kv_connector_output


class HPUWorker(WorkerBase):
    runner: Runner
    _connector: Hooks | None = None
    _profile: Profile | None = None
    _weights_changed = False  # Since the engine last asked.
    _transfers: KVConnectorOutput | None = None  # The outcome of the current step's transfers.

    def init_device(self) -> None:
        self.device = DEVICE
        add_missing_calls(self, {"reload_weights": self._reload})
        distributed.join(
            self.parallel_config, self.rank, self.local_rank, self.distributed_init_method
        )
        set_random_seed(self.model_config.seed)

    def load_model(self, *, load_dummy_weights: bool = False) -> None:
        if load_dummy_weights:
            self.load_config.load_format = "dummy"
        config = self.vllm_config
        with (
            set_current_vllm_config(config),
            memory.must_fit("loading its weights"),
            explained(self.model_config),
        ):
            self._weights = Weights(config)
            self.runner = Runner(self._weights.module, config, memory.most_decode_blocks(config))
        self._sleeper = Sleeper(self.runner, self._weights)
        if self.rank == 0 and self.parallel_config.data_parallel_rank == 0:
            note_if_uncovered(self.model_config)

    def get_model(self) -> nn.Module:
        return self.runner.model.module

    def get_supported_tasks(self) -> tuple[str, ...]:
        return self.runner.head.tasks

    @_runs_model
    def determine_available_memory(self) -> int:
        with explained(self.model_config):
            return memory.kv_cache_budget(self.runner)

    def update_max_model_len(self, max_model_len: int) -> None:
        self.model_config.max_model_len = max_model_len

    def initialize_from_config(self, kv_cache_config: KVCacheConfig) -> None:
        blocks = self.cache_config.num_gpu_blocks = kv_cache_config.num_blocks
        tables = tables_of(kv_cache_config)
        with memory.must_fit(f"adding a KV cache of {blocks} blocks"):
            self.runner.allocate(tables, blocks)
        if features.OFFLOADING and self.vllm_config.kv_transfer_config is not None:
            from hpu_runtime.connectors.hooks import Hooks

            layers = {
                name: self.runner.cached_layers[name] for each in tables for name in each.layers
            }
            with set_current_vllm_config(self.vllm_config):
                self._connector = Hooks(self.vllm_config, kv_cache_config, layers)

    def get_kv_connector_handshake_metadata(
        self,
    ) -> dict[tuple[int, int], KVConnectorHandshakeMetadata] | None:
        return None if self._connector is None else self._connector.handshake()

    @_runs_model
    def compile_or_warm_up_model(self) -> CompilationTimes:
        with memory.must_fit("warming up beside its KV cache"):
            get_ready(self.runner)
        memory.check_headroom()
        return outputs.warm_up_time(self.runner.compiler.seconds)

    @_must_not_fail
    @_runs_model
    def execute_model(self, scheduler_output: SchedulerOutput) -> ModelRunnerOutput | None:
        if self._connector is not None:
            self._connector.before_forward(scheduler_output)
        with self._profile.step(scheduler_output) if self._profile else nullcontext():
            admitted = self.runner.execute(scheduler_output)
        if self._connector is not None:
            live = self.runner.requests.live
            self._transfers = self._connector.after_forward(scheduler_output, live, admitted)
        if scheduler_output.total_num_scheduled_tokens:
            return None if self.runner.head.samples else self.sample_tokens(None)
        return self._with_transfers(outputs.new_output([]))

    @_must_not_fail
    @_runs_model
    def sample_tokens(
        self, grammar_output: GrammarOutput | None
    ) -> ModelRunnerOutput | AsyncModelRunnerOutput | None:
        pending = self.runner.finish(grammar_output)
        if pending is None:
            return None
        self._with_transfers(pending.output)
        return _Later(pending) if self.runner.handover.defers else pending.wait()

    def _with_transfers(self, output: ModelRunnerOutput) -> ModelRunnerOutput:
        output.kv_connector_output = self._transfers
        return output

    def take_draft_token_ids(self) -> DraftTokenIds | None:
        return self.runner.drafts.take()

    @_must_not_fail
    @_runs_model
    def execute_dummy_batch(self) -> None:
        """An idle rank takes part in the other ranks' passes."""
        self.runner.forward(self.runner.in_step([]))

    @_must_not_fail
    @_runs_model
    def probe_forward(self) -> None:
        """For `/health_generate`."""
        # In lockstep one rank cannot run alone, and asleep it has no memory to run in.
        if not (self.runner.buckets.limits.lockstep or self._sleeper.holds_anything):
            run_padding(self.runner, self.runner.buckets.smallest())
        torch.hpu.synchronize()

    def reset_encoder_cache(self) -> None:
        if self.runner.inputs.images:
            self.runner.inputs.images.clear()

    def _adapters(self) -> Adapters:
        if self.runner.model.adapters is None:
            raise ValueError("LoRA is not enabled. Start the engine with --enable-lora.")
        return self.runner.model.adapters

    @_must_not_fail
    @_runs_model
    def try_lora(self, lora_request: LoRARequest) -> tuple[str | None, bool]:
        """Load an adapter. Returns why that cannot be done, and whether its contents are new."""
        if self.runner.model.adapters is None:
            return "Start the engine with --enable-lora.", False
        fault, is_new = self._adapters().library.add(lora_request, distributed.agree)
        if is_new:
            self.runner.requests.adapter_replaced(lora_request.lora_int_id)
        return fault, is_new

    def add_lora(self, lora_request: LoRARequest) -> bool:
        raise ValueError("Load adapters through the engine, which must know of their blocks.")

    @_runs_model
    def remove_lora(self, lora_id: int) -> bool:
        return self._adapters().library.remove(lora_id)

    @_runs_model
    def pin_lora(self, lora_id: int) -> bool:
        return self._adapters().manager.pin_adapter(lora_id)

    def list_loras(self) -> set[int]:
        return self._adapters().manager.list_adapters() if self.runner.model.adapters else set()

    @_must_not_fail
    @_runs_model
    def sleep(self, level: int = 1) -> None:
        self._sleeper.sleep(level)

    @_must_not_fail
    @_runs_model
    def wake_up(self, tags: list[str] | None = None) -> None:
        self._sleeper.wake_up(tags)

    def _reload(
        self,
        weights_iterator: Iterable[tuple[str, torch.Tensor]] | None = None,
        weights_path: str | None = None,
        is_checkpoint_format: bool = True,
    ) -> None:
        """`reload_weights`, unless a worker extension has one."""
        if not is_checkpoint_format:
            raise ValueError("It does not support weights that are not in the checkpoint's format.")
        if self._sleeper.holds_weights:
            raise ValueError('They are asleep. Call wake_up(["weights"]) first.')
        self._weights.reload(weights_iterator, weights_path)
        self._note_new_weights()

    def try_reload_weights(self, *args: object, **kwargs: object) -> tuple[object, str | None]:
        """The result of `reload_weights`, and why it failed."""
        result, fault = None, None
        try:
            result = methodcaller("reload_weights", *args, **kwargs)(self)
        except Exception as error:
            fault = str(error) or repr(error)
        # A worker extension's method may have changed some of them even if it failed.
        if "reload_weights" not in vars(self):
            self._note_new_weights()
        return result, fault

    def _note_new_weights(self) -> None:
        take_scales(self.runner.cached_layers)
        self.runner.requests.weights_changed()
        self._weights_changed = True

    def take_weights_changed(self) -> bool:
        if self._weights.are_lost and not self._sleeper.holds_weights:
            self._weights.look_for_lost()
            if not self._weights.are_lost:
                self._note_new_weights()
        changed, self._weights_changed = self._weights_changed, False
        return changed

    def has_incomplete_weight_update(self) -> bool:
        return self._weights.are_lost

    def profile(
        self, is_start: bool = True, profile_prefix: str | None = None, **bounds: object
    ) -> None:
        if not (features.PROFILER and self.vllm_config.profiler_config.profiler):
            raise ValueError("Profiling is not enabled. Start the engine with --profiler-config.")
        from hpu_runtime.worker.profiling import Profile

        if self._profile is not None:
            self._profile.stop()
            self._profile = None
        if is_start:
            given = {name: value for name, value in bounds.items() if value is not None}
            if given.pop("profiler_kwargs", None):
                raise ValueError("hpu-patches does not support profiler_kwargs.")
            config = replace(self.vllm_config.profiler_config, **given)
            self._profile = Profile(config, profile_prefix, self.rank, self.local_rank)

    def shutdown(self) -> None:
        """Lets go of the weights and caches, for an engine that runs inside its caller."""
        if self._connector is not None:
            self._connector.shutdown()
            self._connector = None
        for name in ("_sleeper", "runner", "_weights"):  # Loading may have failed.
            vars(self).pop(name, None)
        self.compilation_config.static_forward_context.clear()
        # vLLM would give the next engine these tables, whatever its own --max-model-len needs.
        rotary_embedding._ROPE_DICT.clear()  # hpu-patches: ignore[undeclared-patch] It is a cache.
