"""What the runtime cannot serve, refused at start-up or before a request reaches the worker.

An exception in the worker ends the server, and an option that it overlooked gives a wrong answer.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from hpu_runtime.platform.features import unavailable_features

if TYPE_CHECKING:
    from vllm.config import VllmConfig

# Options that the runtime lacks: the section of VllmConfig, its field, and the value that is off.
# A release that lacks one of these fields cannot have it switched on.
_OPTIONS: tuple[tuple[str, str, object], ...] = (
    ("model_config", "enable_prompt_embeds", False),
    ("model_config", "enable_return_routed_experts", False),
    ("model_config", "enable_sleep_mode", False),
    ("model_config", "logits_processors", None),
    ("model_config", "quantization_config", None),
    ("cache_config", "calculate_kv_scales", False),
    ("cache_config", "kv_sharing_fast_prefill", False),
    ("parallel_config", "data_parallel_size", 1),
    ("parallel_config", "decode_context_parallel_size", 1),
    ("parallel_config", "enable_dbo", False),
    ("parallel_config", "enable_eplb", False),
    ("parallel_config", "prefill_context_parallel_size", 1),
)
_SPECULATION_OPTIONS = {
    "draft_lm_head_quantization": None,
    "draft_sample_method": "greedy",
    "enable_adaptive_verification": False,
    "num_speculative_tokens_per_batch_size": None,
    "parallel_drafting": False,
    "rejection_sample_method": "standard",
}
_SECTIONS = {
    "lora_config": "LoRA",
    "diffusion_config": "diffusion decoding",
    "ec_transfer_config": "encoder cache transfer",
    "watermark_config": "watermarking",
    "weight_transfer_config": "weight transfer",
}
_STATEFUL_LAYERS = {"conv", "hybrid", "linear_attention", "mamba", "recurrent"}
_REQUEST_OPTIONS = (
    "logits_processors",
    "prompt_logprob_start",
    "prompt_logprob_token_ids",
    "thinking_token_budget",
    "trace_decode_token_ids",
)


def refuse_unsupported_config(config: VllmConfig) -> None:
    unsupported = [
        *unavailable_features(config),
        *_model_faults(config.model_config),
        *_option_faults(config),
        *_speculation_faults(config),
        *_transfer_faults(config),
    ]
    if unsupported:
        raise ValueError(f"hpu-patches does not support: {'; '.join(unsupported)}.")


def _model_faults(model: Any) -> Iterator[str]:
    if model.runner_type == "pooling":
        yield "pooling models"
    if model.is_encoder_decoder:
        yield "encoder-decoder models"
    elif model.is_multimodal_model:
        yield "multimodal models"
    elif model.uses_mrope:
        yield "multimodal rotary positions"
    if model.is_hybrid or model.is_attention_free or _has_stateful_layers(model.hf_text_config):
        yield "state-space and hybrid models"
    if model.attention_chunk_size is not None:
        yield "chunked local attention"
    if model.quantization and not getattr(model.hf_config, "quantization_config", None):
        yield "quantizing a model while it loads (use an FP8 checkpoint)"


def _has_stateful_layers(config: Any) -> bool:
    """vLLM does not call a model hybrid when it runs it through transformers' own code."""
    kinds = getattr(config, "layer_types", None) or getattr(config, "layers_block_type", None)
    return not _STATEFUL_LAYERS.isdisjoint(kinds or ())


def _option_faults(config: VllmConfig) -> Iterator[str]:
    for section, field, off in _OPTIONS:
        value = getattr(getattr(config, section), field, off)
        if value and value != off:
            yield f"{field}={value}"
    if weights_offloaded(config):
        yield "offloading weights to the host (cpu_offload_gb, offload_group_size)"
    for section, feature in _SECTIONS.items():
        if getattr(config, section, None) is not None:
            yield feature
    if config.cache_config.cache_dtype not in ("auto", str(config.model_config.dtype)[6:]):
        yield f"a KV cache in {config.cache_config.cache_dtype}"
    if os.environ.get("QUANT_CONFIG"):
        yield "Intel Neural Compressor (QUANT_CONFIG); load an FP8 checkpoint instead"


def weights_offloaded(config: VllmConfig) -> bool:
    offload = config.offload_config
    return bool(offload.uva.cpu_offload_gb or offload.prefetch.offload_group_size)


def _speculation_faults(config: VllmConfig) -> Iterator[str]:
    speculation = config.speculative_config
    if speculation is None:
        return
    if speculation.method not in ("ngram", "eagle"):
        yield f"speculation by {speculation.method} (use ngram or eagle)"
    if config.parallel_config.pipeline_parallel_size > 1:
        yield "speculation with pipeline parallelism"
    if speculation.method == "eagle" and (
        speculation.draft_tensor_parallel_size != config.parallel_config.tensor_parallel_size
    ):
        yield "a draft head whose tensor parallelism differs from the model's"
    for field, off in _SPECULATION_OPTIONS.items():
        value = getattr(speculation, field, off)
        if value and value != off:
            yield f"{field}={value}"


def _transfer_faults(config: VllmConfig) -> Iterator[str]:
    cache, transfer = config.cache_config, config.kv_transfer_config
    # vLLM turns --kv-offloading-size into a connector only after it has asked the platform.
    if cache.kv_offloading_size:
        if cache.kv_offloading_backend != "native":
            yield f"KV offloading through {cache.kv_offloading_backend}"
        if os.environ.get("VLLM_USE_SIMPLE_KV_OFFLOAD", "0") != "0":
            yield "VLLM_USE_SIMPLE_KV_OFFLOAD"
    elif transfer is not None and transfer.kv_connector != "OffloadingConnector":
        yield f"the KV connector {transfer.kv_connector} (only OffloadingConnector runs)"
    extra = transfer.kv_connector_extra_config if transfer is not None else {}
    if extra.get("spec_name", "CPUOffloadingSpec") != "CPUOffloadingSpec":
        yield f"KV offloading with {extra['spec_name']}"


def validate_request(cls: type, processed_inputs: Any, params: Any) -> None:
    """vLLM turns the ValueError into an HTTP 400, and keeps serving."""
    if processed_inputs["type"] != "token":
        raise ValueError("hpu-patches takes prompts as text or token ids only.")
    for option in _REQUEST_OPTIONS:
        if getattr(params, option, None) is not None:
            raise ValueError(f"hpu-patches does not support the sampling option {option}.")
    if params.prompt_logprobs is not None and params.skip_reading_prefix_cache is False:
        raise ValueError(
            "prompt_logprobs needs the whole prompt computed: "
            "leave skip_reading_prefix_cache unset."
        )
