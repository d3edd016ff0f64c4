"""What the towers have in common that take a grid of patches of any size.

vLLM's towers work out their positions on the device, on shapes that follow the grid. Here the host
does, and the patches are padded to a bucket.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from torch.nn.functional import pad
from vllm.model_executor.models.interfaces import SupportsMultiModal
from vllm.multimodal.inputs import MultiModalKwargsItem

from hpu_runtime.attention.towers import Segments
from hpu_runtime.batch.buckets import Axis, spaced
from hpu_runtime.inputs.media.encoder import Encoder, Rehearsal
from hpu_runtime.inputs.media.store import Encoded
from hpu_runtime.settings import Range
from hpu_runtime.transfer import DEVICE, upload

_FEWEST_TOKENS = 64


class Padded(Encoder, ABC):
    """A *token* is a square of patches, which the tower merges at its end."""

    def __init__(
        self, module: SupportsMultiModal, most_tokens: int, square: tuple[int, int], step: int = 1
    ) -> None:
        """`square` has a token's height and width in patches. Buckets are multiples of `step`."""
        super().__init__(module)
        self.square, self.area = square, square[0] * square[1]
        fewest, most = (-(-n // step) * step for n in (_FEWEST_TOKENS, most_tokens))
        self._tokens = Axis(spaced(Range(min(fewest, most), step, most), False, 4 * fewest))

    def bucket(self, patches: int, least_tokens: int) -> int:
        """How many patches there are with padding."""
        tokens, most = max(patches // self.area, least_tokens), self._tokens.max
        return self.area * (
            self._tokens.fit(tokens) if tokens <= most else -(-tokens // most) * most
        )

    def places(self, height: int, width: int) -> np.ndarray:
        """The row and the column of each patch, token by token."""
        tall, wide = self.square
        places = np.indices((height, width)).reshape(2, -1, tall, width // wide, wide)
        return places.transpose(1, 3, 2, 4, 0).reshape(-1, 2)

    def rehearsals(self, modality: str, largest: MultiModalKwargsItem) -> list[Rehearsal]:
        return [partial(self.one_token, modality, largest, size) for size in self._tokens.sizes]

    @abstractmethod
    def one_token(
        self, modality: str, like: MultiModalKwargsItem, least_tokens: int
    ) -> Iterator[Encoded]:
        """Encodes a made-up item of one token, in the bucket that holds `least_tokens`."""


def upload_padded(rows: torch.Tensor, count: int) -> torch.Tensor:
    return pad(rows, (0, 0) * (rows.dim() - 1) + (0, count - len(rows))).to(DEVICE)


def padding_apart(real: int, patches: int) -> Segments:
    """Keeps the first `real` patches from seeing the others."""
    return Segments(upload((np.arange(patches) >= real).astype(np.int32)))


def frequencies(base: float, count: int) -> torch.Tensor:
    """Those of a rotary embedding, on the host."""
    return 1.0 / base ** (torch.arange(count, dtype=torch.float32) / count)


def upload_angles(angles: torch.Tensor, patches: int) -> torch.Tensor:
    """A table for `ops.image_rotary`, with each patch's cosines and then its sines."""
    return upload_padded(torch.cat((angles.cos(), angles.sin()), dim=1), patches)
