"""Our attention under vLLM's own `Attention` layer."""

from unittest import mock

import pytest
import torch

pytestmark = pytest.mark.engine

TOKENS, HEADS, KV_HEADS, WIDTH = 8, 4, 2, 16


@pytest.fixture
def layers(vllm_config, hpu):
    from vllm.model_executor.layers.attention.attention import Attention

    from hpu_runtime.attention.layer import bind_cache

    made = []
    for index in range(2):
        with hpu:
            layer = Attention(HEADS, WIDTH, 0.25, KV_HEADS, prefix=f"layers.{index}.attn")
        bind_cache(layer, layer.impl.new_cache(2, 16, torch.float32))
        made.append(layer)
    return made


@pytest.fixture
def metadata(vllm_config):
    from types import SimpleNamespace

    from vllm.forward_context import set_forward_context

    from hpu_runtime.runner.buckets import Shape
    from hpu_runtime.runner.inputs import InputBuilder
    from hpu_runtime.runner.plan import Chunk, Pass

    chunk = Chunk(SimpleNamespace(blocks=[1]), 0, [0] * TOKENS, [0] * TOKENS)
    batch = Pass(Shape(False, 1, TOKENS, 0), [chunk])
    metadata = InputBuilder(16, 0, [None], torch.float32).build(batch).metadata
    with set_forward_context(metadata, vllm_config), torch.inference_mode():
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


def test_vllm_passes_an_output_buffer(layers, metadata, qkv):
    impl = layers[0].impl
    with mock.patch.object(impl, "forward", wraps=impl.forward) as forward:
        result = layers[0](*qkv)
    assert forward.call_args.kwargs["output"].data_ptr() == result.data_ptr()


def test_opaque_op(layers, metadata, qkv):
    layers[0].use_direct_call = False
    assert_causal_attention(layers[0](*qkv), qkv)


def test_layers_share_one_graph(layers, metadata, qkv):
    from hpu_runtime.compiler import Compiler

    compiler = Compiler(enabled=True)
    compiler.start()
    run = compiler(lambda layer: layer(*qkv))
    for layer in layers:
        assert_causal_attention(run(layer), qkv)
    assert compiler.graphs == 1


def test_output_buffer_is_written_and_scales_are_refused(layers, metadata, qkv, hpu):
    from hpu_runtime.attention.layer import cache_of

    arguments = (layers[0], *qkv, cache_of(layers[0]), metadata)
    buffer = torch.zeros(TOKENS, HEADS, WIDTH, device=hpu)
    assert layers[0].impl.forward(*arguments, output=buffer) is buffer
    assert_causal_attention(buffer, qkv)
    for scale in ("output_scale", "output_block_scale"):
        with pytest.raises(NotImplementedError, match=scale):
            layers[0].impl.forward(*arguments, output=buffer, **{scale: buffer})
