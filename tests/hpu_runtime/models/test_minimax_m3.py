"""Our own code for MiniMax-M3, against transformers'."""

import json

import pytest
import torch
import transformers

from tests.support.engines import engine, generate, metric
from tests.support.families import random_family
from tests.support.models import (
    assert_agrees,
    byte_tokenizer,
    random_prompts,
    randomized,
    save_model,
)

pytestmark = [pytest.mark.engine, pytest.mark.release(">=0.26"), pytest.mark.usefixtures("plugin")]

FAMILY = "minimax_m3_vl_text"


def assert_serves(model, path, **options):
    """The index passes keys over from 37 tokens on. Its runs of 12 end inside the blocks."""
    limits = {"max_num_batched_tokens": 45, "max_model_len": 160, "num_gpu_blocks_override": 16}
    with engine(path, env={"VLLM_PROMPT_BS_BUCKET_MAX": "2"}, **limits, **options) as llm:
        (long,) = random_prompts([130], seed=1)
        results = generate(llm, [long], max_tokens=3)
        results += generate(llm, [[*long, 1], [*long[:70], 3], [*long[:66], 4]], max_tokens=3)
        assert results[1].num_cached_tokens > 0
        results += generate(llm, random_prompts([1, 30, 45, 47, 60]), max_tokens=24)
        assert metric(llm, "vllm:num_preemptions") > 0
    assert_agrees(model, results)


def test_as_transformers_saves_it(tmp_path):
    model = random_family(FAMILY)
    assert_serves(model, save_model(model, tmp_path))


def as_published(folder):
    """With an image encoder, and with the maker's names for weights and for settings."""
    text = random_family(FAMILY).config
    tower = {"hidden_size": 48, "intermediate_size": 32, "num_hidden_layers": 1}
    config = transformers.MiniMaxM3VLConfig(
        text_config=text,
        vision_config={**tower, "num_attention_heads": 2},
        projector_hidden_size=32,
    )
    torch.manual_seed(0)
    model = randomized(
        transformers.AutoModelForImageTextToText.from_config(config, attn_implementation="eager")
    )
    model.save_pretrained(folder), byte_tokenizer().save_pretrained(folder)
    saved = json.loads((folder / "config.json").read_text())
    own = saved["text_config"]
    own["moe_layer_freq"] = [int(kind == "sparse") for kind in own.pop("mlp_layer_types")]
    own["sparse_attention_config"] = {
        "sparse_attention_freq": [int("sparse" in kind) for kind in own.pop("layer_types")],
        "sparse_num_index_heads": own.pop("index_n_heads"),
        "sparse_index_dim": own.pop("index_head_dim"),
        "sparse_block_size": own.pop("index_block_size"),
        "sparse_topk_blocks": own.pop("index_topk_blocks"),
        "sparse_local_block": own.pop("index_local_blocks"),
    }
    own |= own.pop("rope_parameters")
    merging = {"spatial_merge_size": 2, "temporal_patch_size": 2}
    saved["vision_config"]["img_token_compression_config"] = merging
    (folder / "config.json").write_text(json.dumps(saved))
    return model


def test_as_its_maker_publishes_it(tmp_path):
    assert_serves(as_published(tmp_path), str(tmp_path), language_model_only=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    "config",
    [
        {
            "index_block_size": 16,
            "index_topk_blocks": 2,
            "index_local_blocks": 0,
            "index_head_dim": 16,
        },
        {
            "index_block_size": 5,
            "index_topk_blocks": 4,
            "index_local_blocks": 2,
            "num_local_experts": 20,
        },
        {"index_n_heads": 1, "num_key_value_heads": 1, "tie_word_embeddings": True},
    ],
    ids=["no latest run", "short runs", "one head"],
)
def test_other_sizes(tmp_path, config):
    model = random_family(FAMILY, **config)
    assert_serves(model, save_model(model, tmp_path))


@pytest.mark.sweep
@pytest.mark.parametrize(
    "options",
    [
        {"tensor_parallel_size": 2},
        {"tensor_parallel_size": 2, "enable_expert_parallel": True},
        {"pipeline_parallel_size": 2},
    ],
    ids=str,
)
def test_two_cards(tmp_path, options):
    model = random_family(FAMILY)
    assert_serves(model, save_model(model, tmp_path), **options)


def test_another_form_of_it_is_refused(tmp_path):
    path = save_model(random_family(FAMILY, attention_output_gate=True), tmp_path)
    with pytest.raises(ValueError, match="with attention_output_gate=True"), engine(path):
        pass
