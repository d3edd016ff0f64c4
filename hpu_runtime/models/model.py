"""One vLLM model: the target, or a drafter's."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeAlias

import torch
from torch import nn
from vllm.config import VllmConfig
from vllm.forward_context import get_forward_context, set_forward_context
from vllm.sequence import IntermediateTensors

from hpu_runtime.attention.metadata import Metadata
from hpu_runtime.batch.passes import Pass
from hpu_runtime.compiler import Compiler
from hpu_runtime.inputs.record import ModelInputs
from hpu_runtime.models.layers import Layers, attention_layers

if TYPE_CHECKING:
    from hpu_runtime.inputs.lora.adapters import Adapters

Output: TypeAlias = torch.Tensor | tuple[torch.Tensor, ...] | IntermediateTensors


class Model:
    def __init__(
        self,
        module: nn.Module,
        config: VllmConfig,
        compiler: Compiler,
        adapters: Adapters | None = None,
    ) -> None:
        self.module = module
        self.adapters = adapters
        self.attention = attention_layers(module)
        self.layers = Layers(module, compiler)
        self._config, self._compiler = config, compiler
        self._logits = compiler(_logits)
        self._ranks = config.parallel_config.data_parallel_size

    def forward(self, batch: Pass, metadata: dict[str, Metadata], inputs: ModelInputs) -> Output:
        tokens = batch.shape.batch * batch.shape.query
        self._compiler.let_vary(metadata)
        # Given these counts, vLLM does not exchange them again.
        counts = torch.full((self._ranks,), tokens, dtype=torch.int32) if self._ranks > 1 else None
        with set_forward_context(
            metadata, self._config, num_tokens=tokens, num_tokens_across_dp=counts
        ):
            # Its expert layers would read them on the host, in the middle of a graph.
            get_forward_context().dp_metadata = None
            return self.module(**inputs.keywords())

    def logits(self, hidden: torch.Tensor) -> torch.Tensor:
        return self._logits(self.module, hidden)


def _logits(module: nn.Module, hidden: torch.Tensor) -> torch.Tensor:
    logits = module.compute_logits(hidden).float()  # type: ignore[operator]
    # vLLM may have sliced padding off the vocabulary, and graphs are specific to strides.
    return logits.reshape(-1).view(logits.shape)
