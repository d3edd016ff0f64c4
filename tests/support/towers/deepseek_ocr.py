"""DeepSeek-OCR. Within its window, transformers' Unlimited-OCR is the same model."""

from functools import partial
from unittest import mock

import numpy as np
import torch
import transformers
from PIL import ImageOps

from hpu_selftest.models.text import EOS, SMALL, byte_tokenizer
from tests.support.towers import base

_TEXT = {**SMALL, "num_key_value_heads": 4, "n_routed_experts": 8, "n_shared_experts": 2}
_TEXT |= {"num_experts_per_tok": 2, "moe_intermediate_size": 32, "first_k_dense_replace": 1}
_TEXT |= {"topk_method": "greedy", "n_group": 1, "topk_group": 1}


class DeepseekOCR(base.Tower):
    #: The sides of the whole view and of a tile, in pixels.
    view, tile = 192, 128
    sam = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}  # noqa: RUF012
    global_layers = (1,)
    clip = {"num_hidden_layers": 1, "intermediate_size": 32}  # noqa: RUF012

    def build(self):
        sam = {**self.sam, "global_attn_indexes": self.global_layers}
        sam["mlp_dim"] = 4 * sam["hidden_size"]
        return base.model_of(
            "unlimited_ocr",
            text_config={**_TEXT, "sliding_window": 4096},
            vision_config={"sam_config": sam, "encoder_config": dict(self.clip)},
            image_token_id=EOS + 1,
        )

    def sizes(self):
        """vLLM has the towers' sizes in its code, and they add up to 400 million weights."""
        from vllm.model_executor.models import deepencoder, deepseek_ocr

        def clip(**sizes):
            return transformers.CLIPVisionConfig(**{**sizes, **self.clip})

        sam = partial(deepencoder._build_sam, *self.sam.values(), self.global_layers)
        changes = {"BASE_SIZE": self.view, "IMAGE_SIZE": self.tile}
        changes |= {"build_sam_vit_b": sam, "CLIPVisionConfig": clip}
        return mock.patch.multiple(deepseek_ocr, **changes)

    def write(self, folder):
        unused = "model.vision_model.embeddings.patch_embedding.weight"
        base.store(base.stored(folder) | {unused: torch.zeros(1024, 3, 14, 14)}, folder)
        text = {**_TEXT, "architectures": ["DeepseekV2ForCausalLM"], "kv_lora_rank": None}
        text |= {"q_lora_rank": None, "qk_nope_head_dim": 0, "qk_rope_head_dim": 0, "v_head_dim": 0}
        projector = {"projector_type": "linear", "input_dim": 2048, "n_embed": SMALL["hidden_size"]}
        base.write_json(
            folder / "config.json",
            model_type="deepseek_vl_v2",
            architectures=["DeepseekOCRForCausalLM"],
            language_config={**text, "use_mla": False},
            projector_config=projector,
            tile_tag="2D",
        )
        byte_tokenizer("<image>", bos_token="<eos>", pad_token="<eos>").save_pretrained(folder)

    def inputs(self, tokens, images):
        """With PIL's resizing, as in the maker's code."""
        from transformers.models.unlimited_ocr.image_processing_unlimited_ocr import (
            get_optimal_tiled_canvas,
        )

        side, views, tiles, grids = self.tile, [], [], []
        for image in images:
            views.append(_normalized(ImageOps.pad(image, (self.view,) * 2, color=(127,) * 3)))
            columns, rows = get_optimal_tiled_canvas(image.size[::-1], (side, side), 2, 6)
            grids.append((columns, rows) if max(image.size) > side else (0, 0))
            if max(image.size) > side:
                whole = _normalized(image.resize((columns * side, rows * side)))
                tiles += [tile for row in whole.split(side, 1) for tile in row.split(side, 2)]
        return {
            "input_ids": tokens,
            "pixel_values": torch.stack(views),
            "pixel_values_local": torch.stack(tiles) if tiles else None,
            "num_local_patches": [columns * rows for columns, rows in grids],
            "patches_grid": grids,
        }


def _normalized(image):
    return torch.from_numpy(np.array(image)).permute(2, 0, 1) / 127.5 - 1
