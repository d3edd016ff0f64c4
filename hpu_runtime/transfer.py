"""Moves a step's small arrays between the host and the device."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch

DEVICE = torch.device("hpu")


def upload(array: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(array).to(DEVICE, non_blocking=True)


@cache
def nan_on_device() -> torch.Tensor:
    """To pass into graphs. No recipe can hold a NaN scalar, so one would split its graph."""
    with torch.inference_mode(False):
        return torch.tensor(torch.nan, dtype=torch.float32, device=DEVICE)


def padded(
    values: Sequence[float] | np.ndarray, size: int, fill: float, dtype: type = np.int64
) -> np.ndarray:
    array: np.ndarray = np.empty(size, dtype)
    array[: len(values)], array[len(values) :] = values, fill
    return array


class Download:
    """A copy to the host that does not hold up the work which is queued after it."""

    def __init__(self, tensor: torch.Tensor) -> None:
        # The bridge stages a copy into unpinned memory, and no event covers its last part.
        self._copy = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu", pin_memory=True)
        self._copy.copy_(tensor, non_blocking=True)
        self._done = torch.hpu.Event()  # type: ignore[attr-defined]
        self._done.record()

    def wait(self) -> torch.Tensor:
        self._done.synchronize()
        return self._copy
