"""MoonViT, the tower of Kimi-VL and Kimi K2.5."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import nn
from torch.nn.functional import interpolate
from vllm.model_executor.models.interfaces import SupportsMultiModal
from vllm.multimodal.inputs import MultiModalKwargsItem

from hpu_runtime.compat import media
from hpu_runtime.inputs.media import padding
from hpu_runtime.inputs.media.store import Encoded
from hpu_runtime.transfer import padded, upload


class KimiVL(padding.Padded):
    def __init__(self, module: SupportsMultiModal, most_tokens: int) -> None:
        self.tower = module.vision_tower
        super().__init__(module, most_tokens, tuple(self.tower.merge_kernel_size))
        self.learned = self.tower.patch_embed.pos_emb
        rotary = self.tower.encoder.rope_2d
        self._frequencies = padding.frequencies(rotary.theta_base, rotary.dim // 4)

    def encode(self, modality: str, item: MultiModalKwargsItem) -> Iterator[Encoded]:
        yield self.frames(item["pixel_values"].data, 1, *item["image_grid_hws"].data.tolist())

    def one_token(
        self, modality: str, like: MultiModalKwargsItem, least_tokens: int
    ) -> Iterator[Encoded]:
        yield self.frames(like["pixel_values"].data[: self.area], 1, *self.square, least_tokens)

    def frames(
        self, pixels: torch.Tensor, count: int, height: int, width: int, least_tokens: int = 0
    ) -> Encoded:
        """The `count` frames see each other, and become the tokens of one."""
        patches = self.bucket(len(pixels), least_tokens)
        rows, columns = torch.from_numpy(np.tile(self.places(height, width), (count, 1))).T
        times = torch.arange(count).repeat_interleave(height * width)
        pixels = pixels[(times * height + rows) * width + columns]
        learned = self._stretched(rows, columns, height, width, patches)
        learned = self.with_times(learned, times).to(self.learned.weight.dtype)
        x = media.kimi_patches(
            self.tower.patch_embed, padding.upload_padded(pixels, patches), learned
        )
        angles = torch.stack((columns.outer(self._frequencies), rows.outer(self._frequencies)), -1)
        table = padding.upload_angles(angles.flatten(1), patches)
        segments = padding.padding_apart(len(pixels), patches)
        for block in self.tower.encoder.blocks:
            x = block(x, segments, rope_freqs_cis=table, max_seqlen=0)
        x = self.tower.encoder.final_layernorm(x).unflatten(0, (-1, self.area))
        tokens = height * width // self.area
        return Encoded(self.projector(_mean_of_frames(x, count, tokens)), tokens)

    def _stretched(
        self, rows: torch.Tensor, columns: torch.Tensor, height: int, width: int, patches: int
    ) -> torch.Tensor:
        """The table of learned positions, resized to the grid by one matrix product."""
        table, mode = self.learned.weight, self.learned.interpolation_mode
        down = padding.upload_padded(_shares(table.shape[0], height, mode)[rows], patches)
        across = padding.upload_padded(_shares(table.shape[1], width, mode)[columns], patches)
        return (down.unsqueeze(2) * across.unsqueeze(1)).flatten(1) @ table.flatten(0, 1).float()

    def with_times(self, positions: torch.Tensor, times: torch.Tensor) -> torch.Tensor:
        return positions

    @property
    def projector(self) -> nn.Module:
        return self.module.multi_modal_projector


class KimiK25(KimiVL):
    """An item is an image, or a few frames of a video."""

    def encode(self, modality: str, item: MultiModalKwargsItem) -> Iterator[Encoded]:
        yield self.frames(item["pixel_values"].data, *item["grid_thws"].data.tolist())

    def with_times(self, positions: torch.Tensor, times: torch.Tensor) -> torch.Tensor:
        table = self.learned.time_weight.flatten(1).float()
        rows = table.index_select(0, upload(padded(times.numpy(), len(positions), 0)))
        return positions + rows * float(times[-1] > 0)  # A single frame has no time.

    @property
    def projector(self) -> nn.Module:
        return self.module.mm_projector


def _shares(before: int, after: int, mode: str) -> torch.Tensor:
    """`[after, before]`: what each place takes from each old one when an axis is resized."""
    identity = torch.eye(before, dtype=torch.float32)[None, :, :, None]
    return interpolate(identity, (after, 1), mode=mode)[0, :, :, 0].T


def _mean_of_frames(x: torch.Tensor, count: int, tokens: int) -> torch.Tensor:
    """On the same shapes for any `count`. Each frame has that many of the rows of `x`."""
    total = torch.zeros_like(x, dtype=torch.float32)
    for first in range(0, count * tokens, tokens):
        total += x.index_select(0, upload(padded(np.arange(tokens) + first, len(x), 0)))
    return (total / count).to(x.dtype)
