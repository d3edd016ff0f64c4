"""Runs one vLLM model over padded passes."""

from typing import Any

import torch
from torch import nn
from vllm.config import VllmConfig
from vllm.forward_context import set_forward_context

from hpu_runtime.attention.layer import bind_cache
from hpu_runtime.compiler import Compiler
from hpu_runtime.runner.inputs import Inputs
from hpu_runtime.runner.layers import Layers, attention_layers


class Model:
    def __init__(self, module: nn.Module, config: VllmConfig, compiler: Compiler) -> None:
        self.module: Any = module
        self.attention = attention_layers(module)
        # vLLM's Transformers backend loads models that the configuration does not give away.
        paged = [hasattr(getattr(layer, "impl", None), "new_cache") for layer in self.attention]
        if not paged or not all(paged):
            raise ValueError("hpu-patches supports only models whose state is an attention cache.")
        self.layers = Layers(module, compiler)
        self._config = config

    def allocate_caches(self, blocks: int) -> dict[str, Any]:
        """Give each attention layer a new cache. Returns them by the layer's name."""
        block_size, dtype = self._config.cache_config.block_size, self._config.model_config.dtype
        caches = {}
        for layer in self.attention:
            caches[layer.layer_name] = layer.impl.new_cache(blocks, block_size, dtype)
            bind_cache(layer, caches[layer.layer_name])
        return caches

    def forward(self, inputs: Inputs, **arguments: Any) -> Any:
        with set_forward_context(inputs.metadata, self._config, num_tokens=len(inputs.tokens)):
            return self.module(input_ids=inputs.tokens, positions=inputs.positions, **arguments)

    def logits(self, hidden: torch.Tensor) -> torch.Tensor:
        logits = self.module.compute_logits(hidden).float()
        # vLLM may have sliced padding off the vocabulary, and graphs are specific to strides.
        return logits.reshape(-1).view(logits.shape)
