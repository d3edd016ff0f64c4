"""What differs for images, audio and pooling. This loads while vLLM is half imported."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hpu_runtime.compat import features

if TYPE_CHECKING:
    from vllm.config import ModelConfig
    from vllm.multimodal.inputs import MultiModalKwargsItem
    from vllm.v1.core.sched.output import SchedulerOutput


def takes_media(model: ModelConfig) -> bool:
    """False for a multimodal checkpoint that serves as text only."""
    return model.supports_multimodal_inputs


def takes_media_before_0_31(model: ModelConfig) -> bool:
    from vllm.multimodal import MULTIMODAL_REGISTRY

    return MULTIMODAL_REGISTRY.supports_multimodal_inputs(model)


def has_spans(model: ModelConfig) -> bool:
    """Whether its prompts can have images whose tokens see each other in both directions."""
    return features.MULTIMODAL and model.is_mm_prefix_lm and takes_media(model)


def input_updates(
    step: SchedulerOutput,
) -> dict[str, dict[int, MultiModalKwargsItem | None]] | None:
    """For each request, the inputs by number that a worker may drop, or gets again."""
    return step.encoder_input_updates


def second_segment(compressed: tuple[int, int]) -> slice:
    """The positions of a cross-encoder's prompt that have the token type 1."""
    return slice(*compressed)


def second_segment_before_0_33(compressed: int) -> slice:
    return slice(compressed, None)
