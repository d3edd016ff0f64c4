"""An FP8 KV cache, against transformers with keys and values that are rounded alike."""

import pytest
import torch
import transformers

from tests.support import fp8
from tests.support.engines import engine, generate, worker_of
from tests.support.experts import assert_stays_warm
from tests.support.families import random_family
from tests.support.models import logprob_errors, random_prompts, save_model
from tests.support.quantized import Checkpoint, compressed

pytestmark = [
    pytest.mark.engine,
    pytest.mark.release(">=0.26"),
    pytest.mark.usefixtures("plugin"),
]

# Both are so small that the largest numbers saturate, so a scale that is lost or swapped shows.
KEY_SCALE, VALUE_SCALE = 0.004, 0.006
PROMPTS = random_prompts([1, 5, 17, 40])


def rounded(x, scale, generation):
    scale, limit = scale * (2 if generation == "gaudi2" else 1), fp8.LIMITS[generation]
    return (x * (1 / scale)).clamp(-limit, limit).to(fp8.FP8).float() * scale


def with_scales(model, folder, scales):
    scheme = {"num_bits": 8, "type": "float", "symmetric": True, "dynamic": False}
    scheme["strategy"] = "tensor" if scales[0].numel() == 1 else "attn_head"
    layers = range(model.config.num_hidden_layers)
    extra = {
        f"model.layers.{layer}.self_attn.{name}_scale": scale
        for layer in layers
        for name, scale in zip("kv", scales, strict=True)
    }
    config, convert = compressed(
        "W8A16", group_size=None, strategy="channel", kv_cache_scheme=scheme
    )
    return Checkpoint(model, folder, config, convert, extra=extra)


def attending(reference, change):
    """`change(key, value)` gives those that the reference's attention is to use."""
    from transformers.integrations.sdpa_attention import sdpa_attention_forward
    from transformers.masking_utils import sdpa_mask

    def attention(module, query, key, value, *args, **kwargs):
        return sdpa_attention_forward(module, query, *change(key, value), *args, **kwargs)

    transformers.AttentionInterface.register("rounded", attention)
    transformers.AttentionMaskInterface.register("rounded", sdpa_mask)
    reference.set_attn_implementation("rounded")
    return reference


def assert_close(reference, path, **options):
    with engine(path, max_num_batched_tokens=23, **options) as llm:
        errors = logprob_errors(reference, generate(llm, PROMPTS, max_tokens=6))
    assert errors.median() < 1e-4
    assert errors.mean() < 0.02


@pytest.mark.parametrize(
    ("generation", "by_head"),
    [("gaudi2", False), pytest.param("gaudi3", True, marks=pytest.mark.slow)],
)
def test_dense_attention(simulator, tmp_path, generation, by_head):
    heads = torch.tensor([1.0, 1.5]).view(2, 1, 1) if by_head else torch.ones(1)
    scales = [KEY_SCALE * heads, VALUE_SCALE * heads]
    checkpoint = with_scales(random_family("qwen3"), tmp_path, scales)
    reference = attending(
        checkpoint.reference(),
        lambda *both: [rounded(x, s, generation) for x, s in zip(both, scales, strict=True)],
    )
    with simulator.simulate(generation):
        assert_close(reference, checkpoint.path)


@pytest.mark.parametrize("generation", ["gaudi3", pytest.param("gaudi2", marks=pytest.mark.sweep)])
def test_latent_attention(simulator, tmp_path, generation):
    scales = [torch.tensor([KEY_SCALE])] * 2
    checkpoint = with_scales(random_family("deepseek_v3"), tmp_path, scales)

    def round_rotary_part(key, value):
        return torch.cat((key[..., :16], rounded(key[..., 16:], KEY_SCALE, generation)), -1), value

    reference = attending(checkpoint.reference(), round_rotary_part)
    for layer in reference.model.layers:
        layer.self_attn.kv_a_layernorm.register_forward_hook(
            lambda _, inputs, latent: rounded(latent, KEY_SCALE, generation)
        )
    with simulator.simulate(generation):
        assert_close(reference, checkpoint.path, kv_cache_dtype="fp8")


@pytest.mark.slow
def test_layers_that_are_left_out(tmp_path):
    """Without a checkpoint's scales. Gemma 3's two kinds of layer then share pages."""
    model = random_family("gemma3_text")
    path, calls = save_model(model, tmp_path), iter(range(10_000))

    def in_full_layers(*both):
        return [rounded(x, 1.0, "gaudi3") for x in both] if next(calls) % 2 else both

    options = {"kv_cache_dtype": "fp8", "kv_cache_dtype_skip_layers": ["sliding_window"]}
    assert_close(attending(model, in_full_layers), path, **options)


def test_a_model_that_passes_no_options_on(simulator, tmp_path):
    """vLLM's Falcon builds its attention without them."""
    model = random_family("falcon")
    with engine(save_model(model, tmp_path), kv_cache_dtype="fp8") as llm:
        layers = worker_of(llm).runner.model.attention
        assert {layer.impl.format.dtype for layer in layers} == {fp8.FP8}
        errors = logprob_errors(model, generate(llm, PROMPTS, max_tokens=6))
    assert 1e-3 < errors.median() < 0.3


def test_twice_the_tokens_fit(simulator, llama):
    tokens, taken = [], []
    for dtype in ("auto", "fp8"):
        memory = {"num_gpu_blocks_override": None, "kv_cache_memory_bytes": 3 << 20}
        with engine(llama.path, dtype="bfloat16", kv_cache_dtype=dtype, **memory) as llm:
            worker = worker_of(llm)
            tokens.append(worker.cache_config.num_gpu_blocks * worker.cache_config.block_size)
            before = simulator.counters().device_bytes
            for layer in worker.runner.model.attention:
                del layer.kv_cache
            worker.runner.caches.pools.clear()
            taken.append(before - simulator.counters().device_bytes)
    assert tokens[1] == 2 * tokens[0]
    assert taken == pytest.approx([3 << 20] * 2, rel=1e-4)


@pytest.mark.sweep
@pytest.mark.parametrize("dtype", ["fp8", "fp8_e5m2"])
def test_nothing_is_compiled_after_warm_up(simulator, llama, dtype):
    results = assert_stays_warm(llama.path, simulator, dtype="bfloat16", kv_cache_dtype=dtype)
    assert logprob_errors(llama.reference, results).median() < 0.3


@pytest.mark.slow
def test_values_that_are_narrower_than_keys(simulator, tmp_path, monkeypatch):
    from transformers.models.mimo_v2_flash import modeling_mimo_v2_flash as mimo

    attend = mimo.eager_attention_forward

    def attention(module, query, key, value, *args, **kwargs):
        key, value = (rounded(x, 1.0, "gaudi3") for x in (key, value))
        return attend(module, query, key, value, *args, **kwargs)

    monkeypatch.setattr(mimo, "eager_attention_forward", attention)
    model = random_family("mimo_v2_flash")
    assert_close(model, save_model(model, tmp_path), kv_cache_dtype="fp8")
