"""DeepSeek-OCR's towers, which take a view of the whole page and, of a large one, tiles too."""

from collections.abc import Iterator

import numpy as np
import torch
from vllm.model_executor.models.interfaces import SupportsMultiModal
from vllm.multimodal.inputs import MultiModalKwargsItem

from hpu_runtime.inputs.media.encoder import Encoder
from hpu_runtime.inputs.media.resizing import resize_on_host
from hpu_runtime.inputs.media.store import NOWHERE, Encoded
from hpu_runtime.transfer import DEVICE


class DeepseekOCR(Encoder):
    """The output has the tiles as one picture, line by line, then the whole view, then a mark."""

    def __init__(self, module: SupportsMultiModal) -> None:
        super().__init__(module)
        for tower in (module.sam_model, module.vision_model.embeddings):
            tower.forward = resize_on_host(tower.forward)

    def encode(self, modality: str, item: MultiModalKwargsItem) -> Iterator[Encoded]:
        columns, rows = item["images_spatial_crop"].data.tolist()
        for number in range(columns * rows if columns * rows > 1 else 0):
            lines = self._lines(item["images_crop"].data[number])
            places = _places(int(len(lines) ** 0.5), number // columns, number % columns, columns)
            yield Encoded(lines, len(lines), places)
        lines = self._lines(item["pixel_values"].data)
        yield Encoded(lines, len(lines))
        yield Encoded(self.module.view_seperator.unsqueeze(0), 1)

    def _lines(self, view: torch.Tensor) -> torch.Tensor:
        """A square of tokens, with one more at the end of each line."""
        return self.module._encode_global_features(view.unsqueeze(0).to(DEVICE))


def _places(side: int, row: int, column: int, columns: int) -> np.ndarray:
    """Where a tile's tokens go. Only the last column keeps the ends of its lines."""
    down, across = np.indices((side, side + 1))
    places = (row * side + down) * (columns * side + 1) + column * side + across
    if column < columns - 1:
        places[:, -1] = NOWHERE
    return places.ravel()
