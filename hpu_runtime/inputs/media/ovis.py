"""Ovis2's tower, which takes tiles of one size. Learned *indicators* stand between the tiles."""

from collections.abc import Iterator

from vllm.multimodal.inputs import MultiModalKwargsItem

from hpu_runtime.inputs.media.encoder import Encoder
from hpu_runtime.inputs.media.store import Encoded
from hpu_runtime.transfer import DEVICE


class Ovis(Encoder):
    def encode(self, modality: str, item: MultiModalKwargsItem) -> Iterator[Encoded]:
        tokenizer, table = self.module.visual_tokenizer, self.module.vte
        tiles = item["pixel_values"].data.to(tokenizer.dtype).split(1)
        for number, indicator in enumerate(item["indicator_tokens"].data.split(1)):
            yield Encoded(table(indicator.to(DEVICE)), 1)
            if number < len(tiles):
                rows = table(tokenizer(tiles[number].to(DEVICE)))[0]
                yield Encoded(rows, len(rows))
