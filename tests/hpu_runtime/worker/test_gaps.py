"""Start-up names what a checkpoint lacks, where vLLM would serve uninitialized memory."""

import pytest
import torch

from tests.support import quantized
from tests.support.damage import changed, without
from tests.support.engines import engine, generate
from tests.support.families import random_family
from tests.support.models import assert_agrees, random_prompts, save_model

pytestmark = [pytest.mark.engine, pytest.mark.release(">=0.26"), pytest.mark.usefixtures("plugin")]
slow = pytest.mark.slow


def assert_refused(path, folder, part, missing, **options):
    """The message lists exactly what is `missing`."""
    broken = changed(path, folder / "broken", without(part))
    # The newest releases notice a missing part of an unquantized linear layer themselves.
    theirs = r"checkpoint lacks '\S+_proj\.(weight|bias)\.[qkv0]', which"
    message = rf"broken lacks {missing}\. |{theirs}"
    with pytest.raises(ValueError, match=message), engine(broken, **options):
        pass


@pytest.mark.parametrize(
    ("family", "part", "missing"),
    [
        ("qwen3", "1.self_attn.k_proj", r"the keys of model\.layers\.1\S+qkv_proj\.weight"),
        (
            "qwen3_moe",
            "1.mlp.experts.2.up",
            r"the up projection of local expert 2 of \S+w13_weight",
        ),
        pytest.param("qwen3_moe", "1.mlp.experts.3.down", r"local expert 3 of \S+", marks=slow),
        pytest.param("qwen3", "0.mlp.gate_proj", r"part 1 of \S+gate_up_proj\.weight", marks=slow),
        pytest.param("qwen3", "0.self_attn.o_proj", r"\S+o_proj\.weight", marks=slow),
        pytest.param("qwen3", "lm_head", r"lm_head\.weight", marks=slow),
        pytest.param("qwen2", "0.self_attn.v_proj.bias", r"the values of \S+\.bias", marks=slow),
        pytest.param("llama", "0.self_attn.q_proj", r"the queries of \S+\.weight", marks=slow),
    ],
)
def test_what_is_missing_is_named(tmp_path, family, part, missing):
    path = save_model(random_family(family, tie_word_embeddings=False), tmp_path / "whole")
    assert_refused(path, tmp_path, part, missing)


@slow
@pytest.mark.parametrize(
    ("part", "missing"),
    [
        ("1.self_attn.v_proj", r"the values of \S+qweight, the values of \S+qzeros"),
        ("1.mlp.experts.1.gate_proj.qweight", r"the gate of local expert 1 of \S+w13_qweight"),
        ("1.input_layernorm", r"\S+input_layernorm\.weight"),
    ],
)
def test_in_packed_weights(tmp_path, part, missing):
    model = random_family("qwen3_moe", moe_intermediate_size=64)
    checkpoint = quantized.Checkpoint(model, tmp_path / "whole", *quantized.awq())
    assert_refused(checkpoint.path, tmp_path, part, missing)


@slow
def test_while_quantizing(tmp_path):
    path = save_model(random_family("qwen3"), tmp_path / "whole")
    missing = r"the keys of \S+qkv_proj\.weight"
    assert_refused(path, tmp_path, "0.self_attn.k_proj", missing, quantization="fp8_per_channel")


def test_a_tied_head_needs_no_tensor(tmp_path):
    model = random_family("qwen3", tie_word_embeddings=True)
    path = changed(save_model(model, tmp_path / "whole"), tmp_path / "tied", without("lm_head"))
    with engine(path) as llm:
        assert_agrees(model, generate(llm, random_prompts([9]), max_tokens=2))


@slow
def test_an_encoder_needs_no_pooler_of_transformers(tmp_path):
    import transformers

    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=256, num_hidden_layers=1, **sizes)
    model = transformers.BertModel(config, add_pooling_layer=False).eval()
    path = save_model(model, tmp_path)
    with engine(path, runner="pooling", model_impl="transformers") as llm:
        (result,) = llm.encode([{"prompt_token_ids": [1, 2, 3]}], pooling_task="embed")
    expected = model(torch.tensor([[1, 2, 3]])).last_hidden_state[0, 0].detach()
    torch.testing.assert_close(result.outputs.data, expected / expected.norm(), atol=1e-4, rtol=0)


@slow
def test_the_check_can_be_switched_off(tmp_path):
    path = save_model(random_family("qwen3"), tmp_path / "whole")
    broken = changed(path, tmp_path / "broken", without("1.self_attn.k_proj"))
    with engine(broken, model_loader_extra_config={"enable_weights_track": False}) as llm:
        assert llm.supported_tasks
