"""What differs for LoRA."""

import numpy as np
import torch
from vllm.model_executor.models.utils import WeightsMapper


def renames_of(mapper: WeightsMapper) -> WeightsMapper:
    """The part of a model's mapper that renames tensors, without the part that fuses them."""
    return mapper.get_rename_mapper()


def renames_of_before_0_29(mapper: WeightsMapper) -> WeightsMapper:
    return mapper.get_unstacked_mapper()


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
