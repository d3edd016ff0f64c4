"""Nemotron 3's experts, which have no gate, in each kind of checkpoint."""

import re

import pytest

from hpu_selftest.models.quantized import fp8
from hpu_selftest.models.text import exact_in_bfloat16
from tests.support import quantized
from tests.support.engines import engine, generate
from tests.support.families import random_family
from tests.support.models import assert_agrees, logprob_errors, random_prompts, save_model

pytestmark = [pytest.mark.engine, pytest.mark.release(">=0.26"), pytest.mark.usefixtures("plugin")]
slow = pytest.mark.slow

ROUTED = re.compile(r"\.experts\.\d+\.\w+\.weight$")


def only_experts(layout, key, names):
    config, convert = layout
    return {**config, key: names}, convert


def others_of(model):
    """Every layer but the routed experts, as the checkpoint names it."""
    names = (
        name.removesuffix(".weight")
        for name, _ in model.named_parameters()
        if name.endswith(".weight")
    )
    return [name.replace("model.", "backbone.", 1) for name in names]


LAYOUTS = {
    "ModelOpt FP8": lambda kept: only_experts(quantized.modelopt("FP8"), "ignore", kept),
    "FP8": lambda kept: only_experts(fp8(block=None), "ignored_layers", kept),
    "FP8 by blocks": lambda kept: only_experts(fp8(), "ignored_layers", kept),
    "FP8 by channel": lambda kept: quantized.compressed("FP8_DYNAMIC", ignore=kept),
    "four bits": lambda kept: quantized.compressed("W4A16", ignore=kept, group_size=32),
    "AWQ": lambda kept: quantized.awq(modules_to_not_convert=kept),
}
QUICK = ("ModelOpt FP8", "four bits")


@pytest.mark.parametrize(
    "layout", [pytest.param(name, marks=() if name in QUICK else slow) for name in LAYOUTS]
)
def test_quantized(tmp_path, layout):
    sizes = {"hidden_size": 128, "moe_intermediate_size": 128} if "blocks" in layout else {}
    model = random_family("nemotron_h", **sizes)
    checkpoint = quantized.Checkpoint(model, tmp_path, *LAYOUTS[layout](others_of(model)), ROUTED)
    assert checkpoint.layers
    with engine(checkpoint.path, max_num_batched_tokens=80) as llm:
        assert_agrees(
            checkpoint.reference(), generate(llm, random_prompts([1, 17, 90]), max_tokens=4)
        )


@slow
def test_bfloat16(tmp_path):
    model = exact_in_bfloat16(random_family("nemotron_h"))
    with engine(save_model(model, tmp_path), dtype="bfloat16") as llm:
        errors = logprob_errors(model, generate(llm, random_prompts([1, 17, 90]), max_tokens=8))
    assert errors.median() < 0.05
