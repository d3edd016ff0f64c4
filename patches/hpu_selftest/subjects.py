"""A checkpoint on disk, with what the checks and the reference must know about it."""

import random
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from PIL import Image

from hpu_selftest.results import BadOrder

#: The checks measure prompts in units. It is a multiple of each platform's default block size.
UNIT = 128
# The longest request of a check has three units, and this many tokens more.
_BEYOND_THREE_UNITS = 32
_SMALLEST_UNIT = 32

Kind = Literal["text", "images", "speech", "encoder", "classifier", "tagger", "filler"]


class Pictures(NamedTuple):
    """What it takes to put images into a prompt of a given length."""

    #: Four images. All but the last have one size, so that their prompts have the same tokens.
    images: list[Image.Image]
    #: How many tokens each becomes.
    lengths: list[int]
    placeholder: str
    #: Pieces of text that are one token each.
    words: list[str]


@dataclass(frozen=True)
class Subject:
    folder: str
    #: The tokens that prompts are made of.
    alphabet: list[int]
    kind: Kind = "text"
    #: The same weights, dequantized, if transformers cannot load `folder` itself.
    plain_folder: str | None = None
    #: The width and the standard deviation of the model's embeddings.
    embedding: tuple[int, float] = (0, 1.0)
    #: The longest sliding window, or chunk of local attention.
    window: int | None = None
    #: How many block tables vLLM is likely to keep for a request.
    cache_groups: int = 1
    #: Whether it chooses among experts or keys, where a rounding error can change the choice.
    chooses: bool = False
    #: Whether the checkpoint lets a platform round the inputs of linear layers to eight bits.
    rounds_inputs: bool = False
    #: Whether each token of a prompt also sees those after it.
    two_way_prompt: bool = False
    #: How the model pools a prompt into one vector.
    pooling: Literal["last", "first", "mean"] = "last"
    labels: int = 1
    #: The token with which the decoder of a speech model starts.
    start_token: int | None = None
    adapters: tuple[str, ...] = ()
    pictures: Pictures | None = None
    #: Other weights for the same model.
    successor: "Subject | None" = None
    #: The folder of a model that drafts for this one.
    drafter: str | None = None
    unit: int = UNIT
    #: The most tokens that a request may have, if that is known.
    longest: int | None = None

    def within(self, longest: int | None) -> "Subject":
        """With a smaller unit if need be, so that the checks' prompts and answers fit."""
        if longest is None:
            return self
        unit = min(self.unit, (longest - _BEYOND_THREE_UNITS) // 3)
        if unit < _SMALLEST_UNIT:
            fewest = 3 * _SMALLEST_UNIT + _BEYOND_THREE_UNITS
            raise BadOrder(f"The checks need a context of {fewest} tokens, and it is {longest}.")
        return replace(self, unit=unit, longest=longest)

    def tokens(self, length: int, seed: object) -> list[int]:
        return random.Random(str(seed)).choices(self.alphabet, k=length)


def traits_of(config: Any) -> dict[str, Any]:
    """The fields of a Subject that follow from a model's configuration in transformers."""
    text = config.get_text_config().to_dict()
    kinds = Counter(text.get("layer_types") or text.get("layers_block_type") or ["attention"])
    window = text.get("attention_chunk_size") or text.get("sliding_window")
    choices = ("num_local_experts", "num_experts", "n_routed_experts", "index_topk")
    groups = sum(-(-count // min(kinds.values())) for count in kinds.values())
    return {
        "window": window if text.get("use_sliding_window", True) else None,
        "cache_groups": groups + config.is_encoder_decoder,
        "start_token": config.decoder_start_token_id if config.is_encoder_decoder else None,
        "chooses": any((text.get(name) or 0) > 1 for name in choices),
    }
