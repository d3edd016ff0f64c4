"""Loads Nemotron-H as some releases of transformers save it."""

from collections.abc import Callable, Iterable

import torch
from torch import nn


def with_either_embedding_name(
    original: Callable[..., set[str]], self: nn.Module, weights: Iterable[tuple[str, torch.Tensor]]
) -> set[str]:
    """Wraps `load_weights`."""
    return original(self, ((name.replace(".embedding.", ".embeddings."), x) for name, x in weights))
