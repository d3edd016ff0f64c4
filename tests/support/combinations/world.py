"""What an engine should be serving at each moment, and the reference for that."""

import copy
import math
import shutil
from functools import partial
from typing import NamedTuple

import torch

from hpu_selftest.models import images as seers
from hpu_selftest.models.adapters import ATTENTION, save_adapter
from hpu_selftest.models.quantized import auto_round
from tests.support import quantized
from tests.support.combinations.setups import IMAGES
from tests.support.families import random_family
from tests.support.models import save_model
from tests.support.mtp import add_qwen_layer
from tests.support.towers import TOWERS

#: The embedding of this token is not finite, so a request that meets it must fail.
OVERFLOWING = 7
ADAPTERS = (1, 2, 3)
_FAMILIES = {
    "window": "gemma3_text",
    "experts": "qwen3_moe",
    "mla": "deepseek_v3",
    "backend": "llama",
    "mamba": "granitemoehybrid",
    "delta": "qwen3_next",
    "convolution": "lfm2",
    "ungated": "nemotron_h",
    "narrow_values": "mimo_v2_flash",
    "sparse_runs": "minimax_m3_vl_text",
}
_LAYOUTS = {"quantized": quantized.awq, "auto_round": partial(auto_round, symmetric=False)}
_SEERS = {"images": "qwen2_5_vl", "two_way_images": "gemma3"}


class Version(NamedTuple):
    """Which of two checkpoints is loaded, and which of two contents a request's adapter has."""

    weights: int
    adapter: tuple[int, int] | None


class Context(NamedTuple):
    """All that the model has been given. Rows of `embeddings` take the first tokens' places."""

    tokens: list[int]
    images: tuple = ()
    embeddings: torch.Tensor | None = None


class World:
    def __init__(self, setup, folder):
        self._setup, self._folder = setup, folder
        self.seer = self.tower = None
        self.paths, self._models = zip(*map(self._checkpoint, (0, 1)), strict=True)
        self.weights, self.contents = 0, dict.fromkeys(ADAPTERS, 0)
        self._adapted = {}
        self.width = self._models[0].get_input_embeddings().weight.shape[1]
        for number in ADAPTERS if setup.lora else ():
            for contents in (0, 1):
                self._save_adapter(number, contents)
            self._publish(number)

    def _checkpoint(self, seed):
        kind, folder = self._setup.model, self._folder / f"weights-{seed}"
        if kind in TOWERS:
            self.seer = self.tower = TOWERS[kind](seed)
            return self.tower.save(folder), self.tower.model
        if kind in IMAGES:
            self.seer = seers.SEERS[_SEERS[kind]](seed)
            return self.seer.save(folder), self.seer.model
        model = random_family(_FAMILIES.get(kind, "qwen3"), seed=seed, tie_word_embeddings=False)
        if self.overflows:
            model.get_input_embeddings().weight.data[OVERFLOWING, 0] = math.inf
        if kind in _LAYOUTS:
            checkpoint = quantized.Checkpoint(model, folder, *_LAYOUTS[kind]())
            return checkpoint.path, checkpoint.reference()
        path = save_model(model, folder)
        if self._setup.drafts == "mtp":
            add_qwen_layer(_FAMILIES[kind], path, self._folder / "mtp")
        return path, model

    @property
    def drafter(self):
        """The model itself, unless vLLM would take that for its layer of multi-token prediction."""
        if self._setup.model != "mla":
            return self.paths[0]
        return save_model(random_family("qwen3"), self._folder / "drafter")

    @property
    def overflows(self):
        return self._setup.model not in (*IMAGES, *TOWERS, "mean")

    def _save_adapter(self, number, contents):
        # Under the name of an MLP's layer, peft adapts the experts too.
        mlp = [] if self._setup.model in ("experts", "mla", "delta") else ["down_proj"]
        names = "|".join([*ATTENTION, "q_b_proj", "out_proj", *mlp][number - 1 :])
        targets = rf"(?!.*(visual|vision_tower|experts)).*\.({names})"
        folder = self._folder / f"adapter-{number}-{contents}"
        save_adapter(
            copy.deepcopy(self._models[0]), folder, 2 * number + contents, 2 + number, targets
        )

    def _publish(self, number):
        source = self._folder / f"adapter-{number}-{self.contents[number]}"
        shutil.copytree(source, self._folder / f"adapter-{number}", dirs_exist_ok=True)

    def retrain(self, number):
        """Overwrites the adapter's folder."""
        self.contents[number] = 1 - self.contents[number]
        self._publish(number)

    def adapter(self, number, **options):
        from vllm.lora.request import LoRARequest

        path = str(self._folder / f"adapter-{number}")
        return number and LoRARequest(f"adapter-{number}", number, path, **options)

    def version(self, number):
        return Version(self.weights, number and (number, self.contents[number]))

    def _model(self, version):
        import peft

        model = self._models[version.weights]
        if version.adapter and version not in self._adapted:
            folder = self._folder / "adapter-{}-{}".format(*version.adapter)
            adapted = peft.PeftModel.from_pretrained(
                copy.deepcopy(model), folder, torch_device="cpu"
            )
            self._adapted[version] = adapted.merge_and_unload().eval()
        return self._adapted.get(version, model)

    @torch.no_grad()
    def outputs(self, version, context):
        model, tokens = self._model(version), torch.tensor([context.tokens])
        inputs = {"input_ids": tokens}
        if context.images and self.tower:
            inputs = self.tower.inputs(tokens, context.images)
        elif context.images:
            inputs |= self._seen(tokens, context.images, model.config.image_token_id)
        elif context.embeddings is not None:
            rows = model.get_input_embeddings()(tokens)
            rows[0, : len(context.embeddings)] = context.embeddings
            inputs = {"inputs_embeds": rows}
        return model(**inputs, use_cache=False, output_hidden_states=self._setup.model == "mean")

    def _seen(self, tokens, images, image_token):
        text = self.seer.placeholder * len(images)
        inputs = dict(self.seer.processor(text=text, images=list(images), return_tensors="pt"))
        for name in inputs.keys() & {"token_type_ids", "mm_token_type_ids"}:
            inputs[name] = (tokens == image_token).long()
        return {k: v for k, v in inputs.items() if k not in ("input_ids", "attention_mask")}
