"""The vision towers of Qwen. The frames of a video do not see each other."""

from collections.abc import Iterator

import numpy as np
import torch
from vllm.model_executor.models.interfaces import SupportsMultiModal
from vllm.multimodal.inputs import MultiModalKwargsItem

from hpu_runtime.attention.towers import Segments
from hpu_runtime.compat import media
from hpu_runtime.inputs.media.padding import Padded, padding_apart, upload_padded
from hpu_runtime.inputs.media.store import Encoded
from hpu_runtime.transfer import padded, upload

#: The fields of an item that have its patches, and its frames, height and width.
FIELDS = {
    "image": ("pixel_values", "image_grid_thw"),
    "video": ("pixel_values_videos", "video_grid_thw"),
}

Metadata = dict[str, object]


class Grid(Padded):
    """Qwen2-VL's. Its processor sorts the patches by token."""

    def __init__(self, module: SupportsMultiModal, most_tokens: int) -> None:
        self.tower = module.visual
        self.side: int = self.tower.spatial_merge_size
        super().__init__(module, most_tokens, (self.side, self.side), self.tokens_in_run())

    def tokens_in_run(self) -> int:
        """Every bucket is a multiple of this."""
        return 1

    def encode(self, modality: str, item: MultiModalKwargsItem) -> Iterator[Encoded]:
        pixels, grid = (item[name].data for name in FIELDS[modality])
        _, height, width = grid.tolist()
        for frame in pixels.split(height * width):
            yield self._frame(frame, height, width)

    def one_token(
        self, modality: str, like: MultiModalKwargsItem, least_tokens: int
    ) -> Iterator[Encoded]:
        yield self._frame(like[FIELDS[modality][0]].data[: self.area], *self.square, least_tokens)

    def _frame(self, pixels: torch.Tensor, height: int, width: int, least: int = 0) -> Encoded:
        patches = self.bucket(len(pixels), least)
        metadata = self.metadata(self.places(height, width), height, width, patches)
        given = media.tower_input(self.module, upload_padded(pixels, patches))
        return Encoded(self.tower(given, None, encoder_metadata=metadata), len(pixels) // self.area)

    def metadata(self, places: np.ndarray, height: int, width: int, patches: int) -> Metadata:
        """`places` has each patch's row and column, and `patches` counts the padding too."""
        angles = self.tower.rotary_pos_emb.cos_sin_cache
        angles = angles.index_select(0, upload(padded(places.ravel(), 2 * patches, 0)))
        cos, sin = (half.reshape(patches, -1) for half in angles.chunk(2, dim=1))
        return {
            "rotary_pos_emb_cos": cos,
            "rotary_pos_emb_sin": sin,
            "cu_seqlens": padding_apart(len(places), patches),
            "max_seqlen": None,
        }


class WindowedGrid(Grid):
    """Qwen2.5-VL's, which sorts the tokens by window. Most of its layers see only that."""

    def tokens_in_run(self) -> int:
        return (self.tower.window_size // self.tower.patch_size // self.side) ** 2

    def metadata(self, places: np.ndarray, height: int, width: int, patches: int) -> Metadata:
        area = self.side**2
        windows = places // (
            self.tower.window_size // self.tower.patch_size // self.side * self.side
        )
        numbers = windows[:, 0] * width + windows[:, 1]
        # Each token of the padding is a window by itself.
        numbers = np.concatenate(
            (numbers, numbers.max() + 1 + np.arange(patches - len(places)) // area)
        )
        order = numbers.argsort(kind="stable")
        tokens = order[::area] // area
        return {
            **super().metadata(places[order[: len(places)]], height, width, patches),
            "window_index": upload(tokens),
            "reverse_indices": upload(tokens.argsort()),
            "cu_window_seqlens": Segments(
                upload(numbers[order].astype(np.int32)), self.tokens_in_run() * area
            ),
            "max_seqlen_full": None,
            "max_seqlen_window": None,
        }


class LearnedGrid(Grid):
    """Qwen3-VL's, which stretches a square table of learned positions over the grid."""

    def metadata(self, places: np.ndarray, height: int, width: int, patches: int) -> Metadata:
        side = self.tower.num_grid_per_side
        exact = places * ((side - 1) / np.maximum([height - 1, width - 1], 1))
        below = np.minimum(exact.astype(np.int64), side - 1)
        ends = np.stack((below, np.minimum(below + 1, side - 1)))  # [2, patches, 2]
        shares = np.stack((1 - (exact - below), exact - below))
        corners = (ends[:, None, :, 0] * side + ends[None, :, :, 1]).reshape(4, -1).T
        weights = (shares[:, None, :, 0] * shares[None, :, :, 1]).reshape(4, -1).T
        table = self.tower.pos_embed.weight
        rows = table.index_select(0, upload(padded(corners.ravel(), 4 * patches, 0)))
        rows = rows * upload(padded(weights.ravel(), 4 * patches, 0, np.float32)).unsqueeze(1)
        learned = rows.view(patches, 4, -1).sum(1).to(table.dtype)
        return {**super().metadata(places, height, width, patches), "pos_embeds": learned}
