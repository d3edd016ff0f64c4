"""What shrinking cannot know of an image architecture, by its `model_type`."""

from dataclasses import dataclass, field, replace

from transformers import ChameleonConfig

from hpu_selftest.models.families import FAMILIES
from tests.sweep.shrinking import tiny_settings
from tests.sweep.text_settings import SETTINGS

#: In pixels: a patch, and a tile of a tower that takes one size.
PATCH, SIDE = 4, 16


@dataclass(frozen=True)
class Recipe:
    #: By role. The tokenizer gets `image_token`, and the configuration `image_token_id`.
    tokens: dict = field(default_factory=lambda: {"image": "<image>", "video": "<video>"})
    #: Those that the processor writes without asking the tokenizer.
    more_tokens: tuple = ()
    #: What a prompt has for an image. Without it, the processor puts one image first.
    placeholder: str = "{image}"
    #: Changes to the tiny configuration, the tokenizer, the image processor and the processor.
    config: dict = field(default_factory=dict)
    tokenizer: dict = field(default_factory=dict)
    pixels: dict = field(default_factory=dict)
    processor: dict = field(default_factory=dict)
    #: Where transformers' tables lack them: whose processor it uses, and the classes of its parts.
    processor_of: str | None = None
    classes: dict = field(default_factory=dict)
    #: Where published checkpoints differ from what transformers saves: config.json, tensors' names.
    published: dict = field(default_factory=dict)
    names: dict = field(default_factory=dict)
    weights_in: str | None = None  # A folder beside config.json.
    #: False if vLLM gives it videos alone. selftest asks about none, so its text is compared.
    takes_images: bool = True
    #: Of the test's images, in pixels.
    side: int = 24
    one_size: bool = False
    one_image: bool = False  # In a prompt.
    #: Text that transformers' own code for the model has since a fault in it was mended.
    mended_with: str | None = None
    #: The releases of vLLM whose processor takes its sizes from the checkpoint.
    shrinks_on: str = ""


def _axes(*sections, **more):
    rope = {"rope_type": "default", "rope_theta": 500.0, "mrope_section": list(sections), **more}
    return {"rope_parameters": rope}


def _text(recipe, **settings):
    text = {**recipe.config.get("text_config", {}), **settings}
    return replace(recipe, config={**recipe.config, "text_config": text})


_TIED = {"tie_word_embeddings": True}
_TOWER_NAME = {r"vision_tower\.(vision_model\.)?": "vision_tower.vision_model."}
_QWEN = Recipe(
    tokens={
        "image": "<|image_pad|>",
        "video": "<|video_pad|>",
        "vision_start": "<|vision_start|>",
        "vision_end": "<|vision_end|>",
    },
    placeholder="{vision_start}{image}{vision_end}",
    side=40,
)
_QWEN3 = replace(_text(_QWEN, **_axes(4, 2, 2)), processor_of="qwen3_vl")
_DELTA = {"head_dim": 32, "partial_rotary_factor": 0.5, **_axes(4, 2, 2, partial_rotary_factor=0.5)}
_OMNI = replace(
    _QWEN,
    tokens={
        "image": "<|IMAGE|>",
        "video": "<|VIDEO|>",
        "audio": "<|AUDIO|>",
        "vision_bos": "<|vision_bos|>",
        "vision_eos": "<|vision_eos|>",
        "audio_bos": "<|audio_bos|>",
        "audio_eos": "<|audio_eos|>",
    },
    placeholder="{vision_bos}{image}{vision_eos}",
    config={"vision_start_token_id": 260, "vision_end_token_id": 261},
    classes={"feature_extractor": "WhisperFeatureExtractor"},
    names={"^": "thinker."},
)
_GLM = Recipe(
    tokens={
        "image": "<|image|>",
        "video": "<|video|>",
        "image_start": "<|begin_of_image|>",
        "image_end": "<|end_of_image|>",
        "video_start": "<|begin_of_video|>",
        "video_end": "<|end_of_video|>",
    },
    placeholder="{image_start}{image}{image_end}",
    processor_of="glm4v",
    side=40,
)
_LLAVA_NEXT = Recipe(
    processor={"vision_feature_select_strategy": "default", "num_additional_image_tokens": 1},
    names=_TOWER_NAME,
)
_IDEFICS = Recipe(
    tokens={
        "image": "<image>",
        "fake_image": "<fake_token_around_image>",
        "global_image": "<global-img>",
        "end_of_utterance": "<end_of_utterance>",
        "video": "<video>",
    },
    more_tokens=("\n\n", *(f"<row_{row}_col_{column}>" for row in "12" for column in "12")),
    pixels={"max_image_size": {"longest_edge": SIDE}},
    processor={"image_seq_len": 4},
)
_PIXTRAL = Recipe(
    tokens={"image": "[IMG]", "image_break": "[IMG_BREAK]", "image_end": "[IMG_END]"},
    config={"vision_config": {"image_size": 2 * SIDE, "hidden_act": "silu"}},
    processor={"spatial_merge_size": 2},
)
_INTERN = Recipe(
    tokens={
        "image": "<IMG_CONTEXT>",
        "context_image": "<IMG_CONTEXT>",
        "start_image": "<img>",
        "end_image": "</img>",
        "video": "<video>",
    },
    config={"image_seq_length": 4},
    processor={"image_seq_length": 4},
)
_MINICPM = Recipe(
    tokens={
        "image": "<|image_pad|>",
        "video": "<|video_pad|>",
        "image_start": "<image>",
        "image_end": "</image>",
        "slice_start": "<slice>",
        "slice_end": "</slice>",
        "image_id_start": "<image_id>",
        "image_id_end": "</image_id>",
    },
    config={
        "insert_layer_id": 0,
        "text_config": _DELTA,
        "vision_config": {"insert_layer_id": 0, "image_size": 2 * SIDE},
    },
    pixels={"scale_resolution": 2 * SIDE, "max_slice_nums": 4},
    side=40,
)
_GEMMA = {"boi": "<|image>", "eoi": "<image|>", "image": "<|image|>", "video": "<|video|>"}
_GEMMA |= {"boa": "<|audio>", "eoa": "<audio|>", "audio": "<|audio|>"}

RECIPES = {
    "aria": Recipe(
        tokens={"image": "<|img|>"},
        config={
            "projector_patch_to_query_dict": {"25": 8, "100": 8},
            "vision_config": {"image_size": 490, "patch_size": 98},
        },
        pixels={"max_image_size": 490},
        processor={"size_conversion": {490: 8, 980: 8}},
    ),
    "blip-2": Recipe(
        tokens={},
        more_tokens=("<image>",),
        placeholder="",
        config={"num_query_tokens": 6, "image_token_index": 257},
        processor={"num_query_tokens": 6},
    ),
    "chameleon": Recipe(
        tokens={"image": "<image>", "boi": "<racm3:break>", "eoi": "<eoss>", "sep": "<sep>"},
        config={
            **tiny_settings(ChameleonConfig),
            "max_position_embeddings": 2048,
            "vocabulary_map": {"<image>": 257, **{f"IMGIMG{x}Z": 205 + ord(x) for x in "ABCDEFGH"}},
            "vq_config": {
                "num_embeddings": 8,
                "resolution": SIDE,
                "base_channels": 32,
                "channel_multiplier": [1, 1, 2],
            },
        },
        processor={"image_seq_length": 16},
        one_image=True,
    ),
    "cohere2_vision": Recipe(
        tokens={
            "image": "<|IMG_PATCH|>",
            "boi": "<|START_OF_IMG|>",
            "eoi": "<|END_OF_IMG|>",
            "img_line_break": "<|IMG_LINE_BREAK|>",
        },
        # vLLM's window is one token longer, and transformers leaves out the scale of the logits.
        config={
            "tie_word_embeddings": True,
            "text_config": {"sliding_window": 2048, "logit_scale": 1.0, **_TIED},
        },
        pixels={"patch_size": 2},  # It is the side of a tile, in tokens.
        names=_TOWER_NAME,
    ),
    "cohere_compass": replace(
        _QWEN,
        tokens={role: text.upper() for role, text in _QWEN.tokens.items()},
        config={
            **_TIED,
            "text_config": {
                **_TIED,
                "logit_scale": 0.5,
                "rope_parameters": {"full_attention": _axes(4, 2, 2)["rope_parameters"]},
            },
        },
        mended_with="freqs_thw",  # Its axes were once in ERNIE's order, and not interleaved.
    ),
    "cosmos3_edge": replace(
        _text(_QWEN, **_axes(4, 2, 2)),
        tokenizer={"return_mm_token_type_ids": True},
        weights_in="transformer",
        names={r"(visual.*)up_proj": r"\1fc1", r"(visual.*)down_proj": r"\1fc2"},
    ),
    "emu3": Recipe(
        tokens={
            "image": "<image>",
            "boi": "<|image start|>",
            "eoi": "<|image end|>",
            "image_wrapper": "<|image token|>",
            "eof": "<|extra_201|>",
        },
        config={
            "vocabulary_map": {
                "<image>": 257,
                "<|extra_200|>": 262,
                **{f"<|visual token {n:06}|>": 270 + n for n in range(16)},
            },
            "vq_config": {"codebook_size": 16, "base_channels": 32, "hidden_size": 128},
        },
        pixels={"min_pixels": SIDE**2, "max_pixels": (2 * SIDE) ** 2},
        one_size=True,  # transformers pads the images of a prompt, and lets the padding count.
    ),
    "exaone4_5": replace(
        _QWEN, tokens={**_QWEN.tokens, "vision_start": "<vision>", "vision_end": "</vision>"}
    ),
    "gemma3n": Recipe(
        tokens={
            **{f"newlines_{count}": "\n" * count for count in (1, 2, 3, 4)},
            "boi": "<start_of_image>",
            "boa": "<start_of_audio>",
            "eoi": "<end_of_image>",
            "image": "<image_soft_token>",
            "eoa": "<end_of_audio>",
            "audio": "<audio_soft_token>",
        },
        config={
            **_TIED,
            "text_config": {**SETTINGS["gemma3n_text"], **_TIED, "vocab_size_per_layer_input": 263},
            "vision_config": {
                "hidden_size": 2048,
                "vocab_offset": 263,
                "vocab_size": 2,
                "model_args": {"channel_multiplier": 0.1},
            },
            "audio_config": {"vocab_offset": 265, "vocab_size": 35, "conf_num_hidden_layers": 1},
        },
        pixels={"size": {"height": 64, "width": 64}},
        classes={"feature_extractor": "Gemma3nAudioFeatureExtractor"},
    ),
    "gemma4_unified": Recipe(
        tokens=_GEMMA,
        config={
            "text_config": {"global_head_dim": 32},
            "vision_config": {"patch_size": PATCH, "mm_embed_dim": 32, "output_proj_dims": 32},
        },
        classes={"feature_extractor": "Gemma4UnifiedAudioFeatureExtractor"},
        pixels={"max_soft_tokens": 70},
        processor={"image_seq_length": 70},
    ),
    "glm4v": _text(_GLM, **_axes(2, 1, 1, partial_rotary_factor=0.5)),
    "glm4v_moe": _text(_GLM, **_axes(2, 1, 1, partial_rotary_factor=0.5)),
    "glm_ocr": _text(_GLM, **_axes(4, 2, 2)),
    "granite4_vision": replace(
        _LLAVA_NEXT,
        config={
            "downsample_rate": "1/2",
            "text_config": {"model_type": "granite4_vision_text"},
            "vision_config": {
                "model_type": "siglip_vision_model",
                "hidden_size": 64,
                "vision_use_head": False,
            },
            "vision_feature_select_strategy": "full",
            "qformer_config": {  # As vLLM has it.
                "hidden_size": 64,
                "encoder_hidden_size": 64,
                "num_attention_heads": 1,
                "intermediate_size": 3072,
                "num_hidden_layers": 1,
            },
            "deepstack_layer_map": [[-1, 0], [-2, 1]],
            "spatial_target_layers": [0, 1, 2, 3],
        },
        processor={"vision_feature_select_strategy": "full", "downsample_rate": "1/2"},
        published={"use_spatial_sampling": True},
    ),
    "granite_docling": replace(_IDEFICS, config={"vision_config": {"scale_factor": 2}}, pixels={}),
    "hunyuan_vl": Recipe(
        tokens={"image": "<image>", "image_start": "<start>", "image_end": "<end>"},
        placeholder="{image_start}{image}{image_end}",
        config={
            "im_start_id": 258,
            "im_end_id": 259,
            "im_newline_id": 260,
            "text_config": {"head_dim": 16, **_axes(2, 2, 2, 2)},
            "vision_config": {"max_image_size": 4 * SIDE},
        },
    ),
    "idefics3": _IDEFICS,
    "internvl": _INTERN,
    "lfm2_vl": Recipe(
        tokens={
            "image": "<image>",
            "image_start": "<|image_start|>",
            "image_end": "<|image_end|>",
            "image_thumbnail": "<|img_thumbnail|>",
        },
        more_tokens=tuple(f"<|img_row_{row}_col_{column}|>" for row in "123" for column in "123"),
        config={
            **_TIED,
            "text_config": {**_TIED, "layer_types": ["conv", "full_attention"] * 2},
            "vision_config": {"vision_use_head": False},
        },
        pixels={
            "encoder_patch_size": PATCH,
            "tile_size": SIDE,
            "min_image_tokens": 2,
            "max_image_tokens": 4,
            "max_tiles": 4,
        },
        names=_TOWER_NAME,
    ),
    "lfm3_vl": replace(_QWEN, tokens={**_QWEN.tokens, "image": "<|image|>", "video": "<|video|>"}),
    "lighton_ocr": replace(
        _PIXTRAL, published={"model_type": "mistral3", "image_token_index": 257}
    ),
    "llava_next": _LLAVA_NEXT,
    "llava_next_video": replace(_LLAVA_NEXT, takes_images=False),
    "llava_onevision": Recipe(
        processor={"num_image_tokens": 16, "vision_feature_select_strategy": "full"},
        config={"vision_config": {"vision_use_head": False}},
        names=_TOWER_NAME,
    ),
    "minicpm_ocr": _MINICPM,
    # It once took every slice to have the same size.
    "minicpmv4_6": replace(_MINICPM, mended_with="reshape(-1, window_size, embed_dim)"),
    "minicpmv4_7": replace(
        _MINICPM,
        config={
            **_MINICPM.config,
            "image_start_id": 259,
            "image_end_id": 260,
            "newline_id": ord("\n") + 188,
            "slice_start_id": 261,
            "slice_end_id": 262,
        },
    ),
    "minimax_m3_vl": Recipe(
        tokens={"image": "]<]image[>[", "video": "]<]video[>["},
        more_tokens=("]<]start of image[>[", "]<]end of image[>["),
        config={
            "text_config": FAMILIES["minimax_m3_vl_text"],
            "vision_config": {"hidden_size": 48},
        },
        published={"vision_config": {"img_token_compression_config": {"spatial_merge_size": 2}}},
    ),
    "mistral3": _PIXTRAL,
    "muse_glimmer": Recipe(
        tokens={"image": "<|patch|>", "video": "<|video|>"},
        more_tokens=(
            *("<|image_start|>", "<|image_end|>", "<|image|>"),
            *("<|vid_start|>", "<|vid_end|>", "<|vid_frame_separator|>"),
        ),
        config={
            "out_hidden_size": 128,
            "text_config": {"layer_rope_theta": [10000.0, 0] * 2},
            "vision_config": {"pos_emb_height": 4, "pos_emb_width": 4},
        },
        pixels={"max_image_tokens": 16},
        shrinks_on=">=0.33",
    ),
    "paddleocr_vl": replace(
        _text(_QWEN, **_axes(4, 2, 2)),
        tokens={
            "image": "<|IMAGE_PLACEHOLDER|>",
            "vision_start": "<|IMAGE_START|>",
            "vision_end": "<|IMAGE_END|>",
        },
        mended_with="interpolation_align_corners = False",
    ),
    "qianfan_ocr": replace(
        _INTERN,
        placeholder="<image>",
        # vLLM's own processor has these numbers, and rounds otherwise when it resizes.
        side=SIDE,
        one_size=True,
        pixels={"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]},
        published={
            "min_dynamic_patch": 1,
            "max_dynamic_patch": 4,
            "force_image_size": SIDE,
            "dynamic_image_size": True,
            "use_thumbnail": True,
            "ps_version": "v2",
            "select_layer": -1,
            "vision_config": {"image_size": SIDE, "patch_size": PATCH},
        },
        names={r"(language_model\.model)\.encoder": r"\1"},
    ),
    "qwen2_5_omni_thinker": replace(_text(_OMNI, **_axes(4, 2, 2)), processor_of="qwen2_5_omni"),
    "qwen3_omni_moe_thinker": replace(
        _text(_OMNI, **_axes(4, 2, 2)),
        processor_of="qwen3_omni_moe",
        published={"vision_config": {"image_size": 5 * PATCH, "apply_vit_abs_pos_embed": True}},
    ),
    "qwen3_vl_moe": _QWEN3,
    "qwen3_5_moe": _text(_QWEN3, **_DELTA),
    "smolvlm": _IDEFICS,
    "step3p7": Recipe(
        tokens={"image": "<im_patch>"},
        more_tokens=("<im_start>", "<im_end>", "<patch_start>", "<patch_end>", "<patch_newline>"),
        config={
            "text_config": {"sliding_window": 20},
            "vision_config": {"image_size": 2 * SIDE, "max_position_embeddings": 64},
        },
        pixels={
            "size": {"height": 32, "width": 32},
            "patch_size": SIDE,
            "vision_patch_size": PATCH,
        },
    ),
}
