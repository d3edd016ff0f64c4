"""Refuses a first checkpoint that leaves a weight, or a part of a fused one, uninitialized.

A reload can count values, and compare them with the first checkpoint's. The first has nothing to be
compared with, and layers are padded. So here each part must only have been written somewhere.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate, pairwise, product
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from vllm.model_executor.layers.fused_moe.routed_experts import RoutedExperts
from vllm.model_executor.layers.layernorm import GemmaRMSNorm, RMSNorm
from vllm.model_executor.layers.linear import LinearBase, QKVParallelLinear
from vllm.model_executor.layers.vocab_parallel_embedding import (
    ParallelLMHead,
    VocabParallelEmbedding,
)
from vllm.model_executor.model_loader import BaseModelLoader, DefaultModelLoader
from vllm.model_executor.model_loader.runai_streamer_loader import RunaiModelStreamerLoader

from hpu_runtime.architectures.refusals import Refusal
from hpu_runtime.worker.coverage import Span, Writes, listed, span_of
from hpu_runtime.worker.parking import storage_id

if TYPE_CHECKING:
    from vllm.config import ModelConfig

# vLLM's own check passes over these layers. In a quantized model, it passes over the norms too.
_LAYERS = (LinearBase, RoutedExperts, VocabParallelEmbedding)
_NORMS = (GemmaRMSNorm, RMSNorm, nn.LayerNorm)


class Zeroed(TorchFunctionMode):
    """A context in which to build a model. What a model sets to zero needs no checkpoint."""

    def __init__(self) -> None:
        super().__init__()
        self.spans: dict[int, list[Span]] = defaultdict(list)

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if getattr(func, "__name__", "") == "zero_" and isinstance(args[0], torch.Tensor):
            self.spans[storage_id(args[0])].append(span_of(args[0]))
        return func(*args, **kwargs or {})


class _Parts(NamedTuple):
    """The parts into which a parameter falls along one axis."""

    axis: int
    names: Sequence[str]
    widths: Sequence[int]  # In any unit, since a quantized tensor packs or groups its rows.

    def reached(self, weight: torch.Tensor, span: Span) -> list[str]:
        size, total = weight.shape[self.axis], sum(self.widths)
        first, last = (byte // weight.itemsize // weight.stride(self.axis) % size for byte in span)
        if first > last:  # The write went through a flattened view.
            return list(self.names)
        bounds = pairwise(accumulate(self.widths, initial=0))
        return [
            name
            for name, (start, end) in zip(self.names, bounds, strict=True)
            if first * total < end * size and start * size < (last + 1) * total
        ]


def can_be_checked(loader: BaseModelLoader) -> bool:
    """Other loaders may fill the card's memory in ways that torch does not see."""
    is_wanted = getattr(loader, "enable_weights_track", None) is not False
    return is_wanted and isinstance(loader, DefaultModelLoader | RunaiModelStreamerLoader)


def refuse(model: nn.Module, config: ModelConfig, writes: Writes, zeroed: Zeroed) -> None:
    missing = []
    for name, weight in model.named_parameters():
        if _is_idle_pooler(name, model, config):
            continue
        path = name.rpartition(".")[0]
        layer = model.get_submodule(path)
        borrows_cache = _borrows_cache(model.get_submodule(path.rpartition(".")[0]))
        if not _is_needed(name, weight, layer, config, borrows_cache):
            continue
        spans = [*writes.spans(name, weight), *zeroed.spans[storage_id(weight)]]
        if not spans and isinstance(layer, ParallelLMHead) and _ties_head(config):
            cause = "its head is tied to its embedding, and vLLM's code for it never ties them"
            raise Refusal(cause).error(config.architecture)
        if not spans:
            missing.append(name)
        elif not borrows_cache:
            missing += (f"{part} of {name}" for part in _unwritten(weight, layer, spans))
    if missing:
        raise ValueError(
            f"The checkpoint {config.model} lacks {listed(missing)}. Those weights would be "
            "uninitialized, so check that all of its files are there. If the model never reads "
            "them, --model-loader-extra-config '{\"enable_weights_track\": false}' skips the check."
        )


def _is_idle_pooler(name: str, model: nn.Module, config: ModelConfig) -> bool:
    """transformers gives BERT's relatives a pooler, whose output only a classifier reads."""
    return (
        name.startswith("model.pooler.")
        and config.using_transformers_backend()
        and not hasattr(model, "classifier")
    )


def _borrows_cache(block: nn.Module) -> bool:
    """Such an attention block computes no keys or values, though vLLM may give it their weights."""
    return any(getattr(each, "kv_sharing_target_layer_name", None) for each in block.children())


def _is_needed(
    name: str, weight: torch.Tensor, layer: nn.Module, config: ModelConfig, borrows_cache: bool
) -> bool:
    if weight.is_meta or not weight.numel():
        return False
    if isinstance(layer, _NORMS):
        return bool(config.quantization) and not borrows_cache
    if (
        isinstance(layer, ParallelLMHead)
        and config.runner_type != "generate"
        and _ties_head(config)
    ):
        return False
    # Each format checks its own scales, since it knows which of them are optional.
    is_scale = "scale" in name.rpartition(".")[2] and weight.is_floating_point()
    return isinstance(layer, _LAYERS) and not is_scale


def _ties_head(config: ModelConfig) -> bool:
    described = (config.hf_config, config.hf_text_config)
    return any(getattr(each, "tie_word_embeddings", False) for each in described)


def _unwritten(weight: torch.Tensor, layer: nn.Module, spans: Sequence[Span]) -> Iterator[str]:
    if not weight.is_contiguous() or weight.storage_offset():
        return
    axes = _axes(weight, layer)
    written: set[tuple[str, ...]] = set()
    for span in spans:
        written.update(product(*(parts.reached(weight, span) for parts in axes)))
    present = [
        [name for name, width in zip(parts.names, parts.widths, strict=True) if width]
        for parts in axes
    ]
    yield from (" of ".join(part) for part in product(*present) if part not in written)


def _axes(weight: torch.Tensor, layer: nn.Module) -> list[_Parts]:
    if isinstance(layer, RoutedExperts) and weight.dim() >= 3:
        count = len(weight)
        experts = _Parts(0, [f"local expert {each}" for each in range(count)], [1] * count)
        name = next(name for name, each in layer.named_parameters() if each is weight)
        if not name.startswith("w13_"):
            return [experts]
        axis = 2 if getattr(weight, "is_transposed", False) else 1
        return [_Parts(axis, ["the gate", "the up projection"], [1, 1]), experts]
    widths = getattr(layer, "output_partition_sizes", ())
    output_axis = getattr(weight, "output_dim", None)
    if len(widths) < 2 or output_axis is None:
        return []
    names = [f"part {each + 1}" for each in range(len(widths))]
    if isinstance(layer, QKVParallelLinear):
        names[:3] = ["the queries", "the keys", "the values"]
    return [_Parts(output_axis, names, widths)]
