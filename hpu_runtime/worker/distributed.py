"""Joins a worker to its card and to the other workers."""

import os
from datetime import timedelta

import torch
from habana_frameworks.torch.distributed.hccl import initialize_distributed_hpu
from vllm.config import ParallelConfig
from vllm.distributed import ensure_model_parallel_initialized, init_distributed_environment
from vllm.platforms import current_platform

from hpu_runtime.cards import claim_module
from hpu_runtime.compat import config, features


def join(parallel: ParallelConfig, rank: int, local_rank: int, init_method: str) -> None:
    assigned = config.assigned_cards(parallel)
    # vLLM gives a data-parallel rank either cards of its own, or the whole machine's.
    if assigned is None or len(assigned) > parallel.world_size:
        local_rank += _earlier_workers(parallel)
    claim_module(local_rank, assigned)
    # Lets the bridge compile several recipes at once.
    os.environ.setdefault("FUSER_ENABLE_MULTI_THREADED_INVOCATIONS", "1")
    if parallel.world_size_across_dp > 1:
        everywhere = rank + parallel.data_parallel_rank * parallel.world_size
        initialize_distributed_hpu(parallel.world_size_across_dp, everywhere, local_rank)
    torch.hpu.init()
    seconds = config.distributed_timeout(parallel)
    timeout = None if seconds is None else timedelta(seconds=seconds)
    init_distributed_environment(
        parallel.world_size, rank, init_method, local_rank, current_platform.dist_backend, timeout
    )
    ensure_model_parallel_initialized(
        parallel.tensor_parallel_size, parallel.pipeline_parallel_size
    )


def _earlier_workers(parallel: ParallelConfig) -> int:
    """Those of this machine's other data-parallel ranks."""
    if not features.DATA_PARALLEL or parallel.use_ray or parallel.nnodes_within_dp > 1:
        return 0
    rank = parallel.data_parallel_rank_local
    return (parallel.data_parallel_index if rank is None else rank) * parallel.world_size
