"""Checks a configuration at start-up: each option is served, ignored with a warning, or refused.

An option that the worker overlooked would give a wrong answer.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

from vllm.logger import init_logger

from hpu_runtime.architectures.refusals import refuse_disregarded_settings, refuse_media
from hpu_runtime.compat import config as compat
from hpu_runtime.compat import features, multimodal
from hpu_runtime.platform import options
from hpu_runtime.platform.features import keeps_states, unavailable_features, uses_nixl

if TYPE_CHECKING:
    from transformers import PretrainedConfig
    from vllm.config import ModelConfig, SpeculativeConfig, VllmConfig

logger = init_logger("vllm.hpu")

_CACHE_DTYPES = ("auto", "fp8", "fp8_e4m3", "fp8_e5m2", "fp8_inc")
# Of those that attend both ways inside an image. Others do it over more than vLLM says.
_TWO_WAY_MODELS = ("gemma3", "gemma4")
_SPECULATION = ("ngram", "eagle", "eagle3", "mtp", "draft_model")
_STATEFUL_LAYERS = {"conv", "hybrid", "linear_attention", "mamba", "recurrent"}


def review_as_given(original: Callable[..., None], self: VllmConfig) -> None:
    """Wraps `VllmConfig.__post_init__`, after which vLLM's choices look like the user's.

    It runs again on copies of the configuration, and those have an id by then.
    """
    if self.model_config is not None and not self.instance_id:
        given = [*options.config_options(self), *options.environment_options()]
        _refuse(
            f"{option}, an option that it does not know (leave it at {option.default!r})"
            for option in given
            if option.verdict == options.UNKNOWN and option.changed
        )
        _refuse(str(option) for option in given if option.unserved_choice)
        _refuse(_calibration_faults(self.model_config))
        for option in given:
            if option.verdict.kind == "ignored" and option.asks_for_something:
                logger.warning("%s is ignored: %s.", option, option.verdict.reason)
                # Others' code may read `additional_config`, and vLLM's own does not need it.
                if option.section is not None and option.name != "additional_config":
                    setattr(option.section, option.name, option.default)
        if self.scheduler_config.async_scheduling and not features.ASYNCHRONOUS:
            logger.warning("async_scheduling=True is ignored: it needs vLLM 0.26 or later.")
    original(self)


def refuse_unsupported_config(config: VllmConfig) -> None:
    if features.MULTIMODAL and multimodal.takes_media(config.model_config):
        refuse_media(config.model_config.architectures)
    refuse_disregarded_settings(config.model_config)
    _refuse(
        [
            *unavailable_features(config),
            *_model_faults(config.model_config),
            *_option_faults(config),
            *_speculation_faults(config),
            *_transfer_faults(config),
        ]
    )


def _refuse(unsupported: Iterable[str]) -> None:
    if listed := "; ".join(unsupported):
        raise ValueError(f"hpu-patches does not support: {listed}.")


def _calibration_faults(model: ModelConfig) -> Iterator[str]:
    """AutoRound's checkpoints also go by the name `inc`, and say so in their own configuration."""
    if model.quantization == "inc" and not model.model_arch_config.quantization_config:
        yield (
            "--quantization inc, which converts weights with Intel Neural Compressor "
            "(--quantization fp8_per_channel converts them to FP8 without calibration, "
            "and an FP8 checkpoint needs no flag)"
        )


def _model_faults(model: ModelConfig) -> Iterator[str]:
    kind = model.hf_config.model_type
    if model.is_encoder_decoder and kind != "whisper":
        yield f"encoder-decoder models other than Whisper, such as {kind}"
    if multimodal.has_spans(model) and kind not in _TWO_WAY_MODELS:
        yield f"the two-way attention of {kind} (--language-model-only serves its text)"
    if (
        model.runner_type == "generate"
        and vars(model.hf_text_config).get("use_bidirectional_attention") is True
    ):
        yield "generating text with two-way attention (use_bidirectional_attention)"
    if _has_stateful_layers(model.hf_text_config) and not keeps_states(model):
        yield f"state-space and hybrid models in transformers' own code, such as {kind}"
    is_whole = bool(model.architectures)  # An image model's text part is checked again, unnamed.
    if (
        model.is_moe
        and is_whole
        and model.using_transformers_backend()
        and _has_other_experts(model)
    ):
        yield f"the experts of {kind} in transformers' own code, which vLLM would give a plain SiLU"
    if getattr(model.hf_config, "quantization_config", None) and compat.quantizes_on_load(model):
        yield "quantizing a checkpoint that is quantized already"


def _has_other_experts(model: ModelConfig) -> bool:
    """vLLM's Transformers backend knows SiLU's and gpt-oss's, and never looks at the model's."""
    text = model.hf_text_config
    activation = getattr(text, "hidden_activation", None) or getattr(text, "hidden_act", "silu")
    is_plain = activation in ("silu", "swish") and not getattr(text, "swiglu_limit", None)
    return not is_plain and text.model_type != "gpt_oss"


def _has_stateful_layers(config: PretrainedConfig) -> bool:
    """vLLM does not call a model hybrid when it runs it through transformers' own code."""
    kinds = getattr(config, "layer_types", None) or getattr(config, "layers_block_type", None)
    return not _STATEFUL_LAYERS.isdisjoint(kinds or ())


def _option_faults(config: VllmConfig) -> Iterator[str]:
    for option in (*options.config_options(config), *options.environment_options()):
        if option.verdict.kind == "refused" and option.asks_for_something:
            yield f"{option.verdict.reason} ({option})"
    if config.cache_config.cache_dtype not in (*_CACHE_DTYPES, str(config.model_config.dtype)[6:]):
        yield f"a KV cache in {config.cache_config.cache_dtype}"
    if config.lora_config and config.model_config.is_encoder_decoder:
        yield "LoRA on an encoder-decoder model"
    if config.parallel_config.use_ray and _executor_name(config) == "RayDistributedExecutor":
        yield "vLLM's first Ray executor (leave VLLM_USE_RAY_V2_EXECUTOR_BACKEND unset)"
    if config.profiler_config.profiler not in (None, "torch"):
        yield f"the profiler {config.profiler_config.profiler} (use torch)"
    parallel = config.parallel_config
    if parallel.data_parallel_backend not in ("mp", "ray"):
        yield f"data parallelism on {parallel.data_parallel_backend} (use mp or ray)"
    for device in (config.device_config.device_type, config.load_config.device):
        if device is not None and not str(device).startswith("hpu"):
            yield f"the device {device}"


def _executor_name(config: VllmConfig) -> str:
    from vllm.v1.executor.abstract import Executor

    return Executor.get_class(config).__name__


def _speculation_faults(config: VllmConfig) -> Iterator[str]:
    speculation: SpeculativeConfig | None = config.speculative_config
    if speculation is None:
        return
    if speculation.method not in _SPECULATION:
        yield f"speculation by {speculation.method} (use one of {', '.join(_SPECULATION)})"
    if (
        speculation.method != "ngram"
        and config.model_config.is_moe
        and config.parallel_config.data_parallel_size > 1
    ):
        yield "a draft model together with data-parallel experts"
    model = config.model_config
    if speculation.method != "ngram" and (config.lora_config or model.enable_prompt_embeds):
        yield "a draft model together with LoRA or prompt embeddings"
    takes_media = features.MULTIMODAL and multimodal.takes_media(model)
    if takes_media and speculation.method not in ("ngram", "mtp"):
        yield "a draft model together with multimodal inputs (--language-model-only serves text)"
    # Older releases lack the option, and speculation is refused on them.
    if features.SPECULATION and speculation.kv_cache_dtype not in (
        None,
        config.cache_config.cache_dtype,
    ):
        yield "a drafter whose KV cache has another dtype than the model's"
    if keeps_states(model) and speculation.method not in ("ngram", "mtp"):
        yield f"{speculation.method} with a state-space or hybrid model (use ngram or mtp)"
    if keeps_states(model) and speculation.num_speculative_tokens >= config.cache_config.block_size:
        yield "as many drafts as a block has tokens, with a state-space or hybrid model"
    if config.parallel_config.pipeline_parallel_size > 1:
        yield "speculation with pipeline parallelism"
    if speculation.method != "ngram" and (
        speculation.draft_tensor_parallel_size != config.parallel_config.tensor_parallel_size
    ):
        yield "a draft head whose tensor parallelism differs from the model's"


def _transfer_faults(config: VllmConfig) -> Iterator[str]:
    cache, transfer = config.cache_config, config.kv_transfer_config
    if (transfer or cache.kv_offloading_size) and keeps_states(config.model_config):
        yield "moving the cache of a state-space or hybrid model off the card"
    if (transfer or cache.kv_offloading_size) and config.model_config.is_encoder_decoder:
        yield "moving the cache of an encoder-decoder model off the card"
    # vLLM turns --kv-offloading-size into a connector only after it has asked the platform.
    if cache.kv_offloading_size:
        if cache.kv_offloading_backend != "native":
            yield f"KV offloading through {cache.kv_offloading_backend}"
        if os.environ.get("VLLM_USE_SIMPLE_KV_OFFLOAD", "0") != "0":
            yield "VLLM_USE_SIMPLE_KV_OFFLOAD"
    elif uses_nixl(config):
        if transfer.kv_buffer_device != "cpu":
            yield 'NIXL between cards (set "kv_buffer_device" to "cpu")'
        # vLLM counts the reads of a prefiller's blocks by rank, and knows of no stages there.
        if config.parallel_config.pipeline_parallel_size > 1 and transfer.is_kv_consumer:
            yield 'a pipeline that decodes for NIXL (only "kv_producer" can be one)'
    elif transfer is not None and transfer.kv_connector != "OffloadingConnector":
        yield f"the KV connector {transfer.kv_connector} (use OffloadingConnector or NixlConnector)"
    extra = transfer.kv_connector_extra_config if transfer is not None else {}
    if extra.get("bidirectional_kv_xfer"):
        yield "sending a decoder's blocks back to the prefiller (bidirectional_kv_xfer)"
    if extra.get("spec_name", "CPUOffloadingSpec") != "CPUOffloadingSpec":
        yield f"KV offloading with {extra['spec_name']}"
