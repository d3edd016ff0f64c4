"""How the encoders get their items."""

from typing import Any

import torch
from vllm.config import VllmConfig
from vllm.model_executor.layers.attention.mm_encoder_attention import MMEncoderAttention
from vllm.multimodal.encoder_budget import MultiModalBudget
from vllm.multimodal.inputs import MultiModalKwargsItem


def largest_item(
    config: VllmConfig, budget: MultiModalBudget, modality: str
) -> MultiModalKwargsItem:
    return budget.get_dummy_encoder_profile_inputs(modality, 1)[0][1]


def largest_item_from_registry(
    config: VllmConfig, budget: MultiModalBudget, modality: str
) -> MultiModalKwargsItem:
    from vllm.multimodal import MULTIMODAL_REGISTRY

    made = MULTIMODAL_REGISTRY.get_dummy_mm_inputs(config.model_config, mm_counts={modality: 1})
    return made["mm_kwargs"][modality][0]


def tower_input(model: torch.nn.Module, pixels: torch.Tensor) -> torch.Tensor:
    """What a Qwen model hands to its tower. The processor or the tower normalizes the pixels."""
    return pixels


def tower_input_normalized_by_model(model: torch.nn.Module, pixels: torch.Tensor) -> torch.Tensor:
    normalize = getattr(model, "input_norm", None)  # Qwen3-VL has none.
    return pixels if normalize is None else normalize(pixels, model.get_submodule("visual").dtype)


def attends_in_tower(layer: torch.nn.Module) -> bool:
    return isinstance(layer, MMEncoderAttention)


def attends_in_tower_before_0_29(layer: torch.nn.Module) -> bool:
    is_pixtral = type(layer).__module__.endswith(".pixtral") and type(layer).__name__ == "Attention"
    return is_pixtral or isinstance(layer, MMEncoderAttention)


def pixtral_segments(segments: object) -> dict[str, object]:
    """The arguments that tell Pixtral's layers which patches see each other."""
    return {"cu_seqlens": segments, "max_seqlen": None, "sequence_lengths": None}


def pixtral_segments_as_mask(segments: object) -> dict[str, object]:
    return {"mask": segments}


def kimi_patches(embedding: Any, pixels: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
    """The patches' embeddings, with those of their `positions` added."""
    return embedding(pixels, None, pos_embeds=positions)


def kimi_patches_before_0_27(
    embedding: Any, pixels: torch.Tensor, positions: torch.Tensor
) -> torch.Tensor:
    return embedding.proj(pixels).flatten(1) + positions
