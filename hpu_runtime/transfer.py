"""Moves a step's small arrays from the host to the device."""

from collections.abc import Sequence

import numpy as np
import torch

DEVICE = torch.device("hpu")


def upload(array: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(array).to(DEVICE, non_blocking=True)


def padded(
    values: Sequence[float] | np.ndarray, size: int, fill: float, dtype: type = np.int64
) -> np.ndarray:
    array: np.ndarray = np.full(size, fill, dtype=dtype)
    array[: len(values)] = values
    return array
