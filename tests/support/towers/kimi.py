"""Kimi K2.5, and Kimi-VL, which computes the same for an image."""

import torch

from hpu_selftest.models.families import DEEPSEEK
from hpu_selftest.models.images import SIGLIP
from hpu_selftest.models.text import EOS, SMALL, byte_tokenizer, require
from tests.support.towers import base

TEXT = {**SMALL, **DEEPSEEK, "num_hidden_layers": 2, "norm_topk_prob": True}
LEARNED = {"pos_emb_height": 6, "pos_emb_width": 6, "pos_emb_time": 4}
# Where transformers does not save a tensor under its published name.
_NAMES = {
    r"(language_model\.model)\.blocks": r"\1.layers",
    r"^model\.": "",
    r"encoder\.patch_embed": "patch_embed",
}


class KimiK25(base.Tower):
    """An image may also be a list of frames, which is a chunk of a video."""

    placeholder = "<|media_pad|>"
    options = {"limit_mm_per_prompt": {"vision_chunk": 2}, "trust_remote_code": True}  # noqa: RUF012

    def build(self):
        require("kimi_k25")
        return base.model_of(
            "kimi_k25",
            text_config={**TEXT, "model_type": "deepseek_v3"},
            vision_config={**SIGLIP, **LEARNED},
            projection_hidden_size=SIGLIP["hidden_size"],
            image_token_id=EOS + 1,
            video_token_id=EOS + 2,
        )

    def tensors(self, folder):
        """Some releases of transformers do not put the channels of a head back in their order."""
        tensors = base.renamed(base.stored(folder), _NAMES)
        for number, layer in enumerate(self.model.model.vision_tower.layers):
            for kind in ("weight", "bias"):
                q, k, v = (getattr(getattr(layer.attn, f"{x}_proj"), kind).data for x in "qkv")
                parts = (base.in_pairs(q), base.in_pairs(k), v)
                tensors[f"vision_tower.encoder.blocks.{number}.wqkv.{kind}"] = torch.cat(parts)
        return tensors

    def config(self):
        text = {**TEXT, "architectures": ["DeepseekV3ForCausalLM"], "tie_word_embeddings": False}
        tower = {**SIGLIP, **LEARNED, **{f"init_{name}": n for name, n in LEARNED.items()}}
        tokens = dict.fromkeys(("media_placeholder_token_id", "image_token_id"), EOS + 1)
        return {"text_config": text, "vision_config": tower, "tie_word_embeddings": False, **tokens}

    def write(self, folder):
        base.store(self.tensors(folder), folder)
        base.write_json(
            folder / "config.json",
            model_type="kimi_k25",
            architectures=["KimiK25ForConditionalGeneration"],
            use_unified_vision_chunk=True,
            **self.config(),
        )
        self.write_processor(folder, AutoImageProcessor="kimi.ChunkProcessor")

    def write_processor(self, folder, **classes):
        base.add_remote_code(folder, "kimi")
        pixels = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
        base.write_json(
            folder / "preprocessor_config.json", auto_map=classes, media_proc_cfg=pixels
        )
        byte_tokenizer(self.placeholder).save_pretrained(folder)

    def prompt(self, text, images):
        chunks = [
            {"type": "video_chunk", "video_chunk": each, "prompt": "", "video_idx": 0, "uuid": None}
            if isinstance(each, list)
            else {"type": "image", "image": each, "uuid": None}
            for each in images
        ]
        return {"prompt": text} | ({"multi_modal_data": {"vision_chunk": chunks}} if chunks else {})

    def inputs(self, tokens, images):
        from tests.support.towers.remote.kimi import patches_of

        made = [patches_of(each if isinstance(each, list) else [each]) for each in images]
        return {
            "input_ids": tokens,
            "pixel_values": torch.cat([pixels for pixels, _ in made]),
            "image_grid_thw": torch.tensor([grid for _, grid in made]),
        }


class KimiVL(KimiK25):
    options = {**base.Tower.options, "trust_remote_code": True}  # noqa: RUF012
    prompt = base.Tower.prompt

    def write(self, folder):
        names = {"mm_projector": "multi_modal_projector", r"proj\.0": "linear_1"}
        base.store(base.renamed(self.tensors(folder), names | {r"proj\.2": "linear_2"}), folder)
        base.write_json(
            folder / "config.json",
            model_type="kimi_vl",
            architectures=["KimiVLForConditionalGeneration"],
            **self.config(),
        )
        self.write_processor(
            folder, AutoImageProcessor="kimi.ImageProcessor", AutoProcessor="kimi.Processor"
        )
