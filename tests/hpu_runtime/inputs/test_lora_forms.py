"""Adapters as people save them. Each is served as peft would, or refused with the true reason."""

import copy
import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from hpu_selftest.models.adapters import ATTENTION, LINEAR, save_adapter
from hpu_selftest.models.images import SEERS
from tests.support.engines import engine, greedy, worker_of
from tests.support.families import FAMILIES, random_family
from tests.support.models import assert_agrees, random_model, random_prompts, save_model

pytestmark = [pytest.mark.engine, pytest.mark.release(">=0.26"), pytest.mark.usefixtures("plugin")]
slow, sweep = pytest.mark.slow, pytest.mark.sweep

LORA = {"enable_lora": True, "max_lora_rank": 8}
ENDS = {**LORA, "lora_target_modules": ["qkv_proj", "embed_tokens", "lm_head"]}
_numbers = iter(range(1, 10**6))


def ask(llm, folder):
    from vllm.lora.request import LoRARequest

    number = next(_numbers)
    prompts = [{"prompt_token_ids": prompt} for prompt in random_prompts([20, 3])]
    request = LoRARequest(str(number), number, str(folder))
    return llm.generate(prompts, greedy(max_tokens=3), lora_request=request, use_tqdm=False)


def assert_served(llm, model, folder, targets, **options):
    adapted = save_adapter(copy.deepcopy(model), folder, 0, 4, targets, **options)
    assert_agrees(adapted, ask(llm, folder))


def adapted_layers(llm):
    return worker_of(llm).runner.model.adapters.manager._adapter_manager.modules


class TestOnOneModel:
    @pytest.fixture(scope="class")
    @classmethod
    def model(cls, plugin):
        return random_family("qwen3")

    @pytest.fixture(scope="class")
    @classmethod
    def llm(cls, model, tmp_path_factory):
        with engine(save_model(model, tmp_path_factory.mktemp("base")), **LORA) as llm:
            yield llm

    @pytest.mark.parametrize(
        "options",
        [
            {"rank_pattern": {"k_proj": 2, r"layers\.1\.mlp\.up_proj": 7}},
            {"alpha_pattern": {"v_proj": 20, "^model.layers.0.mlp.down_proj": 1}},
            {"use_rslora": True, "rank_pattern": {"q_proj": 8}, "alpha_pattern": {"q_proj": 3}},
            {"layers_to_transform": [1], "exclude_modules": ["k_proj"], "lora_dropout": 0.5},
        ],
        ids=["ranks", "alphas", "stabilized", "some-layers"],
    )
    def test_config_takes_effect(self, llm, model, tmp_path, options):
        assert_served(llm, model, tmp_path, LINEAR, **options)

    @pytest.mark.parametrize(
        ("targets", "options", "cause"),
        [
            (ATTENTION, {"use_dora": True}, "DoRA"),
            (ATTENTION, {"modules_to_save": ["norm"]}, "replaces whole"),
            (ATTENTION, {"lora_bias": True}, "biases"),
            (ATTENTION, {"trainable_token_indices": [3]}, "retrained tokens"),
            (ATTENTION, {"rank_pattern": {"o_proj": 9}}, "rank 9 is greater"),
        ],
    )
    def test_the_rest_is_refused(self, llm, model, tmp_path, targets, options, cause):
        save_adapter(copy.deepcopy(model), tmp_path, 0, 4, targets, **options)
        with pytest.raises(ValueError, match=cause):
            ask(llm, tmp_path)

    @pytest.mark.parametrize("end", ["embed_tokens", "lm_head"])
    def test_an_end_that_was_not_asked_for(self, llm, model, tmp_path, end):
        """Older releases adapt them all the same."""
        if any(name.endswith(end) for name in adapted_layers(llm)):
            assert_served(llm, model, tmp_path, ["q_proj", end])
        else:
            with pytest.raises(ValueError, match=f"{end} and .* in --lora-target-modules"):
                assert_served(llm, model, tmp_path, ["q_proj", end])

    def test_what_nobody_has_heard_of_is_refused(self, llm, model, tmp_path):
        save_adapter(copy.deepcopy(model), tmp_path, 0, 4, ATTENTION)
        file = tmp_path / "adapter_model.safetensors"
        save_file({**load_file(file), "base_model.model.gate": torch.ones(1)}, file)
        with pytest.raises(ValueError, match=r"its tensor 'base_model\.model\.gate'"):
            ask(llm, tmp_path)
        file = tmp_path / "adapter_config.json"
        file.write_text(json.dumps({**json.loads(file.read_text()), "use_twists": True}))
        with pytest.raises(ValueError, match="'use_twists' in adapter_config"):
            ask(llm, tmp_path)


def test_layers_that_the_checkpoint_fuses(tmp_path):
    model = random_model("phi3")
    with engine(save_model(model, tmp_path / "base"), **LORA) as llm:
        assert_served(llm, model, tmp_path / "1", "all-linear")
        assert_served(llm, model, tmp_path / "2", ["qkv_proj"], rank_pattern={"qkv_proj": 2})


@pytest.mark.parametrize("family", ["qwen3", pytest.param("gemma2", marks=slow)])
def test_a_tied_head(tmp_path, family):
    model = random_family(family, tie_word_embeddings=True)
    with engine(save_model(model, tmp_path / "base"), **ENDS) as llm:
        for name in ("lm_head", "embed_tokens"):
            assert_served(llm, model, tmp_path / name, [name])
        assert_served(llm, model, tmp_path / "tied", ["embed_tokens"], ensure_weight_tying=True)

        # By default, peft saves the tables that it adapts.
        adapted = save_adapter(copy.deepcopy(model), tmp_path, 0, 4, ["embed_tokens", "lm_head"])
        adapted.save_pretrained(tmp_path / "whole")
        assert_agrees(adapted, ask(llm, tmp_path / "whole"))
        adapted.get_input_embeddings().weight.data[5] += 1
        adapted.save_pretrained(tmp_path / "retrained")
        with pytest.raises(ValueError, match="differs from the model's"):
            ask(llm, tmp_path / "retrained")


@slow
def test_head_of_a_large_vocabulary(tmp_path):
    model = random_family("qwen3", vocab_size=262_144)
    with engine(save_model(model, tmp_path / "base"), max_num_seqs=2, **ENDS) as llm:
        assert_served(llm, model, tmp_path / "adapter", ["lm_head"])


@slow
def test_an_image_encoder_is_refused(tmp_path):
    seer = SEERS["llava"](0)
    with engine(seer.save(tmp_path / "base"), **LORA) as llm:
        save_adapter(seer.model, tmp_path / "adapter", 0, 4, ["q_proj"])
        with pytest.raises(ValueError, match="adapters on an image encoder"):
            ask(llm, tmp_path / "adapter")


@slow
@sweep
@pytest.mark.parametrize("family", FAMILIES)
def test_all_linear_layers_of_each_family(tmp_path, family, record_property):
    model = random_family(family)
    path = save_model(model, tmp_path / "base")
    try:
        adapted = save_adapter(model, tmp_path / "adapter", 0, 4, "all-linear")
    except ValueError as error:
        pytest.skip(f"peft makes no such adapter: {error}")
    try:
        with engine(path, **LORA) as llm:
            results = ask(llm, Path(tmp_path, "adapter"))
    except ValueError as error:
        assert "does not support" in str(error)
        record_property("refused", str(error))
    else:
        assert_agrees(adapted, results)
