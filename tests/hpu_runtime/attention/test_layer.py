"""Our attention under vLLM's own `Attention` layer."""

import pytest
import torch

from tests.support.passes import caches_for, chunk, running

pytestmark = pytest.mark.engine

TOKENS, HEADS, KV_HEADS, WIDTH = 8, 4, 2, 16


@pytest.fixture
def layers(vllm_config, hpu):
    from vllm.model_executor.layers.attention.attention import Attention

    with hpu:
        return [
            Attention(HEADS, WIDTH, 0.25, KV_HEADS, prefix=f"layers.{index}.attn")
            for index in range(2)
        ]


@pytest.fixture
def metadata(vllm_config, layers):
    caches = caches_for(layers, 2, 16)
    with running(vllm_config, caches, [chunk([1], 0, TOKENS)]) as metadata, torch.inference_mode():
        yield metadata


@pytest.fixture
def qkv(hpu):
    return [torch.randn(TOKENS, heads * WIDTH).to(hpu) for heads in (HEADS, KV_HEADS, KV_HEADS)]


def assert_causal_attention(output, qkv):
    q, k, v = (x.cpu().view(TOKENS, -1, WIDTH).transpose(0, 1) for x in qkv)
    k, v = (x.repeat_interleave(HEADS // KV_HEADS, 0) for x in (k, v))
    scores = q @ k.mT * 0.25 + torch.full((TOKENS, TOKENS), -torch.inf).triu(1)
    expected = (scores.softmax(-1) @ v).transpose(0, 1).flatten(1)
    torch.testing.assert_close(output.cpu().flatten(1), expected)


def test_backend_is_registered(layers):
    assert layers[0].backend.get_class() is layers[0].attn_backend


def test_direct_call(layers, metadata, qkv):
    assert_causal_attention(layers[0](*qkv), qkv)


def test_opaque_op(layers, metadata, qkv):
    layers[0].use_direct_call = False
    assert_causal_attention(layers[0](*qkv), qkv)


def test_layers_share_one_graph(layers, metadata, qkv):
    from hpu_runtime.compiler import Compiler

    compiler = Compiler(enabled=True)
    run = compiler(lambda layer: layer(*qkv))
    for layer in layers:
        assert_causal_attention(run(layer), qkv)
    assert compiler.graphs == 1


def test_output_buffer_is_written_and_scales_are_refused(layers, metadata, qkv, hpu):
    from hpu_runtime.compat.cache import cache_of

    arguments = (layers[0], *qkv, cache_of(layers[0]), metadata)
    buffer = torch.zeros(TOKENS, HEADS, WIDTH, device=hpu)
    assert layers[0].impl.forward(*arguments, output=buffer) is buffer
    assert_causal_attention(buffer, qkv)
    for scale in ("output_scale", "output_block_scale"):
        with pytest.raises(NotImplementedError, match=scale):
            layers[0].impl.forward(*arguments, output=buffer, **{scale: buffer})


@pytest.fixture
def calls(plugin, monkeypatch):
    """The arguments of each call of FusedSDPA, after start-up's trial."""
    from hpu_runtime.attention import sdpa

    seen, apply = [], sdpa.FusedSDPA.apply
    assert sdpa._tells_shapes_apart()
    monkeypatch.setattr(sdpa.FusedSDPA, "apply", lambda *given: seen.append(given) or apply(*given))
    return seen


@pytest.mark.parametrize(("blocks", "parts"), [(0, [5, 3]), (1, [1] * 8)])
def test_too_many_pairs_are_split(vllm_config, layers, qkv, calls, monkeypatch, blocks, parts):
    monkeypatch.setattr("hpu_runtime.attention.sdpa.MOST_PAIRS", 40)
    with running(vllm_config, caches_for(layers, 2, 16), [chunk([1], 0, TOKENS)], blocks=blocks):
        assert_causal_attention(layers[0](*qkv), qkv)
    assert [query.shape[2] for query, *_ in calls] == parts


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(("dtype", "gap"), [(torch.float32, 1e-5), (torch.bfloat16, 0.02)])
def test_sinks_are_one_more_key(plugin, hpu, masked, dtype, gap):
    from hpu_runtime.attention.sdpa import fused
    from hpu_runtime.selftest.trial import attended, causal_bias

    torch.manual_seed(0)
    q, k, v = (torch.randn(2, heads, 6, 24).to(dtype) for heads in (4, 2, 2))
    k[..., 0], q[..., 0] = 14, 14  # Scores of about 40, which a rounded sink would miss.
    sinks = torch.tensor([-torch.inf, 39.25, 40.25, 41.75])
    bias = causal_bias(6, 6, 3 if masked else None).expand(2, -1, -1, -1)
    mask = bias.to(hpu, dtype) if masked else None
    result = fused(q.to(hpu), k.to(hpu), v.to(hpu), mask, 24**-0.5, sinks.to(hpu))
    expected = attended(q, k, v, bias, sinks)
    torch.testing.assert_close(result.cpu().float(), expected, atol=gap, rtol=0)


@pytest.mark.parametrize(
    ("model_type", "setting", "mode"),
    [("llama", "", "None"), ("qwen2", "", "fp32"), ("llama", "1", "fp32"), ("qwen2", "0", "None")],
)
def test_softmax_is_in_fp32_only_where_needed(
    vllm_config, hpu, qkv, calls, monkeypatch, model_type, setting, mode
):
    from vllm.model_executor.layers.attention.attention import Attention

    monkeypatch.setenv("VLLM_FP32_SOFTMAX", setting)
    vllm_config.model_config.hf_text_config.model_type = model_type
    layer = Attention(HEADS, WIDTH, 0.25, KV_HEADS, prefix="layers.9.attn")
    with running(vllm_config, caches_for([layer], 2, 16, torch.bfloat16), [chunk([1], 0, TOKENS)]):
        layer(*(x.bfloat16() for x in qkv))
    assert [call[7] for call in calls] == [mode]


def test_a_bridge_that_confuses_shapes_gets_compiled_attention(
    simulator, layers, metadata, qkv, monkeypatch
):
    from hpu_runtime.attention import sdpa

    apply, earlier = sdpa.FusedSDPA.apply, {}

    def confused(q, k, v, *rest):
        if torch.compiler.is_compiling():
            return apply(q, k, v, *rest)
        shape = earlier.setdefault(q.numel(), q.shape)
        return apply(q.view(shape), k.view(shape), v.view(shape), *rest).view(q.shape)

    monkeypatch.setattr(sdpa.FusedSDPA, "apply", confused)
    monkeypatch.setattr(sdpa, "_tells_shapes_apart", sdpa._tells_shapes_apart.__wrapped__)
    before = simulator.counters().compilations
    assert_causal_attention(layers[0](*qkv), qkv)
    assert simulator.counters().compilations == before + 1


@pytest.mark.parametrize("cap", [None, 500.0])
def test_large_scores_are_not_rounded_to_bfloat16(vllm_config, hpu, monkeypatch, cap):
    """Two keys whose scores, 100 and 100.25, are one number in bfloat16."""
    from vllm.model_executor.layers.attention.attention import Attention

    monkeypatch.setenv("VLLM_FP32_SOFTMAX", "1")
    layer = Attention(1, WIDTH, 1.0, logits_soft_cap=cap, prefix="layers.9.attn")
    caches = caches_for([layer], 2, 16, torch.bfloat16)
    q, k, v = torch.zeros(3, 2, WIDTH, dtype=torch.bfloat16)
    q[:, :2], k[:, 0], k[1, 1], v[1] = 1, 100, 0.25, 1
    scores = torch.tensor([100, 100.25])
    expected = (scores if cap is None else cap * (scores / cap).tanh()).softmax(0)[1].item()
    with running(vllm_config, caches, [chunk([1], 0, 2)]):
        prefilled = layer(*(x.to(hpu) for x in (q, k, v)))
    with running(vllm_config, caches, [chunk([1], 1, 2)], decode=True, blocks=1):
        decoded = layer(*(x[1:].to(hpu) for x in (q, k, v)))
    assert [prefilled[1, 0].item(), decoded[0, 0].item()] == pytest.approx([expected] * 2, abs=0.01)
