"""Llama 4, whose checkpoints are in transformers' own format."""

from hpu_selftest.models import images as seers
from tests.support.towers import base


class Llama4(base.Tower):
    placeholder = "<|image|>"

    def build(self):
        self.seer = seers.llama4()
        return self.seer.model

    def save(self, folder):
        self.path = self.seer.save(folder)
        return self.path

    def inputs(self, tokens, images):
        pixels = self.seer.processor.image_processor(list(images), return_tensors="pt")
        return {"input_ids": tokens, "pixel_values": pixels["pixel_values"].float()}
