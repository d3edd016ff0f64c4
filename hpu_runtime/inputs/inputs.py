"""Puts a pass's inputs together. The kinds that older releases lack are imported on demand."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING

from torch import nn
from vllm.config import VllmConfig
from vllm.distributed import get_pp_group
from vllm.sequence import IntermediateTensors

from hpu_runtime.compat import features, multimodal
from hpu_runtime.inputs.record import ModelInputs
from hpu_runtime.inputs.segments import TokenTypes
from hpu_runtime.transfer import upload

if TYPE_CHECKING:
    from vllm.v1.core.sched.output import SchedulerOutput

    from hpu_runtime.batch.keepers import Keeper
    from hpu_runtime.batch.passes import Pass
    from hpu_runtime.compiler import Compiler
    from hpu_runtime.inputs.embeddings import PromptEmbeddings
    from hpu_runtime.inputs.lora.adapters import Adapters
    from hpu_runtime.inputs.media.ernie import VisualTokens
    from hpu_runtime.inputs.media.images import Images
    from hpu_runtime.inputs.media.speech import Speech
    from hpu_runtime.inputs.mrope import AxisPositions
    from hpu_runtime.inputs.tokens import Tokens


def adapters_for(module: nn.Module, config: VllmConfig) -> Adapters | None:
    """This wraps the model's layers."""
    if not features.LORA or config.lora_config is None:
        return None
    from hpu_runtime.inputs.lora.adapters import Adapters

    return Adapters(module, config)


class Inputs:
    """It has a provider for each kind of input that the model takes, and None for the others."""

    def __init__(
        self,
        module: nn.Module,
        config: VllmConfig,
        compiler: Compiler,
        tokens: Tokens,
        adapters: Adapters | None,
    ) -> None:
        model = config.model_config
        self._pipeline = get_pp_group()
        self.tokens, self.adapters = tokens, adapters
        self.token_types: TokenTypes | None = None
        self.axes: AxisPositions | None = None
        self.visual_tokens: VisualTokens | None = None
        self.images: Images | None = None
        self.speech: Speech | None = None
        self.embeddings: PromptEmbeddings | None = None

        parameters = inspect.signature(module.forward).parameters
        if model.runner_type == "pooling" and "token_type_ids" in parameters:
            self.token_types = TokenTypes()
        if features.MULTIMODAL and model.uses_mrope:
            from hpu_runtime.inputs.mrope import AxisPositions

            self.axes = AxisPositions(module)
        takes_media = features.MULTIMODAL and multimodal.takes_media(model)
        if takes_media and hasattr(module, "visual_token_mask"):
            from hpu_runtime.inputs.media.ernie import VisualTokens

            self.visual_tokens = VisualTokens(model.hf_config)
        if not self._pipeline.is_first_rank:
            return
        if takes_media:
            from hpu_runtime.inputs.media.images import Images
            from hpu_runtime.inputs.media.speech import Speech

            if model.is_encoder_decoder:
                self.speech = Speech(module, config, compiler)
            else:
                self.images = Images(module, config, compiler)
        if features.PROMPT_EMBEDDINGS and model.enable_prompt_embeds:
            from hpu_runtime.inputs.embeddings import PromptEmbeddings

            self.embeddings = PromptEmbeddings(module, model)

    @property
    def keepers(self) -> list[Keeper]:
        media = (self.images, self.speech, self.embeddings)
        return [each for each in (self.adapters, self.token_types, self.axes, *media) if each]

    def activate_adapters(self, step: SchedulerOutput) -> None:
        if self.adapters:
            self.adapters.activate(step)

    def encode(self, step: SchedulerOutput) -> None:
        """Run the encoder on the images or sounds that the step's passes will need."""
        if encoder := self.images or self.speech:
            encoder.encode(step)

    def of(self, batch: Pass) -> ModelInputs:
        if self.adapters:  # First, since the embedding may be adapted.
            self.adapters.select(batch)
        ids = self.tokens.ids(batch)
        embedded = self.images.embed(batch, ids) if self.images else None
        if self.embeddings:
            embedded = self.embeddings.embed(batch, ids, embedded)
        keeps_ids = embedded is None or (self.images is not None and self.images.needs_tokens)
        return ModelInputs(
            input_ids=ids if keeps_ids else None,
            positions=upload(self.axes.positions(batch) if self.axes else batch.positions),
            inputs_embeds=embedded,
            intermediate_tensors=self._from_earlier_stage(),
            token_type_ids=self.token_types.of(batch) if self.token_types else None,
            visual_token_mask=self.visual_tokens.of(batch) if self.visual_tokens else None,
            encoder_outputs=self.speech.outputs(batch) if self.speech else None,
        )

    def _from_earlier_stage(self) -> IntermediateTensors | None:
        if self._pipeline.is_first_rank:
            return None
        return IntermediateTensors(self._pipeline.recv_tensor_dict())

    def rehearsals(self, largest_only: bool) -> list[Callable[[], object]]:
        """Made-up work on each shape that runs outside passes, to compile or to measure."""
        encoder = self.images or self.speech
        return [
            *([self.adapters.rehearse] if self.adapters else ()),
            *(encoder.rehearsals(largest_only) if encoder else ()),
        ]
