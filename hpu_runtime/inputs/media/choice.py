"""Says which of the encoders here runs a model's tower."""

from collections.abc import Callable
from functools import partial

from vllm.model_executor.models.interfaces import SupportsMultiModal

from hpu_runtime.compiler import Compiler
from hpu_runtime.inputs.media import grids, kimi
from hpu_runtime.inputs.media.deepseek_ocr import DeepseekOCR
from hpu_runtime.inputs.media.encoder import Encoder, Tiles, compile_layers
from hpu_runtime.inputs.media.ernie import Ernie
from hpu_runtime.inputs.media.ovis import Ovis
from hpu_runtime.inputs.media.pixtral import Pixtral

_ENCODING = ("embed_multimodal", "_process_image_input", "_process_video_input")
# Their `embed_input_ids` leaves the placing of images to `images.merge`.
_PLACING = (
    "Ernie4_5_VLMoeForConditionalGeneration",
    "Gemma3ForConditionalGeneration",
    "Gemma4ForConditionalGeneration",
    "Qwen3_5ForConditionalGeneration",
    "Qwen3VLForConditionalGeneration",
    "SupportsMultiModal",
)


def encoder_for(
    module: SupportsMultiModal, cached_tokens: int, model_len: int, compiler: Compiler
) -> Encoder:
    """`cached_tokens` is the size of vLLM's encoder cache, which holds any one item."""
    most = min(cached_tokens, model_len)
    # By the class that defines how a model encodes. A subclass that does it otherwise is not meant.
    static: dict[str, Callable[[SupportsMultiModal], Encoder]] = {
        "DeepseekOCRForCausalLM": DeepseekOCR,
        "Ernie4_5_VLMoeForConditionalGeneration": partial(Ernie, most_tokens=most),
        "Gemma3ForConditionalGeneration": Tiles,
        "Idefics3ForConditionalGeneration": Tiles,
        # All frames of its item are in the tower at once, so it can be longer than its tokens.
        "KimiK25ForConditionalGeneration": partial(kimi.KimiK25, most_tokens=cached_tokens),
        "KimiVLForConditionalGeneration": partial(kimi.KimiVL, most_tokens=most),
        "Llama4ForConditionalGeneration": partial(Tiles, counter="patches_per_image"),
        "Ovis": Ovis,
        "PixtralForConditionalGeneration": partial(Pixtral, most_tokens=most),
        "Qwen2VLForConditionalGeneration": partial(grids.Grid, most_tokens=most),
        "Qwen2_5_VLForConditionalGeneration": partial(grids.WindowedGrid, most_tokens=most),
        "Qwen3VLForConditionalGeneration": partial(grids.LearnedGrid, most_tokens=most),
        "WhisperForConditionalGeneration": Encoder,
    }
    author = _author(module, _ENCODING)
    if author not in static:
        return Encoder(module)
    compile_layers(module, compiler)
    return static[author](module)


def takes_padding(module: SupportsMultiModal) -> bool:
    """Whether the embeddings of a pass's images may have padding after them.

    A model that places them by its own code may count on their number.
    """
    return _author(module, ("embed_input_ids",)) in _PLACING


def _author(module: SupportsMultiModal, methods: tuple[str, ...]) -> str:
    return next(cls for cls in type(module).__mro__ if vars(cls).keys() & methods).__name__
