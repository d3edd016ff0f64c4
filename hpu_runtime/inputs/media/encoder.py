"""Runs a model's encoder on one item at a time, so that no item depends on its neighbours."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import torch
from torch import nn
from vllm.model_executor.models.interfaces import SupportsMultiModal
from vllm.multimodal.inputs import MultiModalKwargsItem
from vllm.multimodal.utils import group_and_batch_mm_kwargs

from hpu_runtime.compat import media
from hpu_runtime.compiler import Compiler
from hpu_runtime.inputs.media.store import Encoded
from hpu_runtime.ops.angles import rotate_images_on_host
from hpu_runtime.transfer import DEVICE

Rehearsal = Callable[[], Iterator[Encoded]]


class Encoder:
    """Any model's own. It runs uncompiled, and on new shapes for each new size of item."""

    def __init__(self, module: SupportsMultiModal) -> None:
        self.module = module
        rotate_images_on_host(module)

    def encode(self, modality: str, item: MultiModalKwargsItem) -> Iterator[Encoded]:
        ((_, _, arguments),) = group_and_batch_mm_kwargs([(modality, item)], device=DEVICE)
        (output,) = self.module.embed_multimodal(**arguments)
        yield Encoded(output, len(output))

    def rehearsals(self, modality: str, largest: MultiModalKwargsItem) -> list[Rehearsal]:
        """One for each shape, the largest last."""
        return [partial(self.encode, modality, largest)]


class Tiles(Encoder):
    """For models that cut an image into tiles of one size, and encode each by itself."""

    def __init__(self, module: SupportsMultiModal, counter: str = "num_patches") -> None:
        """`counter` is the field of an item that says how many tiles it has."""
        super().__init__(module)
        self._counter = counter

    def encode(self, modality: str, item: MultiModalKwargsItem) -> Iterator[Encoded]:
        for tile in range(int(item[self._counter].data)):
            fields = {
                name: replace(field, data=field.data[tile : tile + 1])
                for name, field in item.items()
                if name.startswith("pixel_")
            }
            fields[self._counter] = replace(item[self._counter], data=torch.tensor(1))
            yield from super().encode(modality, MultiModalKwargsItem({**item, **fields}))


def compile_layers(module: nn.Module, compiler: Compiler) -> None:
    """Those of every tower in the model. Layers that are alike share their graphs."""
    for child in module.children():
        attends = any(map(media.attends_in_tower, child.modules()))
        if attends and isinstance(module, nn.ModuleList):
            child.forward = compiler(child.forward)
        elif attends:
            compile_layers(child, compiler)
