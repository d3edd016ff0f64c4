"""The keys from which the device hashes each draw's random numbers."""

from collections.abc import Sequence

import numpy as np

from hpu_runtime.batch.plan import Draw
from hpu_runtime.heads.options import Options
from hpu_runtime.transfer import padded


def noise_keys(draws: Sequence[Draw], options: list[Options], rows: int) -> np.ndarray:
    """Two 32-bit keys a row, from the request's seed and the token's position alone.

    So a seeded request gets the same noise in any batch, after a preemption, and with drafts.
    """
    seeds = np.zeros(rows, dtype=np.uint64)
    seeds[: len(draws)] = np.array([option.seed for option in options], dtype=np.uint64)
    positions = [len(request.tokens) + len(drafts) for request, drafts in draws]
    mixed = _splitmix(_splitmix(seeds) + padded(positions, rows, 0, np.uint64))
    return mixed.view(np.int32).reshape(rows, 2)


def _splitmix(x: np.ndarray) -> np.ndarray:
    """The output function of the SplitMix64 generator."""
    x = x + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))
