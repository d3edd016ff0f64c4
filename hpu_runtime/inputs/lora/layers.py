"""Which of a model's layers take an adapter, and why the others do not."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from torch import nn
from vllm.lora.layers import LogitsProcessorWithLoRA
from vllm.model_executor.layers.linear import MergedColumnParallelLinear, QKVParallelLinear
from vllm.model_executor.layers.vocab_parallel_embedding import VocabParallelEmbedding
from vllm.model_executor.models.utils import is_pp_missing_parameter
from vllm.model_executor.utils import get_packed_modules_mapping

if TYPE_CHECKING:
    from vllm.config import LoRAConfig
    from vllm.lora.model_manager import LoRAModelManager

# Their products never pass through the layer that vLLM wraps.
_BYPASSED = {
    "conv1d": "a recurrent layer's convolution",
    "experts": "experts",
    "kv_b_proj": "MLA's kv_b_proj",
}
_ENDS = {"embed_tokens": "input_embeddings", "lm_head": "output_embeddings"}


def offer_layers(model: nn.Module, config: LoRAConfig) -> None:
    """Make vLLM wrap the layers that it would pass over. Call it before they are wrapped."""
    packed = get_packed_modules_mapping(model)
    for name, layer in model.named_modules():
        if isinstance(layer, QKVParallelLinear | MergedColumnParallelLinear):
            own = name.rpartition(".")[2]
            packed.setdefault(own, [own])  # It is one layer in the checkpoint too, as in Phi-3.
    vars(model)["packed_modules_mapping"] = packed

    # They cost time in every step, so they are wrapped only on demand.
    everywhere = vars(config).get("enable_embedding_modules") and config.target_modules is None
    wanted = {end: kind for end, kind in _ENDS.items() if end in (config.target_modules or ())}
    wanted = _ENDS if everywhere else wanted
    if wanted:
        declared = model.embedding_modules
        known = declared if isinstance(declared, dict) else {}
        vars(model)["embedding_modules"] = {**known, **wanted}
    if "lm_head" in wanted:
        for owner in list(model.modules()):
            children = dict(owner.named_children())
            if "logits_processor" in children and not hasattr(owner, "lm_head"):
                _name_tied_head(owner)


def _name_tied_head(owner: nn.Module) -> None:
    """Some models, such as Gemma 2, hand the embedding itself to their logits processor."""
    tables = [each for each in owner.modules() if isinstance(each, VocabParallelEmbedding)]
    if len(tables) == 1:
        owner.lm_head = tables[0]


class Place(NamedTuple):
    """A layer of the checkpoint that takes an adapter. It may be a part of one of vLLM's."""

    name: str  # Under which vLLM looks its matrices up.
    inputs: int
    outputs: int


class Places:
    def __init__(self, manager: LoRAModelManager) -> None:
        self._manager = manager
        self._places = {
            place.name: place
            for name, wrapper in manager.modules.items()
            for place in _places_in(name, wrapper, manager.packed_modules.get(name, [name]))
        }

    def find(self, name: str) -> Place | None:
        """None for a layer of another pipeline stage. Raises ValueError if it takes no adapter."""
        for part in _BYPASSED.keys() & name.split("."):
            raise ValueError(
                f"hpu-patches does not support adapters on {_BYPASSED[part]} ({name})."
            )
        # A pooling model lacks the top level, and a text model's adapter suits its image model.
        names = (name, f"model.{name}", name.removeprefix("model."), f"language_model.{name}")
        for each in names:
            if each in self._places:
                return self._places[each]
        if any(is_pp_missing_parameter(f"{each}.", self._manager.model) for each in names):
            return None
        raise ValueError(self._why_not(names))

    def siblings(self, place: Place) -> list[Place]:
        """The parts of the fused layer that it belongs to."""
        groups = (parts for parts in self._manager.packed_modules.values() if place.name in parts)
        return [self._places[part] for part in next(groups, ()) if part in self._places]

    def table(self, place: Place) -> VocabParallelEmbedding:
        """The embedding or the head that the place adapts."""
        layer = self._manager.model.get_submodule(place.name)
        return getattr(layer, "base_layer", layer)

    def _why_not(self, names: tuple[str, ...]) -> str:
        manager, name = self._manager, names[0]
        own = name.rpartition(".")[2]
        if manager.supports_mm:
            towers = (*manager.mm_mapping.tower_model, *manager.mm_mapping.connector)
            if name.startswith(towers):
                return f"hpu-patches does not support adapters on an image encoder ({name})."
        wholes = [whole for whole, parts in manager.packed_modules_mapping.items() if own in parts]
        homes = {each.removesuffix(own) + last for each in names for last in (own, *wholes)}
        layers = dict(manager.model.named_modules(remove_duplicate=False))
        layer = next((layers[home] for home in homes if home in layers), None)
        targets = manager.lora_config.target_modules
        if own in _ENDS and own not in (targets or ()) and not manager.is_pooling_model:
            return (
                f"It has weights for {name}, which this engine does not adapt. Start it with "
                f"{own} and the adapter's other layers in --lora-target-modules."
            )
        if layer is None:
            return f"It was made for another base model: this one has no {name}."
        if targets is not None and {own, *wholes}.isdisjoint(targets):
            return f"It has weights for {name}, which --lora-target-modules leaves out."
        return f"hpu-patches does not support adapters on {name}, a {type(layer).__name__}."


def _places_in(name: str, wrapper: nn.Module, parts: list[str]) -> Iterator[Place]:
    layer = wrapper.base_layer
    if isinstance(wrapper, LogitsProcessorWithLoRA):
        yield Place(name, wrapper.hidden_size, wrapper.vocab_size)
    elif isinstance(layer, VocabParallelEmbedding):
        yield Place(name, layer.org_vocab_size, layer.embedding_dim)
    else:
        widths = vars(layer).get("output_sizes") or [vars(layer)["output_size"]]
        if isinstance(layer, QKVParallelLinear):  # Its sizes count heads that several cards hold.
            widths = [widths[0], *(width // layer.num_kv_head_replicas for width in widths[1:])]
        # Where it has more widths than parts, as in the delta rule, the first part spans several.
        first = len(widths) - len(parts) + 1
        if first > 0:
            for part, width in zip(parts, [sum(widths[:first]), *widths[first:]], strict=True):
                yield Place(part, vars(layer)["input_size"], width)
