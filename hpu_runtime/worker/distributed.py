"""Joins a worker to its card and to the other workers."""

import os
import time
import warnings
from datetime import timedelta

import torch
from habana_frameworks.torch.distributed.hccl import initialize_distributed_hpu
from vllm.config import ParallelConfig
from vllm.distributed import (
    ensure_model_parallel_initialized,
    get_pp_group,
    get_tp_group,
    init_distributed_environment,
)
from vllm.logger import init_logger
from vllm.platforms import current_platform

from hpu_runtime.cards import claim_module
from hpu_runtime.compat import config, features

logger = init_logger("vllm.hpu")

# The bridge reads these when it first compiles. A value of the user's own wins.
_COMPILER_SETTINGS = {
    # Compile several recipes at once.
    "FUSER_ENABLE_MULTI_THREADED_INVOCATIONS": "1",
    # This pass breaks `einsum`, which models' own code may call.
    "PT_HPU_DISABLE_pass_remove_unnecessary_bmm_view": "1",
    # Otherwise a recipe may use an input as scratch, though it is a state that another one writes.
    "PT_HPU_ENABLE_SYNAPSE_INPUT_REUSE": "0",
}
_SECONDS_BETWEEN_ATTEMPTS = (2, 5, 10)


def join(parallel: ParallelConfig, rank: int, local_rank: int, init_method: str) -> None:
    assigned = config.assigned_cards(parallel)
    # vLLM gives a data-parallel rank either cards of its own, or the whole machine's.
    if assigned is None or len(assigned) > parallel.world_size:
        local_rank += _earlier_workers(parallel)
    claim_module(local_rank, assigned)
    for name, value in _COMPILER_SETTINGS.items():
        os.environ.setdefault(name, value)
    # Decode calls it, and an operator can do nothing about this notice.
    warnings.filterwarnings("ignore", r"index_reduce\(\) is in beta")
    if parallel.world_size_across_dp > 1:
        everywhere = rank + parallel.data_parallel_rank * parallel.world_size
        initialize_distributed_hpu(parallel.world_size_across_dp, everywhere, local_rank)
    open_card()
    seconds = config.distributed_timeout(parallel)
    timeout = None if seconds is None else timedelta(seconds=seconds)
    init_distributed_environment(
        parallel.world_size, rank, init_method, local_rank, current_platform.dist_backend, timeout
    )
    ensure_model_parallel_initialized(
        parallel.tensor_parallel_size, parallel.pipeline_parallel_size
    )


def open_card() -> None:
    """The driver needs 2 MiB of contiguous host memory, which can take a while to find."""
    for seconds in (*_SECONDS_BETWEEN_ATTEMPTS, None):
        try:
            return torch.hpu.init()
        except RuntimeError as error:
            if "acquire failed" not in str(error).lower():
                raise
            if seconds is None:
                raise RuntimeError(
                    f"Cannot open the Gaudi card: {error} Another process may hold it. If the "
                    "kernel's log has 'page allocation failure: order:9', the host's memory is "
                    "fragmented: write 1 to /proc/sys/vm/compact_memory, and start again."
                ) from error
            logger.warning("Cannot open the Gaudi card. Trying again in %d seconds.", seconds)
            time.sleep(seconds)


def _earlier_workers(parallel: ParallelConfig) -> int:
    """Those of this machine's other data-parallel ranks."""
    if not features.DATA_PARALLEL or parallel.use_ray or parallel.nnodes_within_dp > 1:
        return 0
    rank = parallel.data_parallel_rank_local
    return (parallel.data_parallel_index if rank is None else rank) * parallel.world_size


def agree(fault: str | None) -> str | None:
    """The first of the faults that this engine's ranks bring. All of them must call it."""
    for group in (get_tp_group(), get_pp_group()):
        if group.world_size > 1:
            faults: list[str | None] = [None] * group.world_size
            torch.distributed.all_gather_object(faults, fault, group=group.cpu_group)
            fault = next(filter(None, faults), None)
    return fault
