"""ERNIE-4.5-VL, as Baidu publishes it."""

import torch
import transformers

from hpu_selftest.models.text import EOS, SMALL, byte_tokenizer
from tests.support.towers import base

PATCH, START, END, VIDEO_START, VIDEO_END = range(EOS + 1, EOS + 6)
_FRAME = EOS + 9  # transformers has a token of its own for the patches of a video.
_TOKENS = ("IMAGE_PLACEHOLDER", "IMAGE_START", "IMAGE_END", "VIDEO_START", "VIDEO_END")
_MARKS = {
    "image_start_token_id": START,
    "image_end_token_id": END,
    "video_start_token_id": VIDEO_START,
    "video_end_token_id": VIDEO_END,
}
_TEXT = {**SMALL, "num_hidden_layers": 3, "rms_norm_eps": 1e-5, "hidden_act": "silu"}
_TEXT |= {"moe_intermediate_size": [32, 16], "moe_k": 2, "moe_num_shared_experts": 2}
_TOWER = {"depth": 2, "hidden_size": 32, "num_heads": 2, "patch_size": 4, "spatial_merge_size": 2}
_ROPE = {"rope_type": "default", "rope_theta": 500.0}


class Ernie(base.Tower):
    placeholder = "<|IMAGE_START|><|image@placeholder|><|IMAGE_END|>"
    video = "<|VIDEO_START|><|video@placeholder|><|VIDEO_END|>"
    options = {"limit_mm_per_prompt": {"image": 2, "video": 0}, "trust_remote_code": True}  # noqa: RUF012

    def build(self):
        text = {**_TEXT, "moe_num_experts": 4, "tie_word_embeddings": False}
        return base.model_of(
            "ernie4_5_vl_moe",
            text_config={**text, "rope_parameters": {**_ROPE, "mrope_section": [3, 3, 2]}},
            vision_config={**_TOWER, "intermediate_size": 64},
            image_token_id=PATCH,
            video_token_id=_FRAME,
            **_MARKS,
        )

    def write(self, folder):
        base.store(base.renamed(base.stored(folder), {r"^model\.vision_": "vision_"}), folder)
        base.write_json(
            folder / "config.json",
            model_type="ernie4_5_moe_vl",
            architectures=["Ernie4_5_VLMoeForConditionalGeneration"],
            auto_map={"AutoConfig": "ernie.Config"},
            vision_config={**_TOWER, "embed_dim": 32, "mlp_ratio": 2, "in_channels": 3},
            rope_parameters={**_ROPE, "mrope_section": [3, 3, 2]},
            freq_allocation=2,
            moe_num_experts=[4, 4],
            moe_layer_start_index=[1, 1],
            moe_layer_end_index=[3, 3],
            pixel_hidden_size=32,
            spatial_conv_size=2,
            temporal_conv_size=2,
            use_temporal_conv=True,
            im_patch_id=PATCH,
            tie_word_embeddings=False,
            dtype="float32",
            **_TEXT,
            **_MARKS,
        )
        base.add_remote_code(folder, "ernie")
        images = transformers.Ernie4_5_VLMoeImageProcessor(patch_size=4).to_dict()
        classes = {"AutoProcessor": "ernie.Processor"}
        base.write_json(folder / "preprocessor_config.json", auto_map=classes, **images)
        names = (*_TOKENS, "image@placeholder", "video@placeholder")
        byte_tokenizer(*(f"<|{name}|>" for name in names)).save_pretrained(folder)

    def inputs(self, tokens, images):
        """`images` may also be one video, as a list of frames."""
        from tests.support.towers.remote.ernie import patches_of

        is_video = isinstance(images[0], list)
        made = [patches_of(each if is_video else [each]) for each in images]
        pixels, grids = "pixel_values", "image_grid_thw"
        if is_video:
            pixels, grids = "pixel_values_videos", "video_grid_thw"
        return {
            "input_ids": tokens.masked_fill(tokens == PATCH, _FRAME if is_video else PATCH),
            pixels: torch.cat([patches for patches, _ in made]),
            grids: torch.tensor([grid for _, grid in made]),
            "mm_token_type_ids": (tokens == PATCH) * (1 + is_video),
            "moe_mm_token_type_ids": ((tokens >= PATCH) & (tokens <= VIDEO_END)).int(),
        }
