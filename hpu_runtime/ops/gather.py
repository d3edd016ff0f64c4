"""Gathers of any size. One of 9.7 GB has hung cards, and 512 MiB is known to work."""

from math import prod

import torch

MOST_BYTES = 512 << 20


def rows_of(table: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
    """`table.index_select(0, index)`, in as many calls as keep each within `MOST_BYTES`."""
    most = max(MOST_BYTES // (prod(table.shape[1:]) * table.element_size()), 1)
    if index.shape[0] <= most:
        return table.index_select(0, index)
    return torch.cat([table.index_select(0, part) for part in index.split(most)])
