"""Image models that vLLM's own code gets wrong, or cannot run here. They are the sweep's."""

import json
from pathlib import Path

import pytest

from tests.support.engines import configure, engine
from tests.support.images import Seer, drawn
from tests.support.towers import TOWERS
from tests.sweep import images
from tests.sweep.registry import Architecture
from tests.sweep.text import unbuilt

pytestmark = [
    pytest.mark.engine,
    pytest.mark.release(">=0.26"),
    pytest.mark.usefixtures("plugin"),
    pytest.mark.slow,
]

QUESTIONS = [("Compare {} with {}, and say why.", [drawn(40, 24), drawn(24, 32, seed=1)])]
MENDED = [
    pytest.param("AriaForConditionalGeneration", marks=pytest.mark.release(">=0.31,<0.34")),
    pytest.param("Exaone4_5_ForConditionalGeneration", marks=pytest.mark.release(">=0.28,<0.35")),
    "GlmOcrForConditionalGeneration",
    "Granite4VisionForConditionalGeneration",
    "GraniteDoclingForConditionalGeneration",
    # Older releases read it only in its maker's form.
    pytest.param("HunYuanVLForConditionalGeneration", marks=pytest.mark.release(">=0.29")),
    "Qwen2_5OmniThinkerForConditionalGeneration",
    "Qwen3OmniMoeThinkerForConditionalGeneration",
    "Qwen3VLMoeForConditionalGeneration",
]
# These are published as a part of a model that also speaks.
THINKERS = {
    "Qwen2_5OmniThinkerForConditionalGeneration": ("qwen2_5_omni", "Qwen2_5OmniModel"),
    "Qwen3OmniMoeThinkerForConditionalGeneration": (
        "qwen3_omni_moe",
        "Qwen3OmniMoeForConditionalGeneration",
    ),
}
ONLY_IMAGES = {"limit_mm_per_prompt": {"image": 2, "video": 0, "audio": 0}}


def saved(name, folder):
    import transformers

    if not hasattr(transformers, name):
        pytest.skip(f"transformers lacks {name}")
    seer = Seer(str(folder), *images.save(Architecture(name, "images", name), folder))
    if name in THINKERS:
        file, (model_type, whole) = folder / "config.json", THINKERS[name]
        config = {"model_type": model_type, "architectures": [whole], "enable_audio_output": False}
        file.write_text(json.dumps(config | {"thinker_config": json.loads(file.read_text())}))
    return seer


@pytest.mark.parametrize("name", MENDED)
def test_mended(tmp_path, name):
    seer = saved(name, tmp_path)
    with engine(seer.path, max_num_batched_tokens=23, **ONLY_IMAGES) as llm:
        results = seer.ask(llm, QUESTIONS)
    seer.assert_agrees(QUESTIONS, results)


@pytest.mark.release(">=0.28,<0.35")
@pytest.mark.parametrize(
    ("name", "on_device"),
    [("OpenCUAForConditionalGeneration", False), ("Qwen2_5_VLForConditionalGeneration", True)],
)
def test_pixels_are_normalized_somewhere(tmp_path, name, on_device):
    """transformers has no OpenCUA, whose encoder in vLLM takes the pixels as they come."""
    path = saved("Qwen2_5_VLForConditionalGeneration", tmp_path).path
    config = configure(path, hf_overrides={"architectures": [name]})
    assert config.model_config.multimodal_config.mm_device_do_normalize is on_device


def test_a_refused_encoder_names_the_way_out(tmp_path):
    path = saved(name := "MiniMaxM3SparseForConditionalGeneration", tmp_path).path
    with pytest.raises(ValueError, match=f"{name}: .*image encoder.*--language-model-only"):
        configure(path)


def test_a_key_that_the_processor_needs_is_named(tmp_path):
    """vLLM reads ERNIE-4.5-VL only in its maker's form."""
    tower = TOWERS["ernie4_5_vl"]()
    file = Path(tower.save(tmp_path), "config.json")
    config = json.loads(file.read_text())
    del config["spatial_conv_size"]
    file.write_text(json.dumps(config))
    message = "does not support Ernie4_5_VLMoeFor.*config.json lacks `spatial_conv_size`"
    with pytest.raises(ValueError, match=message), tower.engine():
        pass


@pytest.mark.parametrize(
    "family",
    [
        pytest.param("Qwen4Exp", marks=pytest.mark.release(">=0.31")),
        pytest.param("MuseSpark", marks=pytest.mark.release(">=0.33")),
        pytest.param("Inkling2Loop", marks=pytest.mark.release(">=0.35")),
    ],
)
def test_refused_though_unreadable(tmp_path, family):
    name = f"{family}ForConditionalGeneration"
    unbuilt(Architecture(name, "images", name), tmp_path)
    with pytest.raises(ValueError, match=f"does not support {name}: .*GPUs alone"):
        configure(str(tmp_path))
