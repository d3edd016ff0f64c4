"""Platform members that fit vLLM's configuration to the HPU runtime."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from vllm.logger import init_logger

from hpu_runtime import settings
from hpu_runtime.platform.refusals import refuse_unsupported_config

if TYPE_CHECKING:
    from vllm.config import VllmConfig

logger = init_logger("vllm.hpu")

WORKER = "hpu_runtime.worker.worker.HPUWorker"
DENSE_BACKEND = "hpu_runtime.attention.dense.HPUAttentionBackend"
MLA_BACKEND = "hpu_runtime.attention.mla.HPUMLABackend"
# Gaudi gathers the KV cache a block at a time, and smaller blocks waste its bandwidth.
BLOCK_SIZE = 128


def check_and_update_config(cls: type, vllm_config: VllmConfig) -> None:
    """vLLM calls this in the front end and again in the engine, so it must be repeatable."""
    from vllm.config import CompilationMode, CUDAGraphMode

    if vllm_config.parallel_config.worker_cls == "auto":
        vllm_config.parallel_config.worker_cls = WORKER
    # A process forked after the driver has started can hang at exit.
    os.environ.setdefault("VLLM_WORKER_MULTIPROC_METHOD", "spawn")
    choose_block_size(vllm_config.cache_config)
    # The runner reads a step's tokens before it plans the next.
    vllm_config.scheduler_config.async_scheduling = False

    # The runner compiles each layer itself, and needs our fused ops in place of the native ones.
    compilation = vllm_config.compilation_config
    compilation.mode = CompilationMode.NONE
    compilation.cudagraph_mode = CUDAGraphMode.NONE
    compilation.custom_ops = ["all", *(op for op in compilation.custom_ops if op[0] in "+-")]

    if vllm_config.model_config is not None:
        refuse_unsupported_config(vllm_config)
    settings.validate()
    for message in settings.ignored_settings():
        logger.warning_once(message)


def choose_block_size(cache_config: Any) -> None:
    if not cache_config.user_specified_block_size:
        cache_config.block_size = BLOCK_SIZE


def apply_config_platform_defaults(cls: type, vllm_config: VllmConfig) -> None:
    """Wrapped as custom ops, vLLM's IR ops would be opaque to Gaudi's graph compiler."""
    vllm_config.compilation_config.ir_enable_torch_wrap = False


def get_attn_backend_cls(
    cls: type, selected_backend: Any, attn_selector_config: Any, num_heads: int | None = None
) -> str:
    if selected_backend is not None and selected_backend.name != "CUSTOM":
        raise ValueError(
            f"The attention backend {selected_backend.name} does not run on HPU. "
            "Leave --attention-backend unset."
        )
    if attn_selector_config.use_sparse:
        raise ValueError("Sparse attention is not supported on HPU.")
    if attn_selector_config.use_mla:
        return MLA_BACKEND
    return DENSE_BACKEND
