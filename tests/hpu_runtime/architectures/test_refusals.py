"""A model that cannot run gets one message, with its name and the cause."""

import json

import pytest
import torch
import transformers

from hpu_selftest.models.text import small_config
from tests.support.engines import configure, engine, logged
from tests.support.families import random_family
from tests.support.models import save_model

pytestmark = [pytest.mark.engine, pytest.mark.release(">=0.26"), pytest.mark.usefixtures("plugin")]


def named(folder, architecture, model_type="qwen3"):
    """A configuration without weights, which no refusal by name needs."""
    small_config(model_type, architectures=[architecture]).save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize("name", ["DeepseekV4ForCausalLM", "DeepseekV4ForSequenceClassification"])
@pytest.mark.parametrize("options", [{}, {"model_impl": "transformers"}], ids=str)
def test_code_for_gpus(tmp_path, name, options):
    with pytest.raises(ValueError, match=f"does not support {name}: .* runs on GPUs alone"):
        configure(named(tmp_path, name), **options)


def test_a_model_that_vllm_would_get_wrong(tmp_path):
    with pytest.raises(ValueError, match=r"does not support DogeForCausalLM: .* drops the mask"):
        configure(named(tmp_path, "DogeForCausalLM", "doge"))


@pytest.mark.release(">=0.36")
def test_an_option_that_serves_it_is_named(tmp_path):
    path = named(tmp_path, "FlintForCausalLM", "flint")
    with pytest.raises(ValueError, match="It is served with --model-impl transformers"):
        configure(path)
    assert configure(path, model_impl="transformers").model_config.using_transformers_backend()


def test_a_plugin_s_own_class_is_left_alone(tmp_path, monkeypatch):
    from vllm import ModelRegistry
    from vllm.model_executor.models.qwen3 import Qwen3ForCausalLM

    monkeypatch.setattr(ModelRegistry, "models", dict(ModelRegistry.models))
    ModelRegistry.register_model(
        "DogeForCausalLM", type("Own", (Qwen3ForCausalLM,), {"__module__": __name__})
    )
    assert (
        configure(named(tmp_path, "DogeForCausalLM")).model_config.architecture == "DogeForCausalLM"
    )


def test_experts_that_the_transformers_backend_would_change(tmp_path):
    path = save_model(random_family("qwen3_moe", hidden_act="gelu"), tmp_path)
    with pytest.raises(ValueError, match=r"the experts of qwen3_moe .* a plain SiLU"):
        configure(path, model_impl="transformers")


def test_a_key_that_the_configuration_lacks(tmp_path):
    path = named(tmp_path, "SolarForCausalLM")
    refused = pytest.raises(ValueError, match=r"SolarForCausalLM: its config.json lacks `\w+`")
    with refused, engine(path, load_format="dummy", skip_tokenizer_init=True):
        pass


def test_a_gpu_s_kernel_that_no_table_knows(tmp_path, monkeypatch):
    from vllm.model_executor.layers.activation import SiluAndMul

    monkeypatch.setattr(SiluAndMul, "forward_oot", lambda self, x: __import__("flashinfer"))
    path = save_model(random_family("qwen3"), tmp_path)
    refused = pytest.raises(ValueError, match=r"Qwen3ForCausalLM: .* GPUs alone \(vllm/.*py:\d+")
    with refused, engine(path):
        pass


@pytest.mark.parametrize(("name", "notes"), [("Qwen3ForCausalLM", 0), ("OwnForCausalLM", 1)])
def test_a_model_that_no_sweep_covers_is_noted_once(tmp_path, monkeypatch, name, notes):
    from vllm import ModelRegistry
    from vllm.model_executor.models.qwen3 import Qwen3ForCausalLM

    monkeypatch.setattr(ModelRegistry, "models", dict(ModelRegistry.models))
    ModelRegistry.register_model(name, Qwen3ForCausalLM)
    path = save_model(random_family("qwen3"), tmp_path)
    file = tmp_path / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"architectures": [name]}))
    with logged() as records, engine(path):
        messages = [
            each.getMessage() for each in records if "selftest --model" in each.getMessage()
        ]
    assert [name in message for message in messages] == [True] * notes


def test_a_setting_that_vllm_disregards(tmp_path):
    path = save_model(random_family("nemotron_h", mlp_hidden_act="gelu"), tmp_path)
    with pytest.raises(ValueError, match=r"NemotronHForCausalLM: its mlp_hidden_act is 'gelu'"):
        configure(path)


def test_a_key_that_is_missed_before_loading(tmp_path):
    with pytest.raises(ValueError, match=r"NomicBertModel: its config.json lacks `activation_f"):
        configure(named(tmp_path, "NomicBertModel", "nomic_bert"))


@pytest.mark.parametrize(
    ("name", "release", "covered"),
    [
        ("DbrxForCausalLM", "0.36.0", True),
        ("DbrxForCausalLM", "0.36.1+cpu", True),
        ("DbrxForCausalLM", "0.37.0.dev5", True),
        ("DbrxForCausalLM", "0.34.0", False),
        ("DbrxForCausalLM", "0.20.0", False),
        ("Qwen3ForCausalLM", "0.35.0", True),
        ("Qwen3ForCausalLM", "0.20.0", True),
    ],
)
def test_a_sweep_covers_only_the_releases_around_it(name, release, covered):
    from hpu_runtime.architectures.evidence import is_covered

    assert is_covered(name, False, release) is covered


def test_a_checkpoint_in_another_form(tmp_path):
    model = random_family("qwen3")
    model.model.stranger = torch.nn.Linear(2, 2)
    refused = pytest.raises(ValueError, match=r"Qwen3ForCausalLM: the checkpoint has `.*stranger")
    with refused, engine(save_model(model, tmp_path)):
        pass


def test_a_checkpoint_without_a_tensor(tmp_path):
    model = random_family("qwen3")
    del model.model.norm
    refused = pytest.raises(ValueError, match=r"Qwen3ForCausalLM: the checkpoint lacks .*norm")
    with refused, engine(save_model(model, tmp_path)):
        pass


def test_a_tensor_of_another_shape(tmp_path):
    path = save_model(random_family("qwen3"), tmp_path)
    refused = pytest.raises(ValueError, match=r"Qwen3ForCausalLM: a tensor .* another shape")
    with refused, engine(path, hf_overrides={"intermediate_size": 256}):
        pass


def test_a_tied_head_that_vllm_would_leave_uninitialized(tmp_path):
    path = save_model(random_family("deepseek_v3", tie_word_embeddings=True), tmp_path)
    with pytest.raises(ValueError, match="DeepseekV3ForCausalLM: its head is tied"), engine(path):
        pass


@pytest.mark.release("<0.31")
def test_aria_on_older_releases(tmp_path):
    transformers.AriaConfig(architectures=["AriaForConditionalGeneration"]).save_pretrained(
        tmp_path
    )
    with pytest.raises(ValueError, match="cannot load its experts"):
        configure(str(tmp_path))


@pytest.mark.release("<0.36")
def test_emu3_on_older_releases(tmp_path):
    transformers.Emu3Config(architectures=["Emu3ForConditionalGeneration"]).save_pretrained(
        tmp_path
    )
    with pytest.raises(ValueError, match=r"Emu3\w+: .* served with --language-model-only"):
        configure(str(tmp_path), skip_tokenizer_init=True)
