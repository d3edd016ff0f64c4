"""The processors that vLLM expects in the folders of Kimi K2.5 and Kimi-VL."""

import torch
from transformers import BaseImageProcessor, BatchFeature, Kimi_K25ImageProcessor, ProcessorMixin

PATCH, MERGE, MOST_PATCHES = 4, 2, 212
SIZES = {"patch_size": PATCH, "merge_size": MERGE, "max_patches": MOST_PATCHES}


def patches_of(frames, **options):
    """The frames' patches, and their grid of time, height and width."""
    made = Kimi_K25ImageProcessor(**SIZES)(frames, return_tensors="pt", **options)
    return made["pixel_values"], [len(frames), *made["image_grid_thw"][0, 1:].tolist()]


class ChunkProcessor(BaseImageProcessor):
    num_frames_per_chunk = 4

    def media_tokens_calculator(self, chunk):
        width, height = _frames(chunk)[0].size
        counter = Kimi_K25ImageProcessor(**SIZES)
        return counter.get_number_of_image_patches(height, width, {**SIZES}) // MERGE**2

    def preprocess(self, chunks, return_tensors=None, **options):
        made = [patches_of(_frames(chunk), **options) for chunk in chunks]
        pixels, grids = zip(*made, strict=True)
        return BatchFeature({"pixel_values": torch.cat(pixels), "grid_thws": torch.tensor(grids)})


def _frames(chunk):
    return [chunk["image"]] if chunk["type"] == "image" else list(chunk["video_chunk"])


class ImageProcessor(BaseImageProcessor):
    patch_size, merge_kernel_size, in_token_limit = PATCH, (MERGE, MERGE), MOST_PATCHES

    def preprocess(self, images, **options):
        pixels, grids = zip(*(patches_of([image]) for image in images), strict=True)
        sizes = torch.tensor(grids)[:, 1:]
        return BatchFeature({"pixel_values": torch.cat(pixels), "image_grid_hws": sizes})


class Processor(ProcessorMixin):
    image_token = "<|media_pad|>"

    def __init__(self, image_processor=None, tokenizer=None, **options):
        super().__init__(image_processor, tokenizer)

    def __call__(self, text=None, images=None, **options):
        data = dict(self.image_processor(images)) if images else {}
        counts = [int(size.prod()) // MERGE**2 for size in data.get("image_grid_hws", ())]
        if counts:
            first, *others = (text or self.image_token * len(counts)).split(self.image_token)
            pairs = zip(counts, others, strict=True)
            text = first + "".join(self.image_token * count + after for count, after in pairs)
        return BatchFeature({**data, "input_ids": torch.tensor([self.tokenizer.encode(text)])})
