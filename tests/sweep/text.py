"""A scene for any text architecture."""

import json
from functools import partial
from importlib import metadata

import torch
from packaging.specifiers import SpecifierSet

from hpu_selftest.checks import inputs
from hpu_selftest.checks.states import cold, crossed, together
from hpu_selftest.models.families import FAMILIES, random_family, with_telling_buffers
from hpu_selftest.models.text import randomized, save_model, subject_of
from hpu_selftest.scenes import Scene
from hpu_selftest.subjects import Subject
from tests.sweep.shrinking import tiny_config
from tests.sweep.text_settings import DELIBERATE, NO_DEFAULT, SETTINGS

#: A prompt is a few such units long. They are longer than the windows, and cheap.
UNIT = 32
OPTIONS = {"block_size": 16}


def scene(architecture):
    checks = crossed(inputs.plain, *([cold] if architecture.changes else [cold, together]))
    return Scene("text", architecture.title, checks, partial(build, architecture), OPTIONS)


def random_instance(architecture, **changes):
    """Its configuration has only the keys that transformers knows, as after `save_pretrained`."""
    model_class, model_type = architecture.model_class, architecture.model_type
    if model_type in FAMILIES and architecture.kind == "text":
        known = model_class.config_class().to_dict().keys() | {"rope_scaling", "global_head_dim"}
        foreign = dict.fromkeys(FAMILIES[model_type].keys() - known, ...)
        return random_family(model_type, **{**foreign, **changes})
    config = tiny_config(model_class.config_class, **{**SETTINGS.get(model_type, {}), **changes})
    torch.manual_seed(0)
    model = model_class._from_config(config, attn_implementation="eager")
    model.base_model.do_not_compile = True  # Its class asks, while vLLM 0.26.0 runs that class too.
    return with_telling_buffers(randomized(model))


def save_under_its_name(architecture, model, folder):
    path = save_model(model, folder)
    _amend(folder, {"architectures": [architecture.name]})
    return path


def _amend(folder, keys):
    file = folder / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | keys))


def build(architecture, folder):
    if architecture.is_refused_by_name:
        return unbuilt(architecture, folder)
    model, fields = random_instance(architecture, **dict(architecture.changes)), {}
    releases, change = DELIBERATE.get(architecture.model_type, ("<0", None))
    if metadata.version("vllm") in SpecifierSet(releases):
        fields["plain_folder"] = save_model(model, folder / "reference")
        _amend(folder / "reference", change(model.config))
    return subject_of(model, save_under_its_name(architecture, model, folder), unit=UNIT, **fields)


def unbuilt(architecture, folder):
    """A refusal by name must need no more than a configuration."""
    config_class = architecture.model_class.config_class
    config_class(**NO_DEFAULT.get(architecture.model_type, {})).save_pretrained(folder)
    # Makers publish no such list, and vLLM's own classes of configuration may not take one.
    _amend(folder, {"architectures": [architecture.name], "mlp_layer_types": None})
    return Subject(str(folder), alphabet=[0], unit=UNIT)
