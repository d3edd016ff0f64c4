"""What differs for LoRA."""

import numpy as np
import torch


def embedding_indices(slots: np.ndarray, vocab_size: int) -> np.ndarray:
    """What vLLM's adapted embedding takes for each token: its adapter's slot."""
    return slots


def embedding_indices_before_0_36(slots: np.ndarray, vocab_size: int) -> np.ndarray:
    """The slot's first row in the adapters' joined tables."""
    return slots * vocab_size


def embedding_offsets(offsets: torch.Tensor) -> torch.Tensor:
    """Those indices, in the shape in which vLLM's layer reads them."""
    return offsets


def embedding_offsets_in_second_row(offsets: torch.Tensor) -> torch.Tensor:
    return offsets.expand(2, -1)
