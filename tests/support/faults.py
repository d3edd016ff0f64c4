"""Faults that give wrong answers and no error. Each touches one feature, so they can all be on."""

from copy import copy
from typing import NamedTuple

import torch


class Fault(NamedTuple):
    target: str
    check: str  # The one that must find it.


FAULTS = {}
HASHES = "vllm.v1.core.kv_cache_utils"


def fault(target, check):
    def register(function):
        FAULTS[function.__name__] = Fault(target, check)
        return function

    return register


def overlay():
    entries = [
        {
            "id": name.replace("_", "-"),
            "target": each.target,
            "action": "wrap",
            "impl": f"{__name__}:{name}",
            "vllm": "*",
            "phase": "load_general_plugins",
            "reason": "A fault for selftest to find.",
        }
        for name, each in FAULTS.items()
    ]
    return {"version": 1, "patches": entries}


@fault(f"{HASHES}:_gen_lora_extra_hash_keys", "lora/qwen3/together")
def adapters_share_blocks(original, *args, **kwargs):
    return []


@fault(f"{HASHES}:_gen_mm_extra_hash_keys", "images/qwen2-5-vl/together")
def images_share_blocks(original, *args, **kwargs):
    return [], original(*args, **kwargs)[1]


@fault(f"{HASHES}:_gen_prompt_embeds_extra_hash_keys", "embeddings/whole/together")
def embeddings_share_blocks(original, *args, **kwargs):
    return []


@fault(
    "vllm.v1.core.single_type_kv_cache_manager:SlidingWindowManager.get_num_skipped_tokens",
    "window/gemma3/past-window",
)
def window_frees_blocks_early(original, self, num_computed_tokens):
    return max(original(self, num_computed_tokens), num_computed_tokens - 4)


@fault("vllm.v1.engine.detokenizer:check_stop_strings", "sampling/options/stop-strings")
def stop_string_stays_in_the_text(original, output_text, new_char_count, stop, include_in_output):
    return original(output_text, new_char_count, stop, True)


@fault(
    "vllm.model_executor.layers.pooler.activations:PoolerNormalize.forward_chunk",
    "pooling/last-token/together",
)
def embeddings_are_a_little_short(original, self, pooled_data):
    return original(self, pooled_data) * 0.98


@fault("vllm.v1.core.block_pool:BlockPool.reset_prefix_cache", "reload/qwen3/reloaded")
def old_blocks_outlive_a_reload(original, self, *args, **kwargs):
    return True


@fault("hpu_runtime.ops.routing:_choose", "experts/unnormalized/together")
def router_always_normalizes(original, router, scores, merit, factor):
    router = copy(router)
    router.renormalize = True
    return original(router, scores, merit, factor)


@fault("hpu_runtime.ops.rotary:rotate", "mla/deepseek-v3/together")
def pairs_are_rotated_as_halves(original, x, angles, head_size, neox):
    return original(x, angles, head_size, True)


@fault("hpu_runtime.recurrent.state:Recurrent.advance", "hybrid/mamba/together")
def a_new_request_inherits_a_state(original, self, filters, inputs, terms_of):
    self._metadata().fresh.fill_(False)
    return original(self, filters, inputs, terms_of)


@fault("hpu_runtime.quantization.fp8:fit_to_card", "quantized/fp8-blocks/together")
def weights_are_halved_without_their_scales(original, weight, *scales):
    codes = weight.data.view(torch.uint8)
    codes.copy_((weight.cpu().float() / 2).to(weight.dtype).view(torch.uint8))


@fault("hpu_runtime.connectors.host_cache:HostCache._load", "offloading/qwen3/evicted")
def a_block_comes_back_twice(original, self, device_blocks, host_blocks):
    original(self, device_blocks, torch.cat((host_blocks[:1], host_blocks[:-1])))


@fault("hpu_runtime.heads.kernels:truncate", "sampling/options/top-p")
def top_p_is_a_little_wide(original, logits, min_p, top_k, top_p, *args, **kwargs):
    return original(logits, min_p, top_k, top_p + 0.05, *args, **kwargs)


@fault("hpu_runtime.heads.kernels:penalize", "sampling/options/frequency-penalty")
def frequency_counts_as_presence(original, logits, table, ids, penalties):
    return original(logits, table, ids, penalties[:, [0, 2, 1]])


@fault("hpu_runtime.heads.kernels:perturb", "sampling/options/temperature")
def draws_are_too_cold(original, logits, keys, random):
    return original(logits * 1.5, keys, random)


@fault("hpu_runtime.heads.outputs:accept", "speculation/ngram/drafted")
def every_draft_is_accepted(original, draws, tokens):
    tokens = tokens.copy()
    for row, (_, drafts) in enumerate(draws):
        if drafts:
            tokens[row - 1] = drafts[-1]
    return original(draws, tokens)


@fault("hpu_runtime.inputs.media.speech:Speech.encode", "speech/whisper/together")
def sounds_change_places(original, self, step):
    original(self, step)
    self._outputs = dict(zip(self._outputs, reversed(self._outputs.values()), strict=True))


@fault("hpu_runtime.platform.requests:_avoid_caches", "pooling/decoder-mean/repeated")
def a_mean_leaves_cached_tokens_out(original, request, model):
    pass


@fault("hpu_runtime.worker.coverage:require", "reload/llama/half-reloaded")
def half_a_checkpoint_is_taken(original, expected, found):
    pass


@fault("hpu_runtime.inputs.lora.config:AdapterConfig.scale_of", "lora/patterns/twins")
def every_layer_has_one_scale(original, self, layer):
    return original(self, "")
