"""How far an engine may be from the reference."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

FLOAT32_LIMIT = 1e-3
#: A coarser engine may be this many times as far from float32 as transformers is when it computes
#: as coarsely. The two round in different places, so their errors are alike but not equal.
MARGIN = 3.0


class Limit(NamedTuple):
    """`single` bounds the gap at every position, and `typical` each answer's median gap."""

    single: float = FLOAT32_LIMIT
    typical: float = FLOAT32_LIMIT


def limit_from(own_errors: Sequence[torch.Tensor], has_outliers: bool) -> Limit:
    """`own_errors` has, for each answer and position, how far coarse transformers is from float32.

    Where a rounding error can change a choice of expert or key, a single position can be far off
    in any right engine. Then only the median is bounded.
    """
    errors = torch.cat(list(own_errors))
    single = torch.inf if has_outliers else MARGIN * errors.max().item()
    typical = MARGIN * errors.quantile(0.75).item()
    return Limit(max(single, FLOAT32_LIMIT), max(typical, FLOAT32_LIMIT))
