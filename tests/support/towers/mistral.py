"""Checkpoints in Mistral's own format."""

import base64

import torch
from mistral_common.protocol.instruct.chunk import ImageChunk
from mistral_common.tokens.tokenizers.image import ImageConfig, ImageEncoder, SpecialImageIDs
from mistral_common.tokens.tokenizers.tekken import Tekkenizer

from hpu_selftest.models.images import SIGLIP
from hpu_selftest.models.text import SMALL, VOCAB
from tests.support.towers.base import Tower, in_pairs, model_of, renamed, store, stored, write_json

SPECIAL = VOCAB - 256
IDS = SpecialImageIDs(img=5, img_break=12, img_end=13)
_NAMES = {
    r"^(model\.)?language_model\.(model\.)?": "",
    r"^(model\.)?vision_tower": "vision_encoder",
    r"^(model\.)?multi_modal_projector\.norm": "pre_mm_projector_norm",
    r"^(model\.)?multi_modal_projector\.patch_merger": "patch_merger",
    r"^(model\.)?multi_modal_projector": "vision_language_adapter",
    "linear_1": "w_in",
    "linear_2": "w_out",
    "embed_tokens": "tok_embeddings",
    "lm_head": "output",
    "input_layernorm": "attention_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn": "attention",
    r"mlp\.(?=experts|shared_experts|gate\.)": "",
    "mlp": "feed_forward",
    "gate_proj": "w1",
    "down_proj": "w2",
    "up_proj": "w3",
    r"\.(q|k|v|o|kv)(_a|_b)?_proj": r".w\1\2",
    "_a_layernorm": "_a_norm",
}


class Pixtral(Tower):
    special = slice(IDS.img, IDS.img + 1)
    merge = 1
    pixels = {"image_patch_size": 8, "max_image_size": 64}  # noqa: RUF012

    def build(self):
        text = {**SMALL, "model_type": "mistral", "head_dim": 16, "sliding_window": None}
        return model_of(
            "llava",
            text_config=text,
            vision_config=self.tower(),
            image_token_index=IDS.img,
            vision_feature_layer=-1,
            vision_feature_select_strategy="full",
        )

    def tower(self):
        sizes = {"patch_size": self.pixels["image_patch_size"], "image_size": 64}
        return {**SIGLIP, **sizes, "model_type": "pixtral", "hidden_act": "silu", "head_dim": 16}

    def params(self):
        return {"head_dim": 16, "rope_theta": 10000.0}

    def write(self, folder):
        (folder / "config.json").unlink()
        tensors = renamed(self.by_expert(stored(folder)), _NAMES)
        for name, x in tensors.items():
            if name.endswith(("wq.weight", "wk.weight")):
                tensors[name] = in_pairs(x)
        store(tensors, folder, "consolidated.safetensors")
        text, tower = self.model.config.text_config, self.tower()
        del tower["model_type"]
        tower |= {"num_channels": 3, "rope_theta": 10000.0, "image_token_id": IDS.img}
        if self.merge > 1:
            tower |= {"spatial_merge_size": self.merge, "mm_projector_id": "patch_merge"}
            tower |= {"add_pre_mm_projector_layer_norm": True, "adapter_bias": False}
        write_json(
            folder / "params.json",
            dim=text.hidden_size,
            n_layers=text.num_hidden_layers,
            hidden_dim=text.intermediate_size,
            n_heads=text.num_attention_heads,
            n_kv_heads=text.num_key_value_heads,
            norm_eps=text.rms_norm_eps,
            vocab_size=VOCAB,
            max_position_embeddings=text.max_position_embeddings,
            vision_encoder=tower,
            **self.params(),
        )
        _write_tokenizer(folder, {**self.pixels, "spatial_merge_size": self.merge})

    def by_expert(self, tensors):
        return tensors

    def engine(self, **options):
        """vLLM inspects a class that it has not imported in a new process, which takes seconds."""
        from vllm import ModelRegistry

        for name in (
            "PixtralForConditionalGeneration",
            "MistralForCausalLM",
            "MistralLarge3ForCausalLM",
        ):
            ModelRegistry.register_model(name, ModelRegistry.models[name].load_model_cls())
        return super().engine(**options)

    def _encoded(self, image):
        config = ImageConfig(**self.pixels, spatial_merge_size=self.merge)
        return ImageEncoder(config, IDS)(ImageChunk(image=image))

    def prompt(self, text, images):
        """vLLM takes the tokens that Mistral's library makes of a chat."""
        first, *others = ([byte + SPECIAL for byte in x.encode()] for x in text.split("<image>"))
        for image, after in zip(images, others, strict=True):
            first += self._encoded(image).tokens + after
        prompt = super().prompt(text, images) | {"prompt_token_ids": first}
        del prompt["prompt"]
        return prompt

    def inputs(self, tokens, images):
        arrays = [torch.tensor(self._encoded(image).image) for image in images]
        pixels = torch.zeros(len(arrays), 3, 64, 64)
        for canvas, x in zip(pixels, arrays, strict=True):
            canvas[:, : x.shape[1], : x.shape[2]] = x
        sizes = torch.tensor([x.shape[1:] for x in arrays])
        return {"input_ids": tokens, "pixel_values": pixels, "image_sizes": sizes}


class MistralLarge3(Pixtral):
    """MLA and experts, with queries that grow with the position, and merged patches."""

    merge = 2
    pixels = {"image_patch_size": 4, "max_image_size": 64}  # noqa: RUF012
    latent = {  # noqa: RUF012
        "q_lora_rank": 48,
        "kv_lora_rank": 32,
        "qk_nope_head_dim": 16,
        "qk_rope_head_dim": 8,
        "v_head_dim": 12,
    }

    def build(self):
        rope = {"rope_type": "yarn", "rope_theta": 10000.0, "factor": 16.0, "attention_factor": 1.0}
        rope |= {"original_max_position_embeddings": 32, "llama_4_scaling_beta": 0.3}
        text = {**SMALL, **self.latent, "model_type": "mistral4", "rope_parameters": rope}
        text |= {"num_key_value_heads": 4, "first_k_dense_replace": 1, "n_routed_experts": 8}
        text |= {"num_experts_per_tok": 2, "moe_intermediate_size": 32, "rms_norm_eps": 1e-6}
        model = model_of(
            "mistral3", text_config=text, vision_config=self.tower(), image_token_index=IDS.img
        )
        # Mistral's own code gives this norm the tower's epsilon, and transformers the text's.
        model.model.multi_modal_projector.norm.variance_epsilon = 1e-5
        return model

    def params(self):
        yarn = {"factor": 16, "original_max_position_embeddings": 32, "beta": 32, "alpha": 1}
        experts = {"num_experts": 8, "num_experts_per_tok": 2, "expert_hidden_dim": 32}
        experts |= {"num_shared_experts": 1, "first_k_dense_replace": 1, "route_every_n": 1}
        experts |= {"num_expert_groups": 1, "num_expert_groups_per_tok": 1, "routed_scale": 1.0}
        return {
            **self.latent,
            "head_dim": 24,
            "rope_theta": 10000.0,
            "moe": experts,
            "yarn": {**yarn, "apply_scale": False},
            "llama_4_scaling": {"original_max_position_embeddings": 32, "beta": 0.3},
        }

    def by_expert(self, tensors):
        for name in [each for each in tensors if each.endswith("_proj")]:
            stem, _, kind = name.rpartition(".")
            kinds = ("gate_proj", "up_proj") if kind == "gate_up_proj" else (kind,)
            for number, fused in enumerate(tensors.pop(name)):
                for part, x in zip(kinds, fused.chunk(len(kinds)), strict=True):
                    tensors[f"{stem}.{number}.{part}.weight"] = x.clone()
        return tensors


def _write_tokenizer(folder, image):
    """One token a byte. The image's token lies below those that the property test uses."""
    names = [each["token_str"] for each in Tekkenizer.DEPRECATED_SPECIAL_TOKENS]
    names.insert(IDS.img, names.pop(names.index("[IMG]")))
    special = [{"rank": n, "token_str": x, "is_control": True} for n, x in enumerate(names)]
    vocabulary = [
        {"rank": n, "token_bytes": base64.b64encode(bytes([n])).decode(), "token_str": None}
        for n in range(256)
    ]
    config = {"pattern": r"[\s\S]", "num_vocab_tokens": 256, "default_vocab_size": VOCAB}
    config |= {"default_num_special_tokens": SPECIAL, "version": "v7"}
    write_json(
        folder / "tekken.json", config=config, vocab=vocabulary, special_tokens=special, image=image
    )
