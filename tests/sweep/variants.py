"""Each setting of a text model changed in turn, to find those that vLLM's own code disregards."""

import re

from tests.sweep.text import random_instance

# These change what a call returns, or which kernel computes it.
_NO_PART_OF_THE_MODEL = re.compile(
    r"use_cache|output_|return_dict|is_(en|de)coder|add_cross|use_m(amba|em_eff)|rescale_pre|initializer"
)
# transformers disregards the first, which the maker's code follows. docs/models.md has the second.
_OTHERWISE_ON_PURPOSE = {
    ("deepseek_v2", "norm_topk_prob"),
    ("llama4_text", "attn_temperature_tuning"),
}
_A_FACTOR = re.compile("scal|softcap|multiplier")


def variants_of(architecture):
    defaults = architecture.model_class.config_class().to_dict()
    for key, value in random_instance(architecture).config.to_dict().items():
        if (architecture.model_type, key) in _OTHERWISE_ON_PURPOSE:
            continue
        if key in defaults and not _NO_PART_OF_THE_MODEL.match(key):
            for other in _others(key, value):
                yield architecture._replace(changes=((key, other),))


def _others(key, value):
    if isinstance(value, bool):
        yield not value
    elif isinstance(value, str) and key.endswith(("_act", "activation")):
        yield "silu" if "gelu" in value else "gelu"
    elif isinstance(value, float) and _A_FACTOR.search(key):
        yield 1.5 * value + 0.25
