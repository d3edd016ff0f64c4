"""Refuses an architecture by its name or its settings, before any weight is loaded."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import yaml

from hpu_runtime.compat import models

if TYPE_CHECKING:
    from vllm.config import ModelConfig
    from vllm.model_executor.models.registry import _ModelRegistry

T = TypeVar("T")

IN_TRANSFORMERS, TEXT_ALONE = "--model-impl transformers", "--language-model-only"
# vLLM keeps models with code for each kind of GPU in this package. These few also have plain code,
# or get ours.
_BY_GPU = "vllm.models."
_PORTABLE = ("deepseek_v32", "minimax_m3", "nemotron_h", "qwen3_5")


class Refusal(NamedTuple):
    cause: str
    instead: str | None = None  # An option with which the model is served.

    def error(self, architecture: str) -> ValueError:
        way_out = f" It is served with {self.instead}." if self.instead else ""
        return ValueError(f"hpu-patches does not support {architecture}: {self.cause}.{way_out}")


@cache
def _table(name: str) -> Any:
    return yaml.safe_load(resources.files(__package__).joinpath(name).read_bytes())


def listed() -> dict[str, Refusal]:
    rows = {name: row for row in _table("refused.yaml") for name in row["architectures"]}
    return {
        name: Refusal(row["cause"], row.get("instead"))
        for name, row in (rows | models.REFUSED).items()
    }


def before_import(
    original: Callable[..., T],
    self: _ModelRegistry,
    architectures: str | Sequence[str],
    model_config: ModelConfig,
) -> T:
    """Wraps the registry's `inspect_model_cls`."""
    for name in [architectures] if isinstance(architectures, str) else architectures:
        # vLLM takes a name with another ending, such as ForSequenceClassification, for the same.
        base = name if name in listed() else self._normalize_arch(name, model_config)
        module = module_of(self.models.get(base))
        refusal = refusal_of(base, module)
        served_with = [TEXT_ALONE]  # That option is not known yet: `refuse_media` decides.
        if model_config.model_impl == "transformers":
            served_with.append(IN_TRANSFORMERS)
        if refusal is not None and refusal.instead not in served_with:
            raise refusal.error(name)
    return original(self, architectures, model_config)


def while_reading(
    original: Callable[..., T],
    self: object,
    model: str | Path,
    trust_remote_code: bool,
    revision: str | None = None,
    *args: Any,
    **kwargs: Any,
) -> T:
    """Wraps the parser of config.json, whose complaint is no help with a refused model."""
    try:
        return original(self, model, trust_remote_code, revision, *args, **kwargs)
    except (AttributeError, ValueError) as error:
        from vllm.model_executor.models.registry import ModelRegistry
        from vllm.transformers_utils.repo_utils import get_hf_file_to_dict

        saved = get_hf_file_to_dict("config.json", model, revision) or {}
        for name in saved.get("architectures") or ():
            refusal = refusal_of(name, module_of(ModelRegistry.models.get(name)))
            if refusal is not None and refusal.instead is None:
                raise refusal.error(name) from error
        raise


def refuse_media(architectures: Sequence[str]) -> None:
    """For a model that would take images or sounds."""
    for name in architectures:
        if (refusal := listed().get(name)) and refusal.instead == TEXT_ALONE:
            raise refusal.error(name)


def refuse_disregarded_settings(model: ModelConfig) -> None:
    """vLLM would answer as if the checkpoint did not have them."""
    text = model.hf_text_config
    for key, computed in _table("settings.yaml").get(text.model_type, {}).items():
        stated = getattr(text, key, None)
        if stated not in (None, computed) and not model.using_transformers_backend():
            cause = f"its {key} is {stated!r}, and vLLM's code for it always takes {computed!r}"
            raise Refusal(cause).error(model.architecture)


def refusal_of(architecture: str, module: str | None) -> Refusal | None:
    if module is not None and not module.startswith("vllm."):
        return None  # A plugin has registered code of its own for it.
    if architecture in listed():
        return listed()[architecture]
    if module and module.startswith(_BY_GPU) and module.split(".")[2] not in _PORTABLE:
        return Refusal("vLLM's code for it runs on GPUs alone")
    return None


def module_of(registered: object) -> str | None:
    """The registry holds a class, or the name of the module that has it."""
    if registered is None:
        return None
    fields = vars(registered)
    return fields["model_cls"].__module__ if "model_cls" in fields else fields["module_name"]
