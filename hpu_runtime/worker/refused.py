"""The calls that vLLM can make on a worker and that ours turns down, by the feature they need."""

from functools import partial
from typing import NoReturn

from vllm.v1.worker.worker_base import WorkerBase

_CALLS = {
    "sleep mode": ("sleep", "wake_up", "discard", "set_kv_cache_reclaimable"),
    "profiling": ("profile",),
    "changing the weights of a running engine": (
        "compute_weight_checksums",
        "finish_weight_update",
        "init_weight_transfer_engine",
        "reload_weights",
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
    "timing the encoders": ("get_encoder_timing_stats",),
    "an extensible KV cache": ("extend_kv_cache",),
}
FEATURE_OF_CALL = {call: feature for feature, calls in _CALLS.items() for call in calls}


def refuse_missing_calls(worker: WorkerBase) -> None:
    """Make each of those calls say what is unsupported, unless a worker extension serves it.

    They cannot be methods, since vLLM lets an extension add only what the worker's class lacks.
    """
    for call in FEATURE_OF_CALL:
        if getattr(type(worker), call, None) is getattr(WorkerBase, call, None):
            setattr(worker, call, partial(_refuse, call))


def _refuse(call: str, *args: object, **kwargs: object) -> NoReturn:
    raise NotImplementedError(f"hpu-patches does not support {FEATURE_OF_CALL[call]} ({call}).")
