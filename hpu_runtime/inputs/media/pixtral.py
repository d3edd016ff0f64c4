"""The tower of checkpoints in Mistral's own format, such as Pixtral and Mistral Large 3."""

from collections.abc import Iterator

import torch
from torch.nn.functional import linear
from vllm.model_executor.models.interfaces import SupportsMultiModal
from vllm.multimodal.inputs import MultiModalKwargsItem

from hpu_runtime.compat import media
from hpu_runtime.inputs.media import padding
from hpu_runtime.inputs.media.store import Encoded


class Pixtral(padding.Padded):
    def __init__(self, module: SupportsMultiModal, most_tokens: int) -> None:
        self.tower, sizes = module.vision_encoder, module.vision_args
        side = 1 if module.patch_merger is None else sizes.spatial_merge_size
        super().__init__(module, most_tokens, (side, side))
        self._pixels: int = sizes.patch_size
        pairs = sizes.hidden_size // sizes.num_attention_heads // 2
        self._frequencies = padding.frequencies(sizes.rope_theta, pairs)

    def encode(self, modality: str, item: MultiModalKwargsItem) -> Iterator[Encoded]:
        yield self._image(item["images"].data)

    def one_token(
        self, modality: str, like: MultiModalKwargsItem, least_tokens: int
    ) -> Iterator[Encoded]:
        side = self.square[0] * self._pixels
        yield self._image(like["images"].data[:, :side, :side], least_tokens)

    def _image(self, image: torch.Tensor, least_tokens: int = 0) -> Encoded:
        grid = image.unfold(1, self._pixels, self._pixels).unfold(2, self._pixels, self._pixels)
        rows, columns = torch.from_numpy(self.places(*grid.shape[1:3])).T
        patches = self.bucket(len(rows), least_tokens)
        weight = self.tower.patch_conv.weight.flatten(1)
        pixels = grid.permute(1, 2, 0, 3, 4)[rows, columns].flatten(1).to(weight.dtype)
        x = self.tower.ln_pre(linear(padding.upload_padded(pixels, patches), weight).unsqueeze(0))
        angles = (rows.outer(self._frequencies[::2]), columns.outer(self._frequencies[1::2]))
        x = self.tower.transformer(
            x,
            freqs_cis=padding.upload_angles(torch.cat(angles, dim=1), patches),
            **media.pixtral_segments(padding.padding_apart(len(rows), patches)),
        )
        return Encoded(self._projected(x[0]), len(rows) // self.area)

    def _projected(self, x: torch.Tensor) -> torch.Tensor:
        if self.module.pre_mm_projector_norm is not None:
            x = self.module.pre_mm_projector_norm(x)
        if self.module.patch_merger is not None:
            by_channel = x.unflatten(0, (-1, self.area)).transpose(1, 2).flatten(1)
            x = self.module.patch_merger.merging_layer(by_channel)
        return self.module.vision_language_adapter(x)
