"""AutoRound's checkpoints, against transformers on their dequantized weights."""

import pytest

from hpu_selftest.models.quantized import auto_round
from tests.support.engines import engine, generate
from tests.support.experts import assert_stays_warm
from tests.support.families import random_family
from tests.support.models import assert_agrees, random_prompts
from tests.support.quantized import Checkpoint

pytestmark = [pytest.mark.engine, pytest.mark.release(">=0.26"), pytest.mark.usefixtures("plugin")]

ROUTERS = {f"model.layers.{n}.mlp.gate": {"bits": 16} for n in range(2)}


def checkpoint_of(folder, extra=(), **options):
    model = random_family("qwen3_moe", moe_intermediate_size=64)
    return Checkpoint(model, folder, *auto_round(extra=ROUTERS | dict(extra), **options))


def assert_exact(checkpoint, **options):
    with engine(checkpoint.path, max_num_batched_tokens=23, **options) as llm:
        results = generate(llm, random_prompts([1, 17, 40]), max_tokens=4)
    assert_agrees(checkpoint.reference(), results)


def test_symmetric(tmp_path):
    assert_exact(checkpoint_of(tmp_path))


@pytest.mark.parametrize("packing", ["auto_round", "auto_round:auto_gptq", "auto_round:auto_awq"])
@pytest.mark.parametrize("cards", [1, pytest.param(2, marks=pytest.mark.sweep)])
def test_asymmetric(tmp_path, packing, cards):
    checkpoint = checkpoint_of(tmp_path, packing=packing, symmetric=False)
    assert_exact(checkpoint, tensor_parallel_size=cards)


def test_layers_with_bits_of_their_own(tmp_path):
    extra = {f"model.layers.0.self_attn.{x}_proj": {"bits": 8, "group_size": 16} for x in "qkv"}
    extra["model.layers.1.self_attn.o_proj"] = {"bits": 16}
    for n in range(4):
        extra |= {
            f"model.layers.1.mlp.experts.{n}.{x}_proj": {"bits": 8} for x in ("gate", "up", "down")
        }
    assert_exact(checkpoint_of(tmp_path, extra))


def test_layers_that_are_listed_by_a_part_of_their_names(tmp_path):
    assert_exact(checkpoint_of(tmp_path, {"self_attn": {"bits": 8}}))


def test_two_bits_are_refused(tmp_path):
    path = checkpoint_of(tmp_path, {"model.layers.0.self_attn.o_proj": {"bits": 2}}).path
    with pytest.raises(ValueError, match=r"does not support .* with 2 bits"), engine(path):
        pass


@pytest.mark.slow
def test_nothing_is_compiled_after_warm_up(tmp_path, simulator):
    checkpoint = checkpoint_of(tmp_path, symmetric=False)
    assert_agrees(checkpoint.reference(), assert_stays_warm(checkpoint.path, simulator))
