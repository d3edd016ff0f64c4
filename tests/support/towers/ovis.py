"""Ovis2, as its maker publishes it."""

import torch
import transformers

from hpu_selftest.models.images import SIGLIP
from hpu_selftest.models.text import EOS, SMALL, byte_tokenizer
from tests.support.towers import base

PAD, ATOM, START, GRID, COLUMN, ROW, END = range(EOS + 1, EOS + 8)
SIDE, TOKENS_IN_TILE = 32, 4
_TEXT = {**SMALL, "model_type": "qwen2", "tie_word_embeddings": False}
_TOWER = {**SIGLIP, "patch_size": 8, "image_size": SIDE, "qkv_bias": False, "rms_norm_eps": 1e-5}
_NAMES = {
    r"^model\.language_model": "llm.model",
    "^lm_head": "llm.lm_head",
    r"^model\.visual_embeddings_table": "vte",
    r"^model\.vision_tower": "visual_tokenizer",
    "head_linear": "head.0",
    "head_norm": "head.1",
    r"transformer\.embeddings\.patch_embedding": "backbone.preprocessor.patchifier.proj",
    r"transformer\.embeddings\.rms_norm": "backbone.preprocessor.patchifier.norm",
    r"transformer\.embeddings\.position_embedding\.weight": "backbone.preprocessor.pos_embed",
    r"transformer\.encoder\.layers": "backbone.trunk.blocks",
    r"rms_norm(\d)": r"norm_\1",
    r"ffn\.gate_proj": "mlp.fc1",
    r"ffn\.down_proj": "mlp.fc2",
    r"ffn\.up_proj": "mlp.fc3",
    r"attention\.out_proj": "attn.proj",
}


class Ovis2(base.Tower):
    def build(self):
        model = base.model_of(
            "ovis2",
            text_config=dict(_TEXT),
            vision_config={**_TOWER, "vocab_size": 40, "hidden_stride": 2},
            image_token_id=ATOM,
            visual_indicator_token_ids=[START, GRID, COLUMN, ROW, END],
            vocab_size=SMALL["vocab_size"],
            hidden_size=SMALL["hidden_size"],
        )
        # The maker's code takes the tower's output from before this norm.
        model.model.vision_tower.transformer.rms_norm = torch.nn.Identity()
        return model

    def write(self, folder):
        tensors = base.renamed(self.model.state_dict(), _NAMES)
        for name in [each for each in tensors if ".attention.q_proj" in each]:
            parts = [tensors.pop(name.replace("q_proj", f"{kind}_proj")) for kind in "qkv"]
            tensors[name.replace("attention.q_proj", "attn.qkv")] = torch.cat(parts)
        positions = "visual_tokenizer.backbone.preprocessor.pos_embed"
        base.store(tensors | {positions: tensors[positions][None]}, folder)
        tokenizer = {"model_type": "aimv2_visual_tokenizer", "vocab_size": 40, "hidden_stride": 2}
        tokenizer["backbone_config"] = {**_TOWER, "model_type": "aimv2", "use_bias": False}
        base.write_json(
            folder / "config.json",
            model_type="ovis",
            architectures=["Ovis"],
            hidden_size=SMALL["hidden_size"],
            llm_config={**_TEXT, "architectures": ["Qwen2ForCausalLM"]},
            visual_tokenizer_config=tokenizer,
        )
        self._pixels().save_pretrained(folder)
        self._tokenizer().save_pretrained(folder)

    def _pixels(self):
        return transformers.CLIPImageProcessor(size={"shortest_edge": SIDE}, do_center_crop=False)

    def _tokenizer(self):
        return byte_tokenizer("<|image_pad|>")

    def inputs(self, tokens, images):
        """The tiles come from vLLM's copy of the maker's code. transformers cuts them otherwise."""
        from vllm.transformers_utils.processors.ovis import OvisProcessor

        cutter = OvisProcessor(self._pixels(), self._tokenizer(), image_pad_token="<|image_pad|>")
        pixels, marks, tile = [], [], [ATOM] * TOKENS_IN_TILE
        for image in images:
            tiles, _, grid = cutter.preprocess_image(image, 9, 0.9, True, "pt")
            rows, columns = grid.tolist()
            row = [*[*tile, COLUMN] * (columns - 1), *tile, ROW]
            marks += [START, *tile, GRID, *(row * rows)[: -1 if len(tiles) > 1 else 0], END]
            pixels.append(tiles)
        tokens = tokens.clone()
        tokens[tokens == PAD] = torch.tensor(marks)
        return {"input_ids": tokens, "pixel_values": torch.cat(pixels)}
