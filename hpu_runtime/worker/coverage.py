"""Counts the values that a checkpoint gives each of a model's tensors.

vLLM's own check passes over linear layers and experts, and takes one part of a fused layer for all.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from vllm.model_executor.layers.attention_layer_base import AttentionLayerBase
from vllm.model_executor.layers.vocab_parallel_embedding import VocabParallelEmbedding

from hpu_runtime.worker.parking import storage_id

#: For each tensor, by name, how many of its values were written.
Coverage = dict[str, int]
#: The first and the last byte of a write, within the tensor's storage.
Span = tuple[int, int]

_WRITES = {"copy_", "index_copy_", "__setitem__"}
_LISTED = 8


class Writes(TorchFunctionMode):
    """A context in which to load the `model`'s weights."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self._model = model
        # They are held, so that no later storage gets one's id.
        self._before = {name: tensor.data for name, tensor in _tensors(model).items()}
        self._regions: dict[int, dict[object, int]] = defaultdict(dict)
        self._spans: dict[int, list[Span]] = defaultdict(list)

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        name = getattr(func, "__name__", "")
        if name in _WRITES:
            part = args[0][args[1]] if name == "__setitem__" else args[0]
            region = (part.storage_offset(), part.shape, part.stride())
            self._regions[storage_id(args[0])][region] = part.numel()
            # Indexing with a tensor gives a copy, which does not show where its values lay.
            is_view = storage_id(part) == storage_id(args[0])
            self._spans[storage_id(args[0])].append(span_of(part if is_view else args[0]))
        return func(*args, **kwargs or {})

    def spans(self, name: str, tensor: torch.Tensor) -> list[Span]:
        """Where the model's tensor of that name was written."""
        if name not in self._before or storage_id(self._before[name]) != storage_id(tensor):
            return [span_of(tensor)]  # The loader has put another tensor in its place.
        return self._spans[storage_id(tensor)]

    def coverage(self) -> Coverage:
        found = {}
        for name, tensor in _tensors(self._model).items():
            replaced = storage_id(tensor) != storage_id(self._before.get(name, tensor))
            written = sum(self._regions[storage_id(tensor)].values())
            found[name] = tensor.numel() if replaced else min(written, tensor.numel())
        return found


def span_of(tensor: torch.Tensor) -> Span:
    first = int(tensor.storage_offset())
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    last = first + sum(max(size - 1, 0) * stride for size, stride in steps)
    return first * tensor.itemsize, (last + 1) * tensor.itemsize - 1


def _tensors(model: nn.Module) -> dict[str, torch.Tensor]:
    return dict((*model.named_parameters(), *model.named_buffers()))


def least_of_any_checkpoint(model: nn.Module) -> Coverage:
    """For a model that has never been loaded from one, and has not been processed yet."""
    least = {}
    for name, weight in model.named_parameters():
        owner = model.get_submodule(name.rpartition(".")[0])
        if isinstance(owner, AttentionLayerBase) and weight.numel() == 1:
            continue  # The scales of a KV cache are optional.
        # Vectors may have one value for several parts, and a vocabulary is padded.
        whole = weight.dim() > 1 and not isinstance(owner, VocabParallelEmbedding)
        least[name] = weight.numel() if whole else min(weight.numel(), 1)
    return least


def require(expected: Coverage, found: Coverage) -> None:
    missing = [
        f"{name} ({found[name]} of {count} values)" if found[name] else name
        for name, count in expected.items()
        if found.get(name, count) < count
    ]
    if missing:
        raise ValueError(f"The checkpoint lacks {listed(missing)}.")


def listed(names: Sequence[str]) -> str:
    more = f", and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
    return ", ".join(names[:_LISTED]) + more
