"""What differs in vLLM's model loaders. This loads while vLLM is half imported."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch
    from vllm.config import VllmConfig
    from vllm.model_executor.model_loader import BaseModelLoader


def all_weights(
    loader: BaseModelLoader, config: VllmConfig, model: torch.nn.Module
) -> Iterable[tuple[str, torch.Tensor]]:
    return loader.get_all_weights(config.model_config, model)


def all_weights_of_default_loader(
    loader: BaseModelLoader, config: VllmConfig, model: torch.nn.Module
) -> Iterable[tuple[str, torch.Tensor]]:
    from vllm.model_executor.model_loader import DefaultModelLoader

    if not isinstance(loader, DefaultModelLoader):
        raise NotImplementedError(
            "hpu-patches does not support reloading the weights with the load format "
            f"{config.load_config.load_format!r} on this vLLM release."
        )
    return loader.get_all_weights(config.model_config, model)
