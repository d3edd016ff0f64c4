"""Platform members that fit vLLM's configuration to the HPU runtime."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from vllm.logger import init_logger

from hpu_runtime import settings
from hpu_runtime.batch import bucket_file
from hpu_runtime.compat import config, features, recurrent
from hpu_runtime.platform.features import keeps_states
from hpu_runtime.platform.review import refuse_unsupported_config

if TYPE_CHECKING:
    from vllm.config import ParallelConfig, VllmConfig
    from vllm.v1.attention.backends.registry import AttentionBackendEnum
    from vllm.v1.attention.selector import AttentionSelectorConfig

logger = init_logger("vllm.hpu")

WORKER = "hpu_runtime.worker.worker.HPUWorker"
MLA_BACKEND = "hpu_runtime.attention.mla.HPUMLABackend"


def check_and_update_config(cls: type, vllm_config: VllmConfig) -> None:
    """vLLM calls this in the front end and again in the engine, so it must be repeatable."""
    from vllm.config import CompilationMode, CUDAGraphMode

    if vllm_config.parallel_config.worker_cls == "auto":
        vllm_config.parallel_config.worker_cls = WORKER
    # A process forked after the driver has started can hang at exit.
    os.environ.setdefault("VLLM_WORKER_MULTIPROC_METHOD", "spawn")
    if not config.block_size_is_chosen(vllm_config.cache_config):
        vllm_config.cache_config.block_size = settings.BLOCK_SIZE
    if not features.ASYNCHRONOUS:
        vllm_config.scheduler_config.async_scheduling = False

    # The runner compiles each layer itself, and needs our fused ops in place of the native ones.
    compilation = vllm_config.compilation_config
    compilation.mode = CompilationMode.NONE
    compilation.cudagraph_mode = CUDAGraphMode.NONE
    compilation.custom_ops = ["all", *(op for op in compilation.custom_ops if op[0] in "+-")]
    # Wrapped as custom ops, vLLM's IR ops would be opaque to Gaudi's graph compiler.
    compilation.ir_enable_torch_wrap = False

    if vllm_config.model_config is not None:
        _fit_caches(vllm_config)
        refuse_unsupported_config(vllm_config)
    # They are passes of Inductor's, which never runs. vLLM would announce them all the same.
    for field in dataclasses.fields(compilation.pass_config):
        if field.name.startswith(("fuse_", "enable_")):
            setattr(compilation.pass_config, field.name, False)
    settings.validate()
    bucket_file.listed()
    for message in settings.ignored_settings():
        logger.warning_once(message)


def _fit_caches(vllm_config: VllmConfig) -> None:
    cache, model = vllm_config.cache_config, vllm_config.model_config
    if keeps_states(model):
        recurrent.keep_states_by_step(cache)
        # A page has one dtype, and vLLM must budget for that.
        if cache.mamba_ssm_cache_dtype not in ("auto", cache.mamba_cache_dtype):
            cache.mamba_cache_dtype = cache.mamba_ssm_cache_dtype = "float32"
    elif (
        vllm_config.kv_transfer_config or cache.kv_offloading_size or _has_draft_model(vllm_config)
    ):
        # Transfers follow one block table, and a draft model's pages need not match the target's.
        vllm_config.scheduler_config.disable_hybrid_kv_cache_manager = True


def _has_draft_model(vllm_config: VllmConfig) -> bool:
    speculation = vllm_config.speculative_config
    return speculation is not None and speculation.method != "ngram"


def support_hybrid_kv_cache(cls: type) -> bool:
    return True


def get_attn_backend_cls(
    cls: type,
    selected_backend: AttentionBackendEnum | None,
    attn_selector_config: AttentionSelectorConfig,
    num_heads: int | None = None,
) -> str:
    from vllm.v1.attention.backends.registry import AttentionBackendEnum

    if selected_backend not in (None, AttentionBackendEnum.CUSTOM):
        raise ValueError(
            f"The attention backend {selected_backend.name} does not run on HPU. "
            "Leave --attention-backend unset."
        )
    if attn_selector_config.use_sparse and not attn_selector_config.use_mla:
        raise ValueError("Sparse attention is supported on HPU only with MLA.")
    if attn_selector_config.use_mla:
        return MLA_BACKEND
    return AttentionBackendEnum.CUSTOM.get_path()


def use_sequence_parallel_moe(self: ParallelConfig) -> bool:
    return False


def prefer_bfloat16(
    original: Callable[..., torch.dtype], *args: object, **kwargs: object
) -> torch.dtype:
    """Wraps vLLM's choice for `--dtype auto`. Several of a card's kernels lack float16."""
    dtype = original(*args, **kwargs)
    return torch.bfloat16 if dtype == torch.float16 else dtype
