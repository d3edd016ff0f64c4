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


def test_a_mask_too_large_for_the_kernel_is_split(vllm_config, layers, qkv, monkeypatch):
    from hpu_runtime.attention import kernels

    masks, apply = [], kernels.FusedSDPA.apply

    def record(query, key, value, mask, *rest):
        masks.append(mask.nbytes)
        return apply(query, key, value, mask, *rest)

    monkeypatch.setattr(kernels, "MASK_LIMIT", 3 * (16 + TOKENS) * 4 + 1)
    monkeypatch.setattr(kernels.FusedSDPA, "apply", record)
    with running(vllm_config, caches_for(layers, 2, 16), [chunk([1], 0, TOKENS)], blocks=1):
        assert_causal_attention(layers[0](*qkv), qkv)
    assert len(masks) == 3
    assert max(masks) < kernels.MASK_LIMIT


@pytest.mark.parametrize("cap", [None, 500.0])
def test_large_scores_are_not_rounded_to_bfloat16(vllm_config, hpu, cap):
    """Two keys whose scores, 100 and 100.25, are one number in bfloat16."""
    from vllm.model_executor.layers.attention.attention import Attention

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
