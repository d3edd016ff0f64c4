"""What `--model` makes of a checkpoint."""

from pathlib import Path

import pytest
import torch
import transformers

from hpu_selftest import checkpoint
from hpu_selftest.models import first_layers, images, poolers, speech
from hpu_selftest.models.families import decoder
from hpu_selftest.results import BadOrder

SERVING = {"text", "sampling", "speculation", "embeddings", "offloading", "reload"}


@pytest.mark.parametrize(
    ("build", "areas"),
    [
        (lambda folder: decoder("qwen3", folder), {*SERVING, "lora"}),
        (lambda folder: decoder("mistral", folder), {*SERVING, "lora", "window"}),
        (lambda folder: images.seer("llava", folder), {*SERVING, "images"}),
        (speech.whisper, {"speech"}),
        (lambda folder: poolers.sentence_encoder(folder, mean=True), {"pooling"}),
    ],
)
def test_the_areas_follow_from_the_model(tmp_path, build, areas):
    subject = build(tmp_path)
    found = checkpoint.examine(subject.folder, tmp_path / "scratch", {})
    assert {scene.area for scene in checkpoint.scenes(found, asked=())} == areas
    assert (found.subject.kind, found.subject.pooling) == (subject.kind, subject.pooling)


def test_a_model_with_experts_answers_to_that_area(tmp_path):
    found = checkpoint.examine(decoder("deepseek_v3", tmp_path).folder, tmp_path / "scratch", {})
    assert found.areas == {"experts", "mla"}
    assert next(checkpoint.scenes(found, asked={"mla"})).area == "mla"


def test_a_model_beyond_the_host_s_memory_is_cut_to_its_first_layers(tmp_path):
    folder = Path(decoder("gemma3_text", tmp_path).folder)
    whole = transformers.AutoModelForCausalLM.from_pretrained(folder)
    needed = 12 * whole.num_parameters()
    assert first_layers.cut_to_fit(folder, whole.config, tmp_path / "cut", needed) is None
    said = first_layers.cut_to_fit(folder, whole.config, tmp_path / "cut", needed - 100)
    assert "only the first 3 of its 4 layers" in said
    cut, loading = type(whole).from_pretrained(tmp_path / "cut", output_loading_info=True)
    assert not loading["missing_keys"] and not loading["unexpected_keys"]
    tokens = torch.arange(40)[None]
    ours, theirs = (each(tokens, output_hidden_states=True).hidden_states for each in (cut, whole))
    assert (len(ours), torch.equal(ours[2], theirs[2])) == (4, True)
    with pytest.raises(BadOrder, match="Not even its first layer fits"):
        first_layers.cut_to_fit(folder, whole.config, tmp_path / "none", 1000)


def test_a_folder_without_safetensors_is_refused(tmp_path):
    folder = Path(decoder("qwen3", tmp_path).folder)
    (folder / "model.safetensors").unlink()
    with pytest.raises(BadOrder, match="no weights in safetensors files"):
        checkpoint.examine(str(folder), tmp_path / "scratch", {})
