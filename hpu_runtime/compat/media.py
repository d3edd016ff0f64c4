"""How the encoders get their items."""

import torch
from vllm.config import VllmConfig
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
