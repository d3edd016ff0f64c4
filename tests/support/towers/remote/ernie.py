"""The configuration and the processor that vLLM expects in the folder of ERNIE-4.5-VL."""

import torch
from transformers import (
    BatchFeature,
    Ernie4_5_VLMoeImageProcessor,
    PretrainedConfig,
    ProcessorMixin,
)

PATCH, MERGE, FEWEST_PIXELS, MOST_PIXELS = 4, 2, 16 * 16, 72 * 72
SIZE = {"shortest_edge": FEWEST_PIXELS, "longest_edge": MOST_PIXELS}


def patches_of(frames, **options):
    """The frames' patches, and their grid of time, height and width."""
    processor = Ernie4_5_VLMoeImageProcessor(patch_size=PATCH, size=SIZE)
    made = processor(list(frames), return_tensors="pt", **options)
    return made["pixel_values"], [len(frames), *made["image_grid_thw"][0, 1:].tolist()]


class Config(PretrainedConfig):
    model_type = "ernie4_5_moe_vl"

    def __init__(self, vision_config=None, **fields):
        super().__init__(**fields)
        self.vision_config = PretrainedConfig(**vision_config or {})


class Processor(ProcessorMixin):
    spatial_conv_size, temporal_conv_size = MERGE, 2
    image_min_pixels = video_min_pixels = FEWEST_PIXELS
    image_max_pixels = video_max_pixels = MOST_PIXELS

    def __init__(self, image_processor=None, tokenizer=None, **options):
        super().__init__(image_processor, tokenizer)
        self.image_processor.size = {"min_pixels": FEWEST_PIXELS, "max_pixels": MOST_PIXELS}

    def __call__(self, text, images=(), videos=(), **options):
        """It leaves the pixels for vLLM to normalize."""
        (text,), raw = text, {"do_rescale": False, "do_normalize": False}
        made = [patches_of(each, **raw) for each in (*([image] for image in images), *videos)]
        for _, (frames, height, width) in made:
            mark = "<|video@placeholder|>" if frames > 1 else "<|image@placeholder|>"
            tokens = max(frames // 2, 1) * height * width // MERGE**2
            text = text.replace(mark, "<|IMAGE_PLACEHOLDER|>" * tokens, 1)
        data = {"input_ids": torch.tensor([self.tokenizer.encode(text)]), "images": None}
        if made:
            data["images"] = torch.cat([pixels for pixels, _ in made])
            data["grid_thw"] = torch.tensor([grid for _, grid in made])
        return BatchFeature(data)
