"""Divides the card's memory between the weights, a step's work and the KV cache."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from vllm.config import VllmConfig
from vllm.logger import init_logger

from hpu_runtime import settings
from hpu_runtime.batch.buckets import Limits
from hpu_runtime.compat.config import memory_share
from hpu_runtime.runner.runner import Runner
from hpu_runtime.runner.warmup import run_largest

logger = init_logger("vllm.hpu")

# Decode copies the blocks that it reads, one layer at a time. This much of the card is for that.
_GATHER_SHARE = 0.05
# A real step holds the results of one layer and pass while it runs the next.
_STEP_MARGIN = 1.25
# With less of the card free after warm-up, start-up says so.
_LEAST_HEADROOM = 0.02
_ADVICE = (
    "Use more cards (--tensor-parallel-size) or an FP8 checkpoint, raise "
    "--gpu-memory-utilization, or lower --max-num-batched-tokens, --max-num-seqs or "
    "--max-model-len."
)


def _gib(size: float) -> str:
    return f"{size / 2**30:.3g} GiB"


def _card_size() -> int:
    return torch.hpu.mem_get_info()[1]


@contextmanager
def must_fit(what: str) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        # The bridge has no exception class for this; its message names the allocator.
        if not isinstance(error, torch.OutOfMemoryError) and "PT_DEVMEM" not in str(error):
            raise
        raise ValueError(
            f"The model does not fit: {what} needs more than the {_gib(_card_size())} "
            f"of one HPU. {_ADVICE}"
        ) from None


def most_decode_blocks(config: VllmConfig) -> int:
    """From the configuration alone, so that every rank has the same buckets."""
    model, cache, parallel = config.model_config, config.cache_config, config.parallel_config
    if model.is_attention_free:  # Nothing is gathered.
        return config.scheduler_config.max_num_seqs * -(-model.max_model_len // cache.block_size)
    width = 2 * model.get_num_kv_heads(parallel) * model.get_head_size()
    block = cache.block_size * width * model.dtype.itemsize
    # No cache can have more blocks than this, so profiling a larger gather would waste memory.
    layers = max(model.get_total_num_hidden_layers() // parallel.pipeline_parallel_size, 1)
    cached = cache.num_gpu_blocks_override or _card_size() // (layers * block)
    drafts = Limits.of(config, cache.block_size, 0).drafts
    return min(int(_GATHER_SHARE * _card_size() // block), cached * (1 + drafts))


def kv_cache_budget(runner: Runner) -> int:
    """The bytes left after a profiled run of the largest shapes, compiled if they will be."""
    config = runner.config
    if config.cache_config.kv_cache_memory_bytes:
        return config.cache_config.kv_cache_memory_bytes
    idle = torch.hpu.memory_allocated()
    torch.hpu.reset_peak_memory_stats()
    with must_fit("running its largest step"):
        run_largest(runner)
    torch.hpu.synchronize()
    peak = idle + (torch.hpu.max_memory_allocated() - idle) * _STEP_MARGIN
    allowed = _card_size() * memory_share(config.cache_config)
    if peak >= allowed:
        raise ValueError(
            f"The model does not fit: its weights and its largest step need {_gib(peak)}, and "
            f"--gpu-memory-utilization allows {_gib(allowed)} of one HPU. {_ADVICE}"
        )
    graphs = (allowed - peak) * (settings.graph_reserved_share() if runner.compiler.enabled else 0)
    budget = int(allowed - peak - graphs)
    logger.info(
        "HPU memory: %s for the weights and a step, %s for compiled graphs, %s for the KV cache.",
        *map(_gib, (peak, graphs, budget)),
    )
    return budget


def check_headroom() -> None:
    """A card's workspace grows with the shapes that it meets, and is never given back."""
    spare = _card_size() - torch.hpu.max_memory_allocated()
    if spare < _LEAST_HEADROOM * _card_size():
        logger.warning(
            "Start-up left only %s of the HPU unused, so a long prompt may run out of memory. "
            "Lower --gpu-memory-utilization, or raise VLLM_GRAPH_RESERVED_MEM.",
            _gib(max(spare, 0)),
        )
