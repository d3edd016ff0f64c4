"""Fits an adapter to the model. Every tensor finds a layer of its size, or it raises ValueError.

vLLM's own loader passes over what it cannot place, and pads a smaller matrix in silence.
"""

import re
from collections import defaultdict

import torch
from torch.nn.functional import pad
from vllm.lora.lora_model import LoRAModel
from vllm.lora.lora_weights import LoRALayerWeights
from vllm.lora.request import LoRARequest
from vllm.lora.utils import parse_fine_tuned_lora_name
from vllm.lora.worker_manager import LRUCacheWorkerLoRAManager
from vllm.model_executor.layers.vocab_parallel_embedding import VocabParallelEmbedding

from hpu_runtime.compat import lora as compat
from hpu_runtime.inputs.lora.config import AdapterConfig
from hpu_runtime.inputs.lora.files import Saved
from hpu_runtime.inputs.lora.layers import Place, Places

_TENSOR = re.compile(
    r"(?:base_model\.model\.)?(?P<layer>.+)\."
    r"(?:lora_(?P<linear>[AB])\.weight|lora_embedding_(?P<table>[AB])|base_layer\.weight)"
)
# bfloat16's rounding, since an adapter may have been trained on the model in another dtype.
_SAME_WEIGHT = 2**-7

#: A layer's tensors: "A", "B" and perhaps "base", the base model's own weight.
_Tensors = dict[str, torch.Tensor]


class Manager(LRUCacheWorkerLoRAManager):
    """vLLM's slots and its cache on the host, filled only with what `fit` has made."""

    _fitted: LoRAModel

    def install(self, request: LoRARequest, fitted: LoRAModel) -> None:
        self.remove_adapter(request.lora_int_id)
        self._fitted = fitted
        self.add_adapter(request)
        del self._fitted

    def _load_adapter(self, lora_request: LoRARequest) -> LoRAModel:
        return self._fitted

    def has_slot_for(self, adapter_id: int) -> bool:
        pinned = self._adapter_manager._active_adapters.pinned_items
        return len(pinned - {adapter_id}) < self.lora_config.max_loras

    def fit(self, adapter_id: int, saved: Saved) -> LoRAModel:
        places, most = Places(self._adapter_manager), self.lora_config.max_lora_rank
        layers = _by_layer(saved.tensors)
        _require_both_ends(saved.config, layers)
        found: dict[str, tuple[torch.Tensor, torch.Tensor]] = {}
        for layer, tensors in layers.items():
            place = places.find(self._name_in_vllm(layer))
            if place is None:
                continue
            if place.name in found and found[place.name][0].any():
                raise ValueError(f"It has two layers that are both {place.name} here.")
            if "base" in tensors:
                _require_same_table(layer, tensors["base"], places.table(place))
            found[place.name] = self._matrices(layer, tensors, place, saved.config)
            for part in places.siblings(place):
                found.setdefault(part.name, self._zeros(part))
        weights = {
            name: LoRALayerWeights(name, most, most, first, second, scaling=1)
            for name, (first, second) in found.items()
        }
        # vLLM cannot register an adapter that is empty, as one may be on a stage of a pipeline.
        nothing = LoRALayerWeights("", most, most, *self._zeros(Place("", 1, 1)), scaling=1)
        return LoRAModel(adapter_id, most, weights or {"": nothing})

    def _name_in_vllm(self, layer: str) -> str:
        mapper = getattr(self._adapter_manager.model, "hf_to_vllm_mapper", None)
        renames = mapper and compat.renames_of(mapper)
        try:
            return parse_fine_tuned_lora_name(f"{layer}.lora_A.weight", renames)[0]
        except ValueError:
            raise ValueError(f"It has weights for {layer}, which vLLM does not run.") from None

    def _matrices(
        self, layer: str, tensors: _Tensors, place: Place, config: AdapterConfig
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Scaled, and padded so that every adapter reaches its slot by copies of one shape."""
        if not tensors.keys() >= {"A", "B"}:
            raise ValueError(f"It has only one of the two matrices for {layer}.")
        first, second = tensors["A"], tensors["B"]
        rank, most = config.rank_of(layer), self.lora_config.max_lora_rank
        if rank > most:
            raise ValueError(f"LoRA rank {rank} is greater than max_lora_rank {most}.")
        if not (first.dim() == second.dim() == 2 and len(first) == second.shape[1] == rank):
            raise ValueError(
                f"Its config gives {layer} the rank {rank}, but its matrices have the shapes "
                f"{list(first.shape)} and {list(second.shape)}."
            )
        if (first.shape[1], len(second)) != (place.inputs, place.outputs):
            raise ValueError(
                f"It was made for another base model: its {layer} maps {first.shape[1]} to "
                f"{len(second)} features, and this model's {place.inputs} to {place.outputs}."
            )
        dtype = self.lora_config.lora_dtype
        first, second = first.to(dtype), (second.float() * config.scale_of(layer)).to(dtype)
        if not (first.isfinite().all() and second.isfinite().all()):
            raise ValueError(f"Its weights for {layer} are not finite in {dtype}.")
        return pad(first, (0, 0, 0, most - rank)), pad(second, (0, most - rank))

    def _zeros(self, place: Place) -> tuple[torch.Tensor, torch.Tensor]:
        rank, dtype = self.lora_config.max_lora_rank, self.lora_config.lora_dtype
        zero = torch.zeros(1, 1, dtype=dtype)
        return zero.expand(rank, place.inputs), zero.expand(place.outputs, rank)


def _by_layer(tensors: dict[str, torch.Tensor]) -> dict[str, _Tensors]:
    """By the layers' names in transformers."""
    layers: dict[str, _Tensors] = defaultdict(dict)
    for name, tensor in tensors.items():
        parts = _TENSOR.fullmatch(name)
        if parts is None:
            raise ValueError(
                f"hpu-patches does not support its tensor {name!r}, which is no matrix of LoRA."
            )
        layers[parts["layer"]][parts["linear"] or parts["table"] or "base"] = tensor
    if not layers:
        raise ValueError("It has no tensors.")
    return layers


def _require_both_ends(config: AdapterConfig, layers: dict[str, _Tensors]) -> None:
    ends = {name.rpartition(".")[2] for name in layers} & {"embed_tokens", "lm_head"}
    if config.ties and len(ends) == 1:
        raise ValueError(
            f"hpu-patches does not support ensure_weight_tying with tensors for {ends.pop()} alone."
        )


def _require_same_table(layer: str, saved: torch.Tensor, table: VocabParallelEmbedding) -> None:
    """By default, peft saves an adapted embedding or head whole. It may have been retrained."""
    own = vars(table)["_parameters"].get("weight")
    if not isinstance(table, VocabParallelEmbedding) or own is None or own.itemsize == 1:
        raise ValueError(f"hpu-patches does not support an adapter that brings its own {layer}.")
    if not own.untyped_storage().nbytes():
        raise ValueError(f"Its copy of {layer} cannot be checked while the engine sleeps.")
    shard = table.shard_indices
    rows = saved[shard.org_vocab_start_index : shard.org_vocab_end_index].float()
    ours = own.cpu()[: len(rows)].float()
    if rows.shape != ours.shape or not rows.allclose(ours, rtol=_SAME_WEIGHT, atol=1e-7):
        raise ValueError(
            f"hpu-patches does not support an adapter whose own {layer} differs from the model's."
        )


def never(cls: type, *args: object, **kwargs: object) -> bool:
    """Replaces `can_replace_layer` of the wrappers for experts, which need a GPU's kernels."""
    return False
