"""Hands a decoder its encoder's outputs, in the pass that starts its prompt."""

import torch
from vllm.config import VllmConfig
from vllm.model_executor.models.interfaces import SupportsMultiModal
from vllm.v1.core.sched.output import SchedulerOutput

from hpu_runtime.batch.passes import Pass
from hpu_runtime.compiler import Compiler
from hpu_runtime.inputs.media.items import Items
from hpu_runtime.transfer import DEVICE


class Speech(Items):
    def __init__(self, module: SupportsMultiModal, config: VllmConfig, compiler: Compiler) -> None:
        super().__init__(module, config, compiler, ("audio",))
        model = config.model_config
        shape = (model.hf_config.max_source_positions, model.get_hidden_size())
        self._silence = torch.zeros(shape, dtype=model.dtype, device=DEVICE)
        self._outputs: dict[str, torch.Tensor] = {}

    def weights_changed(self) -> None:
        """No output outlasts its step."""

    def sleep(self) -> None:
        """No output outlasts its step."""

    def encode(self, step: SchedulerOutput) -> None:
        self._outputs = {
            id_: next(self.encoder.encode(feature.modality, feature.data)).rows
            for id_, feature in self.scheduled(step)
        }

    def outputs(self, batch: Pass) -> list[torch.Tensor]:
        outputs = []
        if batch.shape.starts_prompts:
            outputs = [self._outputs.pop(chunk.request.id) for chunk in batch.chunks]
            outputs += [self._silence] * (batch.shape.batch - len(outputs))
        return outputs
