"""Joins a worker to its card and to the other workers."""

import torch
from habana_frameworks.torch.distributed.hccl import initialize_distributed_hpu
from vllm.config import ParallelConfig
from vllm.distributed import ensure_model_parallel_initialized, init_distributed_environment

from hpu_runtime.cards import claim_module


def join(parallel: ParallelConfig, rank: int, local_rank: int, init_method: str) -> None:
    claim_module(local_rank)
    if parallel.world_size > 1:
        initialize_distributed_hpu(parallel.world_size, rank, local_rank)
    torch.hpu.init()
    init_distributed_environment(parallel.world_size, rank, init_method, local_rank, "hccl")
    ensure_model_parallel_initialized(
        parallel.tensor_parallel_size, parallel.pipeline_parallel_size
    )
