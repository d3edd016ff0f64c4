"""Random image models, with their processors."""

import random
import re
import string
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from packaging.version import Version
from PIL import Image, ImageDraw
from safetensors.torch import load_file, save_file

from hpu_selftest.models.families import (
    ALTERNATING,
    DELTA,
    FAMILIES,
    GEMMA,
    GEMMA4,
    with_telling_buffers,
)
from hpu_selftest.models.text import (
    EOS,
    SMALL,
    Unavailable,
    byte_tokenizer,
    exact_in_bfloat16,
    randomized,
    require,
    subject_of,
)
from hpu_selftest.subjects import Pictures, Subject

TOWER = {"hidden_size": 32, "intermediate_size": 48}
SIGLIP = {**TOWER, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 4}
_TOWER_NAME = re.compile(r"vision_tower\.(vision_model\.)?")


def drawn(width: int, height: int, seed: int = 0) -> Image.Image:
    choose, image = random.Random(seed), Image.new("RGB", (width, height), "white")
    for _ in range(12):
        x, y = choose.randrange(width), choose.randrange(height)
        colour = tuple(choose.randrange(256) for _ in "rgb")
        ImageDraw.Draw(image).ellipse((x, y, x + width // 3, y + height // 4), colour)
    return image


def pictures_for(processor: Any, placeholder: str, words: list[str], side: int = 40) -> Pictures:
    images = [*(drawn(side, side, seed) for seed in range(3)), drawn(side + side // 2, side, 3)]
    prompts = [processor(text=placeholder, images=[image])["input_ids"][0] for image in images]
    return Pictures(images, list(map(len, prompts)), placeholder, words)


class Seer(NamedTuple):
    model: Any
    processor: Any
    placeholder: str

    def save(self, folder: Path) -> str:
        self.model.save_pretrained(folder)
        self.processor.save_pretrained(folder)
        if self.model.config.model_type == "llava":
            # vLLM knows the tower only by the names of published checkpoints.
            tensors = load_file(file := folder / "model.safetensors")
            rename = partial(_TOWER_NAME.sub, "vision_tower.vision_model.")
            save_file({rename(name): x for name, x in tensors.items()}, file, {"format": "pt"})
        return str(folder)


def seer(model_type: str, folder: Path) -> Subject:
    require(model_type)
    if (
        Version(transformers.__version__).major < 5
    ):  # Its processors insist on their own tokenizers.
        raise Unavailable("The tiny image models need transformers 5")

    def saved(name: str, seed: int, **fields: Any) -> Subject:
        made = SEERS[model_type](seed)
        pictures = pictures_for(made.processor, made.placeholder, list(string.ascii_letters))
        # transformers would take a placeholder in an answer for one more image.
        made.model.get_output_embeddings().weight.data[EOS + 1 :] = 0
        exact_in_bfloat16(made.model)
        path = made.save(folder / name)
        return subject_of(made.model, path, kind="images", pictures=pictures, **fields)

    return saved("model", seed=0, successor=saved("successor", seed=1))


def _seer(config: Any, processor: Any, placeholder: str, seed: int) -> Seer:
    torch.manual_seed(seed)
    model = transformers.AutoModelForImageTextToText.from_config(
        config, attn_implementation="eager"
    )
    return Seer(with_telling_buffers(randomized(model)), processor, placeholder)


def qwen(model_type: str, seed: int = 0) -> Seer:
    names = ("<|image_pad|>", "<|video_pad|>", "<|vision_start|>", "<|vision_end|>")
    keys = ("image_token_id", "video_token_id", "vision_start_token_id", "vision_end_token_id")
    rope: dict[str, Any] = {"rope_type": "default", "rope_theta": 500.0, "mrope_section": [4, 2, 2]}
    text = {**SMALL, "rope_parameters": rope}
    tower: dict[str, Any] = {**TOWER, "depth": 2, "num_heads": 2}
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
    return _seer(config, processor, "<|vision_start|><|image_pad|><|vision_end|>", seed)


def gemma3(seed: int = 0) -> Seer:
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
    return _seer(config, processor, "<start_of_image>", seed)


def gemma4(seed: int = 0, standardize: bool = False, **changes: Any) -> Seer:
    """An image has up to 70 tokens, which is more than a window. `changes` are the text's."""
    names = {"boi_token": "<|image>", "eoi_token": "<image|>", "image_token": "<|image|>"}
    names |= {"boa_token": "<|audio>", "eoa_token": "<audio|>", "audio_token": "<|audio|>"}
    tokenizer = byte_tokenizer(
        *names.values(), "<|video|>", extra_special_tokens=names, pad_token="<eos>"
    )
    tower = {**SIGLIP, "num_key_value_heads": 2, "head_dim": 16, "global_head_dim": 16}
    tower["standardize"] = standardize
    text = {**SMALL, **GEMMA4, "use_bidirectional_attention": "vision", "pad_token_id": 0}
    config = transformers.Gemma4Config(
        text_config=text | changes,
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
    made = _seer(config, processor, "<|image|>", seed)
    for name, buffer in made.model.named_buffers():
        if name.endswith(("std_bias", "std_scale")):
            buffer.uniform_(0.5, 1.5)
    return made


def llava(seed: int = 0) -> Seer:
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
    return _seer(config, processor, "<image>", seed)


def llama4(seed: int = 0) -> Seer:
    """A tile has 4 tokens, and an image up to 6 tiles and a small copy of itself."""
    names = ("image", "patch", "image_start", "image_end", "tile_x_separator", "tile_y_separator")
    tower = {**SIGLIP, "intermediate_size": 128, "image_size": 16, "vision_output_dim": 48}
    text = {**SMALL, **FAMILIES["llama4_text"], "attn_temperature_tuning": False}
    config = transformers.Llama4Config(
        text_config=text,
        vision_config={**tower, "projector_input_dim": 48, "projector_output_dim": 48},
        image_token_index=EOS + 2,
        boi_token_index=EOS + 3,
        eoi_token_index=EOS + 4,
    )
    images = transformers.Llama4ImageProcessor(size={"height": 16, "width": 16}, max_patches=6)
    tokenizer = byte_tokenizer(*(f"<|{name}|>" for name in names))
    processor = transformers.Llama4Processor(images, tokenizer, patch_size=4)
    return _seer(config, processor, "<|image|>", seed)


SEERS: dict[str, Callable[[int], Seer]] = {
    **{name: partial(qwen, name) for name in ("qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_5")},
    "gemma3": gemma3,
    "gemma4": gemma4,
    "llama4": llama4,
    "llava": llava,
}
