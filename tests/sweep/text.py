"""A scene for any text architecture."""

import json
from functools import partial

import torch

from hpu_selftest.checks import inputs
from hpu_selftest.checks.states import cold, crossed, together
from hpu_selftest.models.families import FAMILIES, random_family, with_telling_buffers
from hpu_selftest.models.text import randomized, save_model, subject_of
from hpu_selftest.scenes import Scene
from tests.sweep.shrinking import tiny_config
from tests.sweep.text_settings import PUBLISHED, SETTINGS

#: A prompt is a few such units long. They are longer than the windows, and cheap.
UNIT = 32
OPTIONS = {"block_size": 16}


def scene(architecture):
    checks = crossed(inputs.plain, cold, together)
    return Scene("text", architecture.name, checks, partial(build, architecture), OPTIONS)


def random_instance(architecture, **changes):
    model_class, model_type = architecture.model_class, architecture.model_type
    if model_type in FAMILIES and architecture.kind == "text":
        return random_family(model_type, **changes)
    config = tiny_config(model_class.config_class, **{**SETTINGS.get(model_type, {}), **changes})
    torch.manual_seed(0)
    model = model_class._from_config(config, attn_implementation="eager")
    return with_telling_buffers(randomized(model))


def save_as_published(architecture, model, folder):
    path = save_model(model, folder)
    saved = json.loads((folder / "config.json").read_text())
    saved |= {**PUBLISHED.get(architecture.model_type, {}), "architectures": [architecture.name]}
    (folder / "config.json").write_text(json.dumps(saved, indent=2))
    return path


def build(architecture, folder):
    model = random_instance(architecture)
    return subject_of(model, save_as_published(architecture, model, folder), unit=UNIT)
