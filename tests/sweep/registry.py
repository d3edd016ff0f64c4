"""The architectures that both the installed vLLM and transformers have."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import transformers
from transformers.models.auto import modeling_auto as auto

from hpu_runtime.architectures.refusals import module_of, refusal_of
from hpu_runtime.mends.config_keys import RESPELLED

# The kind of each of transformers' tables. The first that lists a class decides.
_KINDS = {
    "speech": auto.MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING_NAMES,
    "images": auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
    "text": auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
}


class Architecture(NamedTuple):
    name: str  # As a checkpoint's config.json has it, for vLLM.
    kind: str  # `text`, `images`, `speech` or `pooling`.
    class_name: str  # In transformers.
    is_refused_by_name: bool = False  # With no option that would serve it.
    has_own_code: bool = False  # Otherwise vLLM runs that of transformers.
    changes: tuple = ()  # Settings and their values, in place of the usual ones.

    @property
    def title(self):
        return " ".join([self.name, *(f"{key}={value}" for key, value in self.changes)])

    @property
    def model_class(self):
        return getattr(transformers, self.class_name)

    @property
    def model_type(self):
        return self.model_class.config_class.model_type


def architectures():
    """Those in vLLM's registry, and the other decoders that it would run in transformers' code."""
    spelled = {name.lower(): name for name in dir(transformers)}
    spelled |= {ours.lower(): theirs for theirs, ours in RESPELLED.items()}
    found = {}
    registered = _registered()
    for name, (listed_as, _) in registered.items():
        class_name = name if name in spelled.values() else spelled.get(name.lower())
        if class_name is not None:
            found[name] = Architecture(name, _kind_of(class_name, listed_as), class_name)
    for name in auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.values():
        is_text = _kind_of(name, "text") == "text"
        if name not in found and is_text and getattr(transformers, name).is_backend_compatible():
            found[name] = Architecture(name, "text", name)
    for name in found:
        _, module = registered.get(name, (None, None))
        refusal = refusal_of(name, module)
        found[name] = found[name]._replace(
            is_refused_by_name=refusal is not None and refusal.instead is None,
            has_own_code=refusal is None and module is not None and ".transformers" not in module,
        )
    return [found[name] for name in sorted(found, key=str.lower)]


def _kind_of(class_name, listed_as):
    parts = getattr(transformers, class_name).config_class.sub_configs
    for kind, table in _KINDS.items():
        if class_name in table.values():
            return "speech" if "audio_config" in parts and "vision_config" not in parts else kind
    if listed_as == "media":
        return "images" if "vision_config" in parts else "speech"
    return "text" if class_name.endswith("ForCausalLM") else "pooling"


def _registered():
    """Asked in another process, since the reference must never meet vLLM's changes."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_ask_vllm).result()


def _ask_vllm():
    from vllm.model_executor.models import registry
    from vllm.plugins import load_general_plugins

    load_general_plugins()
    return {
        name: ("media" if name in registry._MULTIMODAL_MODELS else "text", module_of(registered))
        for name, registered in registry.ModelRegistry.models.items()
        if name not in registry._SPECULATIVE_DECODING_MODELS
    }
