"""What differs for LoRA."""

import torch


def embedding_offsets(offsets: torch.Tensor) -> torch.Tensor:
    """Each token's offset into the adapters' joined embeddings, as vLLM's layer reads them."""
    return offsets


def embedding_offsets_in_second_row(offsets: torch.Tensor) -> torch.Tensor:
    return offsets.expand(2, -1)
