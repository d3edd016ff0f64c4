"""Loads other weights into a model that is running."""

from collections.abc import Iterable

import torch
from vllm.config import set_current_vllm_config
from vllm.model_executor.model_loader import get_model_loader
from vllm.model_executor.model_loader.reload import (
    finalize_layerwise_reload,
    initialize_layerwise_reload,
)

from hpu_runtime.cache import layout
from hpu_runtime.compat import loading
from hpu_runtime.runner.runner import Runner


def reload(
    runner: Runner, weights: Iterable[tuple[str, torch.Tensor]] | None, path: str | None
) -> None:
    """vLLM takes each layer back to the checkpoint's form, and has it processed again."""
    config, module = runner.config, runner.model.module
    if runner.model.adapters is not None:
        raise ValueError("hpu-patches does not support reloading the weights under LoRA.")
    if weights is None:
        config.model_config.model = path or config.model_config.model
        weights = loading.all_weights(get_model_loader(config.load_config), config, module)
    with set_current_vllm_config(config):
        initialize_layerwise_reload(module)
        module.load_weights(weights)  # type: ignore[operator]
        finalize_layerwise_reload(module, config.model_config)
    layout.take_scales(runner.cached_layers)
