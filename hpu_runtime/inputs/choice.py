"""Picks the providers that a model needs. Those that older releases lack are imported on demand."""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING

from torch import nn
from vllm.config import VllmConfig
from vllm.distributed import get_pp_group

from hpu_runtime.compat import features, multimodal
from hpu_runtime.compiler import Compiler
from hpu_runtime.inputs.pipeline import EarlierStage
from hpu_runtime.inputs.provider import Provider
from hpu_runtime.inputs.segments import TokenTypes

if TYPE_CHECKING:
    from hpu_runtime.inputs.lora.adapters import Adapters


def adapters_for(module: nn.Module, config: VllmConfig) -> Adapters | None:
    """This wraps the model's layers."""
    if not features.LORA or config.lora_config is None:
        return None
    from hpu_runtime.inputs.lora.adapters import Adapters

    return Adapters(module, config)


def providers_for(module: nn.Module, config: VllmConfig, compiler: Compiler) -> list[Provider]:
    model = config.model_config
    providers: list[Provider] = [EarlierStage()]
    if (
        model.runner_type == "pooling"
        and "token_type_ids" in inspect.signature(module.forward).parameters
    ):
        providers.append(TokenTypes())
    if features.MULTIMODAL and model.uses_mrope:
        from hpu_runtime.inputs.mrope import AxisPositions

        providers.append(AxisPositions(module))
    if not get_pp_group().is_first_rank:
        return providers
    if features.MULTIMODAL and multimodal.takes_media(model):
        from hpu_runtime.inputs.media.images import Images
        from hpu_runtime.inputs.media.speech import Speech

        providers.append((Speech if model.is_encoder_decoder else Images)(module, config, compiler))
    if features.PROMPT_EMBEDDINGS and model.enable_prompt_embeds:
        from hpu_runtime.inputs.embeddings import PromptEmbeddings

        providers.append(PromptEmbeddings(module, model))
    return providers
