"""A tiny image model as its maker publishes it, with a model of transformers as its reference."""

import json
import re
import shutil
from contextlib import contextmanager, nullcontext
from pathlib import Path
from types import SimpleNamespace

import torch
import transformers
from safetensors.torch import load_file, save_file

from hpu_selftest.models.families import with_telling_buffers
from hpu_selftest.models.text import EOS, randomized, require
from tests.support.engines import engine, greedy
from tests.support.models import assert_agrees


class Tower:
    placeholder = "<image>"
    #: The engine's.
    options = {"limit_mm_per_prompt": {"image": 2}}  # noqa: RUF012
    #: The tokens that the model must not write, since its reference would take them for images.
    special = slice(EOS + 1, None)

    def __init__(self, seed=0):
        torch.manual_seed(seed)
        self.model = with_telling_buffers(randomized(self.build()))
        self.model.get_output_embeddings().weight.data[self.special] = 0

    def build(self):
        raise NotImplementedError

    def write(self, folder):
        """Makes the maker's checkpoint of the one that transformers has saved in `folder`."""
        raise NotImplementedError

    def inputs(self, tokens, images):
        """The reference's arguments for the engine's `tokens`, of shape `[1, length]`."""
        raise NotImplementedError

    def prompt(self, text, images):
        """`text` has a placeholder for each image."""
        return {"prompt": text} | ({"multi_modal_data": {"image": [*images]}} if images else {})

    def sizes(self):
        """The context in which vLLM builds the model."""
        return nullcontext()

    def save(self, folder):
        self.model.save_pretrained(folder)
        (folder / "generation_config.json").unlink(missing_ok=True)
        self.write(folder)
        self.path = str(folder)
        return self.path

    @contextmanager
    def engine(self, **options):
        with self.sizes(), engine(self.path, **{**self.options, **options}) as llm:
            yield llm

    def ask(self, llm, questions, **options):
        """Each question is a text with a {} for each image, and the images."""
        prompts = [
            self.prompt(text.format(*[self.placeholder] * len(images)), images)
            for text, images in questions
        ]
        return llm.generate(prompts, greedy(**{"max_tokens": 5, **options}), use_tqdm=False)

    def assert_agrees(self, questions, results):
        for (_, images), result in zip(questions, results, strict=True):

            def reference(tokens, images=images, **options):
                inputs = self.inputs(tokens, images) if images else {"input_ids": tokens}
                return SimpleNamespace(logits=self.model(**inputs, **options).logits)

            assert_agrees(reference, [result])


def model_of(model_type, **config):
    require(model_type)
    # Not through AutoConfig, in which vLLM registers classes of its own.
    name = transformers.models.auto.configuration_auto.CONFIG_MAPPING_NAMES[model_type]
    config = getattr(transformers, name)(**config, tie_word_embeddings=False)
    cls = getattr(transformers, name.replace("Config", "ForConditionalGeneration"))
    return cls._from_config(config, attn_implementation="eager")


def stored(folder):
    file = folder / "model.safetensors"
    tensors = {name: x.clone() for name, x in load_file(file).items()}
    file.unlink()
    return tensors


def store(tensors, folder, name="model.safetensors"):
    save_file({key: x.contiguous() for key, x in tensors.items()}, folder / name, {"format": "pt"})


def renamed(tensors, patterns):
    """Each of the `patterns` is replaced in turn."""
    for old, new in patterns.items():
        tensors = {re.sub(old, new, name): x for name, x in tensors.items()}
    return tensors


def in_pairs(rows, width=16):
    """transformers turns the two halves of a head, and some makers its neighbouring channels."""
    return rows.unflatten(0, (-1, 2, width // 2)).transpose(1, 2).flatten(0, 2)


def write_json(file, **fields):
    file.write_text(json.dumps(fields))


def add_remote_code(folder, name):
    """It stands in for the maker's, with the same interface."""
    shutil.copy(Path(__file__).with_name("remote") / f"{name}.py", folder)
