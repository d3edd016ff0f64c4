"""ERNIE-4.5-VL's tower, and the mask that sends an image's tokens to experts of their own."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from vllm.model_executor.models.interfaces import SupportsMultiModal
from vllm.multimodal.inputs import MultiModalKwargsItem

from hpu_runtime.batch.passes import Pass
from hpu_runtime.inputs.media import padding
from hpu_runtime.inputs.media.grids import FIELDS
from hpu_runtime.inputs.media.store import Encoded
from hpu_runtime.transfer import upload

_VISUAL_TOKENS = (
    "im_patch_id",
    "image_start_token_id",
    "image_end_token_id",
    "video_start_token_id",
    "video_end_token_id",
)


class Ernie(padding.Padded):
    """The tower takes each frame alone. Then two frames, or an image twice, become one."""

    def __init__(self, module: SupportsMultiModal, most_tokens: int) -> None:
        self.tower = module.vision_model
        side = self.tower.spatial_merge_size
        super().__init__(module, most_tokens, (side, side))
        self._frequencies = self.tower.rotary_pos_emb.inv_freq.float().cpu()

    def encode(self, modality: str, item: MultiModalKwargsItem) -> Iterator[Encoded]:
        pixels, grid = (item[name].data for name in FIELDS[modality])
        _, height, width = grid.tolist()
        for pair in pixels.split(2 * height * width):
            yield self._pair(pair, height, width)

    def one_token(
        self, modality: str, like: MultiModalKwargsItem, least_tokens: int
    ) -> Iterator[Encoded]:
        yield self._pair(like[FIELDS[modality][0]].data[: self.area], *self.square, least_tokens)

    def _pair(self, pixels: torch.Tensor, height: int, width: int, least: int = 0) -> Encoded:
        patches = self.bucket(height * width, least)
        places = torch.from_numpy(self.places(height, width))
        angles = padding.upload_padded(
            (places.unsqueeze(2) * self._frequencies).flatten(1), patches
        )
        frames = [self._frame(each, angles) for each in pixels.split(height * width)]
        grid = torch.tensor([[2, 1, patches]])
        rows = self.module.resampler_model(torch.cat((frames[0], frames[-1])), grid)
        return Encoded(rows, height * width // self.area)

    def _frame(self, pixels: torch.Tensor, angles: torch.Tensor) -> torch.Tensor:
        x = self.tower.patch_embed(padding.upload_padded(pixels, len(angles))).unsqueeze(1)
        segments = padding.padding_apart(len(pixels), len(angles))
        for block in self.tower.blocks:
            x = block(x, cu_seqlens=segments, rotary_pos_emb=angles)
        return self.tower.ln(x).squeeze(1)


class VisualTokens:
    """Every stage of a pipeline needs the mask. vLLM makes it on the first one alone."""

    def __init__(self, config: Any) -> None:
        found = (getattr(config, name, None) for name in _VISUAL_TOKENS)
        self._ids = [each for each in found if each is not None]

    def of(self, batch: Pass) -> torch.Tensor | None:
        """None for a decode, which then runs the text's experts alone."""
        if batch.shape.decode:
            return None
        # Whatever the model writes is text, also when it is computed again after a preemption.
        ends = batch.spread([[c.request.prompt_len] * len(c.tokens) for c in batch.chunks], 0)
        visual = np.isin(batch.tokens(), self._ids) & (batch.positions < ends)
        return upload(visual[:, None])
