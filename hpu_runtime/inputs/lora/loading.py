"""Checks an adapter against the model as it is loaded. vLLM would fit a smaller one in silently."""

from collections.abc import Iterator

from torch import nn
from torch.nn.functional import pad
from vllm.lora.lora_model import LoRAModel
from vllm.lora.lora_weights import LoRALayerWeights
from vllm.lora.request import LoRARequest
from vllm.lora.worker_manager import LRUCacheWorkerLoRAManager
from vllm.model_executor.layers.linear import LinearBase, QKVParallelLinear
from vllm.model_executor.layers.vocab_parallel_embedding import (
    ParallelLMHead,
    VocabParallelEmbedding,
)
from vllm.model_executor.models.utils import is_pp_missing_parameter

# Their products never pass through the layer that vLLM wraps.
_BYPASSED = {"experts": "experts", "kv_b_proj": "MLA's kv_b_proj"}


class Manager(LRUCacheWorkerLoRAManager):
    def _load_adapter(self, lora_request: LoRARequest) -> LoRAModel:
        adapter = super()._load_adapter(lora_request)
        for name, weights in adapter.loras.items():
            if fault := next(self._faults(name, weights), None):
                raise ValueError(fault)
            # Then every adapter reaches its slot by copies of the same shapes.
            missing = self.lora_config.max_lora_rank - len(weights.lora_a)
            weights.lora_a = pad(weights.lora_a, (0, 0, 0, missing))
            weights.lora_b = pad(weights.lora_b, (0, missing))
        return adapter

    def _faults(self, name: str, weights: LoRALayerWeights) -> Iterator[str]:
        for part in _BYPASSED.keys() & name.split("."):
            yield f"hpu-patches does not support adapters on {_BYPASSED[part]} ({name})."
        first, second = weights.lora_a, weights.lora_b
        if first is None or second is None:
            yield f"It has only one of the two matrices for {name}."
        if len(first) > self.lora_config.max_lora_rank or len(first) != second.shape[1]:
            yield f"Its matrices for {name} have the ranks {len(first)} and {second.shape[1]}."
        if not (first.isfinite().all() and (second * weights.scaling).isfinite().all()):
            yield f"Its weights for {name} are not finite in {first.dtype}."
        model = self._adapter_manager.model
        if is_pp_missing_parameter(name + ".", model):
            return
        found = _sizes(model, name, self._adapter_manager.packed_modules_mapping)
        given = (first.shape[1], len(second))
        if found is None:
            yield f"It was made for another base model: this one has no {name}."
        elif found and found != given:
            yield (
                f"It was made for another base model: its {name} maps {given[0]} to {given[1]} "
                f"features, and this model's {found[0]} to {found[1]}."
            )


def _sizes(model: nn.Module, name: str, packed: dict[str, list[str]]) -> tuple[int, ...] | None:
    """A layer's inputs and outputs in the checkpoint, or nothing if vLLM leaves it unadapted."""
    parent, _, own = name.rpartition(".")
    homes = [(whole, parts) for whole, parts in packed.items() if own in parts] + [(own, [own])]
    for whole, parts in homes:
        path = f"{parent}.{whole}".lstrip(".")
        # A pooling model has no level above its layers.
        for candidate in (path, path.removeprefix("model.")):
            try:
                layer = model.get_submodule(candidate)
            except AttributeError:
                continue
            if not hasattr(layer, "base_layer"):
                return ()
            return _part_sizes(layer.base_layer, parts.index(own), len(parts))
    return None


def _part_sizes(
    layer: LinearBase | VocabParallelEmbedding, index: int, parts: int
) -> tuple[int, ...]:
    if isinstance(layer, VocabParallelEmbedding):
        sizes = (layer.org_vocab_size, layer.embedding_dim)
        return sizes[::-1] if isinstance(layer, ParallelLMHead) else sizes
    outputs = vars(layer).get("output_sizes") or [layer.output_size]
    if isinstance(layer, QKVParallelLinear):  # Its own sizes count heads that several cards hold.
        outputs = [outputs[0], *(size // layer.num_kv_head_replicas for size in outputs[1:])]
    if parts == 1:
        return layer.input_size, sum(outputs)
    return (layer.input_size, outputs[index]) if parts == len(outputs) else ()


def never(cls: type, *args: object, **kwargs: object) -> bool:
    """Replaces `can_replace_layer` of the wrappers for experts, which need a GPU's kernels."""
    return False
