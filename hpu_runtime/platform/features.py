"""Refuses the features that this vLLM release does not have on HPU."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from hpu_runtime.compat import features

if TYPE_CHECKING:
    from vllm.config import ModelConfig, VllmConfig


def keeps_states(model: ModelConfig) -> bool:
    """Whether it has recurrent layers."""
    return model.is_hybrid or model.is_attention_free


def uses_nixl(config: VllmConfig) -> bool:
    transfer = config.kv_transfer_config
    return transfer is not None and transfer.kv_connector == "NixlConnector"


def unavailable_features(config: VllmConfig) -> Iterator[str]:
    model = config.model_config
    offloads = config.kv_transfer_config or config.cache_config.kv_offloading_size
    stored = getattr(model.hf_config, "quantization_config", None)
    other_quantization = model.quantization and not (model.quantization == "fp8" and stored)
    fp8_cache = config.cache_config.cache_dtype.startswith("fp8")
    for available, used, title, first_release in (
        (features.MODELS, True, "running a model", "0.14"),
        # On 0.28 `use_mla` fails for the text part of a model, which has no architecture.
        (features.MLA, not features.MLA and model.use_mla, "MLA", "0.20"),
        (features.FP8, model.quantization, "FP8", "0.20"),
        (features.QUANTIZATION, other_quantization, f"{model.quantization} weights", "0.26"),
        (features.FP8_CACHE, fp8_cache, "an FP8 KV cache", "0.26"),
        (features.HYBRIDS, keeps_states(model), "state-space and hybrid models", "0.26"),
        (features.SPARSE_MLA, hasattr(model.hf_text_config, "index_topk"), "sparse MLA", "0.26"),
        (features.EXPERTS, model.is_moe, "mixture of experts", "0.20"),
        (features.OFFLOADING, offloads, "KV offloading", "0.26"),
        (features.SPECULATION, config.speculative_config, "speculative decoding", "0.26"),
        (
            features.MULTIMODAL,
            model.is_multimodal_model or model.uses_mrope,
            "multimodal models",
            "0.26",
        ),
        (features.POOLING, model.runner_type == "pooling", "pooling models", "0.26"),
        (features.LORA, config.lora_config, "LoRA", "0.26"),
        (features.PROMPT_EMBEDDINGS, model.enable_prompt_embeds, "prompt embeddings", "0.26"),
        (features.LOGITS_PROCESSORS, model.logits_processors, "custom logits processors", "0.26"),
        (
            features.DATA_PARALLEL,
            config.parallel_config.data_parallel_size > 1,
            "data parallelism",
            "0.26",
        ),
        (features.NIXL, uses_nixl(config), "disaggregated prefill", "0.26"),
        (
            features.NIXL_STAGES,
            uses_nixl(config) and config.parallel_config.pipeline_parallel_size > 1,
            "disaggregated prefill with pipeline parallelism",
            "0.35",
        ),
        (features.SLEEP, model.enable_sleep_mode, "sleep mode", "0.26"),
        (features.PROFILER, config.profiler_config.profiler, "profiling", "0.26"),
        (features.RAY, config.parallel_config.use_ray, "the Ray executor", "0.26"),
    ):
        if used and not available:
            yield f"{title} on this vLLM release (it needs {first_release} or later)"
