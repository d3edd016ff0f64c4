"""A scene for any architecture that takes images, with a processor of transformers' own."""

import inspect
import json
import re
import shutil
import string
from dataclasses import replace
from functools import partial
from importlib import metadata

import torch
import transformers
from packaging.specifiers import SpecifierSet
from safetensors.torch import load_file, save_file
from transformers.models.auto.image_processing_auto import IMAGE_PROCESSOR_MAPPING_NAMES
from transformers.models.auto.processing_auto import PROCESSOR_MAPPING_NAMES
from transformers.models.auto.video_processing_auto import VIDEO_PROCESSOR_MAPPING_NAMES

from hpu_selftest.checks import inputs
from hpu_selftest.checks.states import cold, crossed, together
from hpu_selftest.models import images as seers
from hpu_selftest.models.families import with_telling_buffers
from hpu_selftest.models.text import EOS, VOCAB, Unavailable, byte_tokenizer, randomized, subject_of
from hpu_selftest.questions import Question
from hpu_selftest.results import Verdict
from hpu_selftest.scenes import Scene
from hpu_selftest.subjects import Subject
from tests.support.towers import QUESTIONS, TOWERS
from tests.sweep.images_recipes import PATCH, RECIPES, SIDE, Recipe
from tests.sweep.shrinking import tiny_settings
from tests.sweep.text import OPTIONS, UNIT, unbuilt

#: vLLM reads these only in their maker's form, which `TOWERS` writes.
_AS_PUBLISHED = {"ernie4_5_vl_moe": "ernie4_5_vl"}
_TOWER_SIZES = {
    64: "out_hidden_size text_hidden_size projection_dim output_dim",
    48: "intermediate_size encoder_ffn_dim projector_hidden_size alignment_intermediate_size",
    32: "hidden_size encoder_hidden_size d_model",
    25: "num_position_embeddings num_patches",
    16: "head_dim window_size downsample_hidden_size",
    2: "depth num_hidden_layers encoder_layers num_heads num_attention_heads num_key_value_heads "
    "encoder_attention_heads",
}
_TOWER = {name: size for size, names in _TOWER_SIZES.items() for name in names.split()}
_TOWER |= {"image_size": SIDE, "patch_size": PATCH}
_TOWER_LISTS = {"deepstack_visual_indexes": [0], "fullatt_block_indexes": [1]}
_PINPOINTS = [[SIDE, 2 * SIDE], [2 * SIDE, SIDE], [2 * SIDE, 2 * SIDE]]
# A processor's `size`, by its keys. With both edges, they count pixels.
_SIZES = [
    {"height": SIDE, "width": SIDE},
    {"shortest_edge": SIDE},
    {"longest_edge": 2 * SIDE},
    {"shortest_edge": SIDE**2, "longest_edge": (4 * SIDE) ** 2},
]
# vLLM's Transformers backend finds an image's placeholder in it.
_TEMPLATE = (
    "{%% for turn in messages %%}{%% for part in turn.content %%}"
    "{{ '%s' if part.type == 'image' else part.text }}{%% endfor %%}{%% endfor %%}"
)


def scene(architecture):
    if architecture.model_type in _AS_PUBLISHED:
        return _published_scene(architecture.name, TOWERS[_AS_PUBLISHED[architecture.model_type]])
    recipe = RECIPES.get(architecture.model_type, Recipe())
    kind = _after_an_image if recipe.one_image or not recipe.placeholder else inputs.pictured
    options = {**OPTIONS, "limit_mm_per_prompt": {"image": 2, "video": 0, "audio": 0}}
    if not recipe.takes_images:
        kind, options = inputs.plain, OPTIONS
    checks = crossed(kind, cold, together)
    return Scene("images", architecture.name, checks, partial(build, architecture), options)


def _published_scene(name, tower_class):
    """The reference cannot read the maker's form, so the check builds it again beside vLLM."""
    checks = {"together": partial(_compare_in_place, tower_class)}
    return Scene(
        "images", name, checks, partial(_saved, tower_class), OPTIONS | tower_class.options
    )


def _saved(tower_class, folder):
    return Subject(tower_class().save(folder), list(range(EOS)), kind="images", unit=2 * UNIT)


def _compare_in_place(tower_class, engine):
    tower = tower_class()
    try:
        tower.assert_agrees(QUESTIONS, tower.ask(engine.llm, QUESTIONS))
    except AssertionError as error:
        return Verdict("wrong", str(error))
    return Verdict("passed", "In its maker's form, it agrees with transformers.")


def _after_an_image(subject, tokens, variant):
    """For a model that takes one image."""
    pictures = subject.pictures
    words = [pictures.words[token % len(pictures.words)] for token in tokens]
    image = pictures.images[variant % len(pictures.images)]
    text = "".join(words[pictures.lengths[0] :]) or "a"
    return Question(tokens, text=pictures.placeholder + text, images=(image,))


def save(architecture, folder):
    """Writes a checkpoint for vLLM, and in its folder `plain` one for transformers."""
    recipe = RECIPES.get(architecture.model_type, Recipe())
    seer = _seer(architecture, recipe)
    # transformers would take a placeholder in an answer for one more image.
    seer.model.get_output_embeddings().weight.data[EOS + 1 :] = 0
    seer.save(folder)
    shutil.copytree(folder, folder / "plain")
    _save_as_published(architecture, recipe, folder)
    return seer


def build(architecture, folder):
    """One without a recipe must be refused. If the engine starts on it, it needs a recipe."""
    if architecture.model_type not in RECIPES.keys() | seers.SEERS.keys():
        byte_tokenizer().save_pretrained(folder)
        return replace(unbuilt(architecture, folder), kind="images")
    recipe, seer = RECIPES.get(architecture.model_type, Recipe()), save(architecture, folder)
    words = list(string.ascii_letters)
    pictures = seers.pictures_for(seer.processor, seer.placeholder, words, recipe.side)
    if recipe.one_size:
        pictures.images[-1], pictures.lengths[-1] = pictures.images[2], pictures.lengths[2]
    # One image must fit before the middle of another.
    unit = -(-(3 * max(pictures.lengths) // 2 + 3) // UNIT) * UNIT
    fields = {
        "kind": "images",
        "pictures": pictures,
        "unit": unit,
        "plain_folder": f"{folder}/plain",
    }
    return subject_of(seer.model, str(folder), **fields)


def _seer(architecture, recipe):
    if architecture.model_type in seers.SEERS:
        return seers.SEERS[architecture.model_type](0)
    if metadata.version("vllm") not in SpecifierSet(recipe.shrinks_on):
        raise Unavailable("This release of vLLM has the sizes of the maker's images in its code")
    named = {f"{role}_token": text for role, text in recipe.tokens.items()}
    special = dict.fromkeys([*named.values(), *recipe.more_tokens])
    ends = dict.fromkeys(("bos_token", "pad_token", "unk_token"), "<eos>")
    tokenizer = byte_tokenizer(*special, extra_special_tokens=named, **ends, **recipe.tokenizer)
    config = _config(architecture.model_class.config_class, recipe, tokenizer)
    torch.manual_seed(0)
    try:
        model = architecture.model_class._from_config(config, attn_implementation="eager")
        processor = _processor(recipe.processor_of or architecture.model_type, recipe, tokenizer)
    except ImportError as error:
        raise Unavailable(" ".join(str(error).split())) from None
    if (mark := recipe.mended_with) and mark not in inspect.getsource(inspect.getmodule(model)):
        raise Unavailable("This release of transformers has a fault in its own code for it")
    placeholder = recipe.placeholder.format(**recipe.tokens)
    processor.chat_template = _TEMPLATE % placeholder
    return seers.Seer(with_telling_buffers(randomized(model)), processor, placeholder)


def _config(config_class, recipe, tokenizer):
    default = config_class()
    settings = {"tie_word_embeddings": False}
    for name, value in default.to_dict().items():
        if token := re.fullmatch(r"(\w+_token)_(id|index)", name):
            settings[name] = getattr(tokenizer, f"{token[1]}_id", VOCAB - 1)
        elif name == "image_grid_pinpoints":
            settings[name] = _PINPOINTS
        elif name.endswith(("_hidden_size", "_intermediate_size")) and value:
            settings[name] = 48
    for name in config_class.sub_configs:
        if (part := getattr(default, name, None)) is not None:
            sizes = _text_sizes(part) if name == "text_config" else _tower_sizes(part)
            settings[name] = {"model_type": part.model_type, **sizes}
    return config_class(**_merged(settings, recipe.config))


def _text_sizes(config):
    sizes = tiny_settings(type(config))
    if "num_key_value_heads" in config.to_dict():
        sizes.setdefault("num_key_value_heads", 2)
    return sizes | {"max_position_embeddings": 2048, "tie_word_embeddings": False}


def _tower_sizes(config):
    sizes = {}
    for name, value in config.to_dict().items():
        if name in _TOWER:
            sizes[name] = [_TOWER[name]] * 2 if isinstance(value, list | tuple) else _TOWER[name]
        elif name in _TOWER_LISTS:
            sizes[name] = _TOWER_LISTS[name]
        elif name == "layer_types":
            sizes[name] = [*dict.fromkeys(value)] * 2
            del sizes[name][2:]
    return sizes


def _processor(model_type, recipe, tokenizer):
    cls = getattr(transformers, PROCESSOR_MAPPING_NAMES[model_type])
    parameters = inspect.signature(cls.__init__).parameters
    given = {"tokenizer": tokenizer, "patch_size": PATCH}
    for name, table in (
        ("image_processor", IMAGE_PROCESSOR_MAPPING_NAMES),
        ("video_processor", VIDEO_PROCESSOR_MAPPING_NAMES),
    ):
        if name in parameters:
            given[name] = _shrunk(recipe.classes.get(name) or table[model_type], recipe.pixels)
    if "feature_extractor" in recipe.classes:
        given["feature_extractor"] = getattr(transformers, recipe.classes["feature_extractor"])()
    return cls(**{name: given[name] for name in given.keys() & parameters} | recipe.processor)


def _shrunk(names, changes):
    """An image or video processor. transformers' tables name one, or one for each backend."""
    name = names if isinstance(names, str) else names.get("torchvision") or names["pil"]
    cls = getattr(transformers, name)
    default, settings = cls().to_dict(), {}
    for key in default.keys() & {"size", "crop_size"}:
        keys = {each for each, value in dict(default[key] or {}).items() if value}
        settings[key] = next((size for size in _SIZES if size.keys() == keys), default[key])
    tiny = {"patch_size": PATCH, "image_grid_pinpoints": _PINPOINTS, "max_patches": 4}
    settings |= {key: value for key, value in tiny.items() if hasattr(cls, key)}
    return cls(**settings | changes)


def _merged(settings, changes):
    """A value of `...` takes a setting out."""
    merged = dict(settings)
    for name, value in changes.items():
        is_part = name.endswith("_config") and isinstance(value, dict)
        merged[name] = _merged(settings.get(name) or {}, value) if is_part else value
    return json.loads(json.dumps({k: v for k, v in merged.items() if v is not ...}))


def _save_as_published(architecture, recipe, folder):
    saved = json.loads((file := folder / "config.json").read_text())
    saved = _merged(saved, {**recipe.published, "architectures": [architecture.name]})
    file.write_text(json.dumps(saved, indent=2))
    if recipe.names:
        tensors = load_file(file := folder / "model.safetensors")
        for old, new in recipe.names.items():
            tensors = {re.sub(old, new, name): x.clone() for name, x in tensors.items()}
        save_file(tensors, file, {"format": "pt"})
    if recipe.weights_in:
        (folder / recipe.weights_in).mkdir()
        (folder / "model.safetensors").rename(folder / recipe.weights_in / "model.safetensors")
