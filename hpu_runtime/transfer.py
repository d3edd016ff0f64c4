"""Moves a step's small arrays between the host and the device."""

from collections.abc import Sequence

import numpy as np
import torch

DEVICE = torch.device("hpu")


def upload(array: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(array).to(DEVICE, non_blocking=True)


def padded(
    values: Sequence[float] | np.ndarray, size: int, fill: float, dtype: type = np.int64
) -> np.ndarray:
    array: np.ndarray = np.empty(size, dtype)
    array[: len(values)], array[len(values) :] = values, fill
    return array


class Download:
    """A copy to the host that does not hold up the work which is queued after it."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._copy = tensor.to("cpu", non_blocking=True)
        self._done = torch.hpu.Event()  # type: ignore[attr-defined]
        self._done.record()

    def wait(self) -> torch.Tensor:
        self._done.synchronize()
        return self._copy
