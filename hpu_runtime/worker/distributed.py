"""Joins a worker to its card and to the other workers."""

import os
from datetime import timedelta

import torch
from habana_frameworks.torch.distributed.hccl import initialize_distributed_hpu
from vllm.config import ParallelConfig
from vllm.distributed import ensure_model_parallel_initialized, init_distributed_environment
from vllm.platforms import current_platform

from hpu_runtime.cards import claim_module
from hpu_runtime.compat import config


def join(parallel: ParallelConfig, rank: int, local_rank: int, init_method: str) -> None:
    claim_module(local_rank, config.assigned_cards(parallel))
    # Lets the bridge compile several recipes at once.
    os.environ.setdefault("FUSER_ENABLE_MULTI_THREADED_INVOCATIONS", "1")
    if parallel.world_size > 1:
        initialize_distributed_hpu(parallel.world_size, rank, local_rank)
    torch.hpu.init()
    seconds = config.distributed_timeout(parallel)
    timeout = None if seconds is None else timedelta(seconds=seconds)
    init_distributed_environment(
        parallel.world_size, rank, init_method, local_rank, current_platform.dist_backend, timeout
    )
    ensure_model_parallel_initialized(
        parallel.tensor_parallel_size, parallel.pipeline_parallel_size
    )
