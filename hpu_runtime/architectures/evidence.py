"""Tells an operator when no sweep has compared a model with transformers."""

from __future__ import annotations

import json
from importlib import metadata, resources
from typing import TYPE_CHECKING, Any

from packaging.version import Version
from vllm.logger import init_logger

from hpu_runtime.architectures.refusals import IN_TRANSFORMERS, TEXT_ALONE

if TYPE_CHECKING:
    from vllm.config import ModelConfig

logger = init_logger("vllm.hpu")

# The sweep has no speech, and transformers has the others under other names or not at all.
_COMPARED_BY_TESTS = (
    "DeepseekOCRForCausalLM",
    "KimiK25ForConditionalGeneration",
    "KimiVLForConditionalGeneration",
    "Ovis",
    "PixtralForConditionalGeneration",
    "WhisperForConditionalGeneration",
)


def is_covered(architecture: str, in_transformers: bool, release: str) -> bool:
    """Whether it agreed in this release's sweep, or else in the nearest on both sides."""
    if architecture in _COMPARED_BY_TESTS and not in_transformers:
        return True
    return all(_agreed(sweep.get(architecture, {}), in_transformers) for sweep in _around(release))


def _around(release: str) -> list[dict[str, Any]]:
    """`make sweep` writes these records."""
    folder = resources.files(__package__).joinpath("swept")
    files = {_minor(file.name.removesuffix(".json")): file for file in folder.iterdir()}
    wanted = _minor(release)
    before = max((minor for minor in files if minor <= wanted), default=None)
    after = min((minor for minor in files if minor >= wanted), default=None)
    return [json.loads(files[minor].read_bytes()) for minor in {before, after} if minor]


def _minor(release: str) -> tuple[int, ...]:
    return Version(release).release[:2]


def _agreed(record: dict[str, Any], in_transformers: bool) -> bool:
    others = record.get("with", {})
    if in_transformers:
        return bool(others.get(IN_TRANSFORMERS) == "passed")
    return "passed" in (record.get("status"), others.get(TEXT_ALONE))


def note_if_uncovered(model: ModelConfig) -> None:
    chosen, release = model.model_impl == "transformers", metadata.version("vllm")
    if not any(is_covered(name, chosen, release) for name in model.architectures):
        logger.warning(
            "%s%s has not been compared with transformers on HPU and vLLM %s. To check its "
            "answers, run `hpu-patches selftest --model` with this checkpoint.",
            ", ".join(model.architectures),
            f" with {IN_TRANSFORMERS}" if chosen else "",
            release,
        )
