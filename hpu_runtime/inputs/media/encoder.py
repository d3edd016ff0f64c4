"""Runs a model's encoder on one item at a time, so that no item depends on its neighbours."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import torch
from torch import nn
from vllm.model_executor.layers.attention.mm_encoder_attention import MMEncoderAttention
from vllm.model_executor.models.interfaces import SupportsMultiModal
from vllm.multimodal.inputs import MultiModalKwargsItem
from vllm.multimodal.utils import group_and_batch_mm_kwargs

from hpu_runtime.compiler import Compiler
from hpu_runtime.inputs.media.store import Encoded
from hpu_runtime.ops.angles import rotate_images_on_host
from hpu_runtime.transfer import DEVICE


class Encoder:
    """Any model's own. It runs uncompiled, and on new shapes for each new size of item."""

    def __init__(self, module: SupportsMultiModal) -> None:
        self.module = module
        rotate_images_on_host(module)

    def encode(self, modality: str, item: MultiModalKwargsItem) -> Iterator[Encoded]:
        ((_, _, arguments),) = group_and_batch_mm_kwargs([(modality, item)], device=DEVICE)
        (output,) = self.module.embed_multimodal(**arguments)
        yield Encoded(output, len(output))

    def rehearsals(
        self, modality: str, largest: MultiModalKwargsItem
    ) -> list[Callable[[], Iterator[Encoded]]]:
        """One for each shape, the largest last."""
        return [partial(self.encode, modality, largest)]


class Tiles(Encoder):
    """For models that cut an image into tiles of one size, and encode each by itself."""

    def encode(self, modality: str, item: MultiModalKwargsItem) -> Iterator[Encoded]:
        for tile in range(int(item["num_patches"].data)):
            fields = {
                name: replace(field, data=field.data[tile : tile + 1])
                for name, field in item.items()
                if name.startswith("pixel_")
            }
            fields["num_patches"] = replace(item["num_patches"], data=torch.tensor(1))
            yield from super().encode(modality, MultiModalKwargsItem(fields))


def compile_layers(module: nn.Module, compiler: Compiler) -> None:
    """Those of every tower in the model. Layers that are alike share their graphs."""
    for child in module.children():
        attends = any(isinstance(each, MMEncoderAttention) for each in child.modules())
        if attends and isinstance(module, nn.ModuleList):
            child.forward = compiler(child.forward)
        elif attends:
            compile_layers(child, compiler)
