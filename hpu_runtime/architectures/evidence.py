"""Tells an operator when no sweep has compared a model with transformers."""

from __future__ import annotations

import json
from importlib import resources
from typing import TYPE_CHECKING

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


def is_covered(architecture: str, in_transformers: bool) -> bool:
    """Whether it agreed in the sweep of some release. `make sweep` writes those records."""
    if architecture in _COMPARED_BY_TESTS and not in_transformers:
        return True
    for file in resources.files(__package__).joinpath("swept").iterdir():
        record = json.loads(file.read_bytes()).get(architecture, {})
        others = record.get("with", {})
        if in_transformers:
            statuses = [others.get(IN_TRANSFORMERS)]
        else:
            statuses = [record.get("status"), others.get(TEXT_ALONE)]
        if "passed" in statuses:
            return True
    return False


def note_if_uncovered(model: ModelConfig) -> None:
    chosen = model.model_impl == "transformers"
    if not any(is_covered(name, chosen) for name in model.architectures):
        logger.warning(
            "%s%s has not been compared with transformers on HPU. To check its answers, run "
            "`hpu-patches selftest --model` with this checkpoint.",
            ", ".join(model.architectures),
            f" with {IN_TRANSFORMERS}" if chosen else "",
        )
