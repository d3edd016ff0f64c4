"""The vision towers of Qwen, which take a grid of patches of any size, padded to buckets.

vLLM's towers work out their positions on the device, on shapes that follow the grid. Here the host
does, and the tower is handed the result. The frames of a video do not see each other.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from torch.nn.functional import pad
from vllm.model_executor.models.interfaces import SupportsMultiModal
from vllm.multimodal.inputs import MultiModalKwargsItem

from hpu_runtime.attention.towers import Segments
from hpu_runtime.batch.buckets import Axis, spaced
from hpu_runtime.compat import media
from hpu_runtime.inputs.media.encoder import Encoder
from hpu_runtime.inputs.media.store import Encoded
from hpu_runtime.settings import Range
from hpu_runtime.transfer import DEVICE, padded, upload

_FIELDS = {
    "image": ("pixel_values", "image_grid_thw"),
    "video": ("pixel_values_videos", "video_grid_thw"),
}
_FEWEST_TOKENS = 64

Metadata = dict[str, object]


class Grid(Encoder):
    """Qwen2-VL's. A *token* is a square of patches, which the tower merges at its end."""

    def __init__(self, module: SupportsMultiModal, most_tokens: int) -> None:
        super().__init__(module)
        self.tower = module.visual
        self.side: int = self.tower.spatial_merge_size
        step = self.tokens_in_run()
        fewest, most = (-(-n // step) * step for n in (_FEWEST_TOKENS, most_tokens))
        self._tokens = Axis(spaced(Range(min(fewest, most), step, most), False, 4 * fewest))

    def tokens_in_run(self) -> int:
        """Every bucket is a multiple of this."""
        return 1

    def encode(self, modality: str, item: MultiModalKwargsItem) -> Iterator[Encoded]:
        pixels, grid = (item[name].data for name in _FIELDS[modality])
        _, height, width = grid.tolist()
        for frame in pixels.split(height * width):
            yield self._frame(frame, height, width)

    def rehearsals(
        self, modality: str, largest: MultiModalKwargsItem
    ) -> list[Callable[[], Iterator[Encoded]]]:
        patch = largest[_FIELDS[modality][0]].data[:1]

        def smallest_in(tokens: int) -> Iterator[Encoded]:
            yield self._frame(patch.expand(self.side**2, -1), self.side, self.side, tokens)

        return [partial(smallest_in, tokens) for tokens in self._tokens.sizes]

    def _frame(self, pixels: torch.Tensor, height: int, width: int, least: int = 0) -> Encoded:
        count = len(pixels) // self.side**2
        patches = self._tokens.fit(max(count, least)) * self.side**2
        # The patches come token by token.
        places = np.indices((height, width)).reshape(
            2, -1, self.side, width // self.side, self.side
        )
        places = places.transpose(1, 3, 2, 4, 0).reshape(-1, 2)
        metadata = self.metadata(places, height, width, patches)
        pixels = pad(pixels, (0, 0, 0, patches - len(pixels))).to(DEVICE)
        pixels = media.tower_input(self.module, pixels)
        return Encoded(self.tower(pixels, None, encoder_metadata=metadata), count)

    def metadata(self, places: np.ndarray, height: int, width: int, patches: int) -> Metadata:
        """`places` has each patch's row and column, and `patches` counts the padding too."""
        angles = self.tower.rotary_pos_emb.cos_sin_cache
        angles = angles.index_select(0, upload(padded(places.ravel(), 2 * patches, 0)))
        cos, sin = (half.reshape(patches, -1) for half in angles.chunk(2, dim=1))
        return {
            "rotary_pos_emb_cos": cos,
            "rotary_pos_emb_sin": sin,
            "cu_seqlens": Segments(upload((np.arange(patches) >= len(places)).astype(np.int32))),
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
