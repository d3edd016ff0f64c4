"""Settings that moved, or that older releases lack. This loads while vLLM is half imported."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from vllm.config import CacheConfig, ModelConfig, ParallelConfig, VllmConfig
    from vllm.sampling_params import SamplingParams


def block_size_is_chosen(cache: CacheConfig) -> bool:
    return cache.user_specified_block_size


def block_size_is_chosen_before_0_18(cache: CacheConfig) -> bool:
    return cache.block_size is not None


def memory_share(cache: CacheConfig) -> float:
    """The share of the card that the engine may use."""
    return cache.resolved_gpu_memory_utilization


def memory_share_before_0_34(cache: CacheConfig) -> float:
    return cache.gpu_memory_utilization


def assigned_cards(parallel: ParallelConfig) -> list[int] | None:
    """The module id for each local rank, from `--device-ids` or from Ray."""
    return parallel.assigned_physical_gpu_ids


def distributed_timeout(parallel: ParallelConfig) -> int | None:
    """In seconds."""
    return parallel.distributed_timeout_seconds


def masked_tokens(model: ModelConfig) -> list[int] | None:
    """The tokens that no request may sample."""
    return model.masked_token_ids


def preserved_parameters(model: ModelConfig) -> list[str] | None:
    """Patterns for the names of the parameters that a deep sleep keeps."""
    return model.sleep_preserve_parameter_names


def quantizes_on_load(model: ModelConfig) -> bool | None:
    return model.quantization_config is not None


def raises_on_nan() -> bool | None:
    from vllm import envs

    return envs.VLLM_RAISE_ON_LOGIT_NANS


def logprob_tokens(params: SamplingParams) -> list[int] | None:
    """The tokens whose logprobs a request wants, in place of the likeliest."""
    return params.logprob_token_ids or None


def use_v2_model_runner_before_0_34(self: VllmConfig) -> bool:
    return False


def allocator_passes_in_0_22() -> bool:
    """Lets a configuration reach our own review, which has the verdict on that allocator."""
    return True
