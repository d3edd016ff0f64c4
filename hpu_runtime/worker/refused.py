"""The calls that vLLM can make on a worker and that ours turns down, by the feature they need."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NoReturn

from vllm.v1.worker.worker_base import WorkerBase

_CALLS = {
    "giving back a part of its memory": ("discard", "set_kv_cache_reclaimable"),
    "transferring weights to a running engine": (
        "compute_weight_checksums",
        "finish_weight_update",
        "init_weight_transfer_engine",
        "reset_weights",
        "shutdown_weight_transfer_engine",
        "start_draft_weight_update",
        "start_weight_update",
        "update_weights",
    ),
    "saving a loaded model": ("save_sharded_state", "save_tensorized_model"),
    "process checkpoints": ("checkpoint_prepare", "checkpoint_restore"),
    "elastic or fault-tolerant parallelism": (
        "elastic_ep_execute",
        "handle_ft_command",
        "reinitialize_distributed",
    ),
    "returning the routed experts": ("flush_aux_output",),
    "timing the encoders": ("get_encoder_timing_stats",),
    "an extensible KV cache": ("extend_kv_cache",),
    "SimpleCPUOffloadConnector": ("get_simple_cpu_offload_num_cpu_blocks",),
}
FEATURE_OF_CALL = {call: feature for feature, calls in _CALLS.items() for call in calls}


def add_missing_calls(worker: WorkerBase, served: Mapping[str, Callable[..., object]]) -> None:
    """Give the worker those calls and the `served` ones, unless a worker extension has them.

    They cannot be methods, since vLLM lets an extension add only what the worker's class lacks.
    """
    refused = {call: partial(_refuse, call) for call in FEATURE_OF_CALL}
    for call, function in {**refused, **served}.items():
        if getattr(type(worker), call, None) is getattr(WorkerBase, call, None):
            setattr(worker, call, function)


def _refuse(call: str, *args: object, **kwargs: object) -> NoReturn:
    raise NotImplementedError(f"hpu-patches does not support {FEATURE_OF_CALL[call]} ({call}).")
