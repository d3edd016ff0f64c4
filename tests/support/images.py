"""Tiny random-weight image models with their processors, and transformers as their reference."""

import random
import re
from functools import partial
from types import SimpleNamespace
from typing import NamedTuple

import torch
import transformers
from PIL import Image, ImageDraw
from safetensors.torch import load_file, save_file

from tests.support.engines import greedy
from tests.support.families import ALTERNATING, DELTA, GEMMA, GEMMA4
from tests.support.models import EOS, SMALL, assert_agrees, byte_tokenizer, randomized

TOWER = {"hidden_size": 32, "intermediate_size": 48}
SIGLIP = {**TOWER, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 4}


def drawn(width, height, seed=0):
    choose, image = random.Random(seed), Image.new("RGB", (width, height), "white")
    for _ in range(12):
        x, y = choose.randrange(width), choose.randrange(height)
        colour = tuple(choose.randrange(256) for _ in "rgb")
        ImageDraw.Draw(image).ellipse((x, y, x + width // 3, y + height // 4), colour)
    return image


class Seer(NamedTuple):
    path: str
    model: object
    processor: object
    placeholder: str

    def prompt(self, text, images):
        """`text` has a {} for each image."""
        prompt = {"prompt": text.format(*[self.placeholder] * len(images))}
        return prompt | {"multi_modal_data": {"image": images}} if images else prompt

    def ask(self, llm, questions, **options):
        prompts = [self.prompt(*question) for question in questions]
        return llm.generate(prompts, greedy(**{"max_tokens": 5, **options}), use_tqdm=False)

    def assert_agrees(self, questions, results):
        for (text, images), result in zip(questions, results, strict=True):
            text = self.prompt(text, images)["prompt"]
            inputs = self.processor(text=text, images=images or None, return_tensors="pt")
            assert inputs["input_ids"][0].tolist() == list(result.prompt_token_ids)
            assert_agrees(partial(continued, self.model, inputs), [result])


def continued(model, inputs, tokens, **options):
    """The model's output on a processor's `inputs`, with `tokens` in place of the prompt's."""
    inputs, more = dict(inputs), tokens.shape[1] - inputs["input_ids"].shape[1]
    for name in inputs.keys() & {"token_type_ids", "mm_token_type_ids", "attention_mask"}:
        inputs[name] = torch.nn.functional.pad(inputs[name], (0, more), value="mask" in name)
    return SimpleNamespace(logits=model(**{**inputs, "input_ids": tokens}, **options).logits)


def _saved(folder, config, processor, placeholder):
    torch.manual_seed(0)
    model = transformers.AutoModelForImageTextToText.from_config(
        config, attn_implementation="eager"
    )
    randomized(model).save_pretrained(folder)
    processor.save_pretrained(folder)
    return Seer(str(folder), model, processor, placeholder)


def qwen(folder, model_type):
    names = ("<|image_pad|>", "<|video_pad|>", "<|vision_start|>", "<|vision_end|>")
    keys = ("image_token_id", "video_token_id", "vision_start_token_id", "vision_end_token_id")
    rope = {"rope_type": "default", "rope_theta": 500.0, "mrope_section": [4, 2, 2]}
    text, tower = {**SMALL, "rope_parameters": rope}, {**TOWER, "depth": 2, "num_heads": 2}
    images = transformers.Qwen2VLImageProcessor
    videos, both = transformers.Qwen3VLVideoProcessor, transformers.Qwen3VLProcessor
    if model_type == "qwen2_vl":
        videos, both = transformers.Qwen2VLVideoProcessor, transformers.Qwen2VLProcessor
        tower = {"depth": 2, "num_heads": 2, "embed_dim": 32, "hidden_size": 64, "mlp_ratio": 2}
    elif model_type == "qwen2_5_vl":
        videos, both = transformers.Qwen2VLVideoProcessor, transformers.Qwen2_5_VLProcessor
        tower |= {"out_hidden_size": 64, "window_size": 16, "fullatt_block_indexes": [1]}
    else:
        rope["mrope_interleaved"] = True
        tower |= {"out_hidden_size": 64, "num_position_embeddings": 25}
        if model_type == "qwen3_5":
            text |= DELTA
            rope["partial_rotary_factor"] = text["partial_rotary_factor"] = 0.5
        else:
            text["head_dim"], tower["deepstack_visual_indexes"] = 16, [0]
    config = transformers.AutoConfig.for_model(
        model_type,
        text_config=text,
        vision_config={**tower, "patch_size": 4},
        **{key: EOS + 1 + index for index, key in enumerate(keys)},
    )
    sizes = {"patch_size": 4, "size": {"shortest_edge": 16 * 16, "longest_edge": 96 * 96}}
    processor = both(images(**sizes), byte_tokenizer(*names), videos(**sizes))
    return _saved(folder, config, processor, "<|vision_start|><|image_pad|><|vision_end|>")


def gemma3(folder):
    """An image has 16 tokens, and a window 20."""
    names = {"boi_token": "<start_of_image>", "eoi_token": "<end_of_image>"}
    names["image_token"] = "<image_soft_token>"
    newlines = ["\n" * count for count in (1, 2, 3, 4)]
    tokenizer = byte_tokenizer(*names.values(), *newlines, extra_special_tokens=names)
    config = transformers.Gemma3Config(
        text_config={**SMALL, **GEMMA, **ALTERNATING, "sliding_window": 20},
        vision_config={**SIGLIP, "image_size": 32, "vision_use_head": False},
        mm_tokens_per_image=16,
        boi_token_index=EOS + 1,
        eoi_token_index=EOS + 2,
        image_token_index=EOS + 3,
    )
    images = transformers.Gemma3ImageProcessor(size={"height": 32, "width": 32})
    processor = transformers.Gemma3Processor(images, tokenizer, image_seq_length=16)
    return _saved(folder, config, processor, "<start_of_image>")


def gemma4(folder):
    """An image has up to 70 tokens, which is more than a window."""
    names = {"boi_token": "<|image>", "eoi_token": "<image|>", "image_token": "<|image|>"}
    names |= {"boa_token": "<|audio>", "eoa_token": "<audio|>", "audio_token": "<|audio|>"}
    tokenizer = byte_tokenizer(
        *names.values(), "<|video|>", extra_special_tokens=names, pad_token="<eos>"
    )
    tower = {**SIGLIP, "num_key_value_heads": 2, "head_dim": 16, "global_head_dim": 16}
    config = transformers.Gemma4Config(
        text_config={**SMALL, **GEMMA4, "use_bidirectional_attention": "vision", "pad_token_id": 0},
        vision_config={**tower, "position_embedding_size": 256, "default_output_length": 70},
        boi_token_id=EOS + 1,
        eoi_token_id=EOS + 2,
        image_token_id=EOS + 3,
        audio_token_id=EOS + 6,
        video_token_id=EOS + 7,
    )
    sizes = {"patch_size": 4, "max_soft_tokens": 70}
    processor = transformers.Gemma4Processor(
        transformers.Gemma4AudioFeatureExtractor(),
        transformers.Gemma4ImageProcessor(**sizes),
        tokenizer,
        transformers.Gemma4VideoProcessor(**sizes),
        image_seq_length=70,
    )
    return _saved(folder, config, processor, "<|image|>")


def llava(folder):
    config = transformers.LlavaConfig(
        text_config={**SMALL, "model_type": "mistral"},
        vision_config={**SIGLIP, "model_type": "clip_vision_model", "image_size": 16},
        image_token_index=EOS + 1,
        image_seq_length=16,
    )
    images = transformers.CLIPImageProcessor(size={"shortest_edge": 16}, crop_size=16)
    processor = transformers.LlavaProcessor(
        images, byte_tokenizer("<image>"), 4, "default", num_additional_image_tokens=1
    )
    seer = _saved(folder, config, processor, "<image>")
    # vLLM knows the tower only by the names of published checkpoints.
    tensors = load_file(file := folder / "model.safetensors")
    tower = re.compile(r"vision_tower\.(vision_model\.)?")
    save_file({tower.sub("vision_tower.vision_model.", k): x for k, x in tensors.items()}, file)
    return seer


SEERS = {
    **{
        name: partial(qwen, model_type=name)
        for name in ("qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_5")
    },
    "gemma3": gemma3,
    "gemma4": gemma4,
    "llava": llava,
}
