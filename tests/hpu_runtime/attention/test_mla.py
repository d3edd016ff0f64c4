"""vLLM's MLAAttention layer on the device, against plain attention over the expanded latents."""

import pytest
import torch

from tests.support.experts import MARKS, finish_loading, graphs_of, one_rank
from tests.support.passes import caches_for, chunk, running

pytestmark = MARKS

HEADS, LATENT, PLAIN, ROTARY = 4, 32, 16, 8
LENGTH, BLOCK, SCALE = 23, 8, 0.3


@pytest.fixture(autouse=True)
def config(vllm_config, tmp_path):
    torch.manual_seed(0)
    with one_rank(tmp_path):
        yield vllm_config


class Case:
    """A loaded layer, one sequence of inputs, and what each token's result should be."""

    def __init__(self, config, name="layers.0.attn", value_width=12):
        from vllm.model_executor.layers.attention.mla_attention import MLAAttention
        from vllm.model_executor.layers.linear import ColumnParallelLinear

        from hpu_runtime.compat.cache import cache_of

        with torch.device("hpu"):
            expand = ColumnParallelLinear(LATENT, HEADS * (PLAIN + value_width), bias=False)
            self.layer = MLAAttention(
                HEADS, SCALE, PLAIN, ROTARY, value_width, None, LATENT, expand, prefix=name
            )
        weight = torch.randn(expand.weight.shape) / 4
        expand.weight.copy_(weight)
        finish_loading(self.layer, config)
        self.caches = caches_for([self.layer], 5, BLOCK)
        self.cache = cache_of(self.layer)

        shapes = [(HEADS, PLAIN + ROTARY), (LATENT,), (1, ROTARY)]
        self._inputs = query, latent, rotary = [torch.randn(LENGTH, *shape) for shape in shapes]
        plain, value = (latent @ weight.T).view(LENGTH, HEADS, -1).split([PLAIN, value_width], -1)
        key = torch.cat((plain, rotary.expand(-1, HEADS, -1)), -1)
        scores = torch.einsum("qhd,khd->hqk", query, key) * SCALE
        scores += torch.full((LENGTH, LENGTH), -torch.inf).triu(1)
        self.expected = torch.einsum("hqk,khd->qhd", scores.softmax(-1), value).flatten(1)

    def inputs(self, start, end):
        return [tensor[start:end].to("hpu") for tensor in self._inputs]

    def arguments(self, start, end):
        return [*self.inputs(start, end), self.expected[start:end].shape]

    def check(self, result, start, end):
        torch.testing.assert_close(result.cpu(), self.expected[start:end], atol=1e-4, rtol=1e-4)


def in_a_pass(config, caches, start, end):
    chunks = [chunk([3, 1, 4], start, end)]
    return running(config, caches, chunks, decode=end - start == 1, blocks=4 if start else 0)


def test_absorbed_weights_are_contiguous(config):
    layer = Case(config).layer
    assert layer.W_UK_T.is_contiguous()
    assert layer.W_UV.is_contiguous()


@pytest.mark.parametrize("path", ["direct", "opaque"])
@pytest.mark.parametrize("value_width", [12, 40])
def test_prefill_then_decode(config, plugin, monkeypatch, path, value_width):
    monkeypatch.setattr(type(plugin), "opaque_attention_op", lambda _: path == "opaque")
    case = Case(config, value_width=value_width)
    for start, end in ((0, 11), (11, 21), (21, 22), (22, 23)):
        with in_a_pass(config, case.caches, start, end), torch.profiler.profile() as profile:
            result = case.layer(*case.arguments(start, end))
        case.check(result, start, end)
        ops = {event.name for event in profile.events()}
        assert ("vllm::unified_mla_attention_with_output" in ops) == (path == "opaque")
    assert case.cache.shape == (5 * BLOCK, LATENT + ROTARY)


def test_writes_into_the_callers_buffer(config):
    case = Case(config)
    for start, end in ((0, 11), (11, 12)):
        buffer = torch.zeros_like(case.expected[start:end], device="hpu")
        with in_a_pass(config, case.caches, start, end) as metadata:
            result = case.layer.forward_impl(
                *case.inputs(start, end), case.cache, metadata, output=buffer
            )
        assert result is buffer
        case.check(buffer, start, end)


@pytest.mark.parametrize("option", ["output_scale", "output_block_scale"])
def test_quantized_output_is_refused(config, option):
    case = Case(config)
    buffer = torch.zeros_like(case.expected, device="hpu")
    with (
        in_a_pass(config, case.caches, 0, LENGTH),
        pytest.raises(NotImplementedError, match=option),
    ):
        torch.ops.vllm.unified_mla_attention_with_output(
            *case.inputs(0, LENGTH),
            buffer,
            encoded_name(case.layer),
            **{option: torch.ones(1, device="hpu")},
        )


def encoded_name(layer):
    from vllm.utils.torch_utils import _encode_layer_name

    return _encode_layer_name(layer.layer_name)


def test_layers_share_one_graph(config):
    cases = [Case(config, f"layers.{index}.attn") for index in range(2)]
    with in_a_pass(config, caches_for([case.layer for case in cases], 5, BLOCK), 0, LENGTH):
        graphs, results = graphs_of([(case.layer, *case.arguments(0, LENGTH)) for case in cases])
    assert len(graphs) == 1
    for case, result in zip(cases, results, strict=True):
        case.check(result, 0, LENGTH)


@pytest.mark.parametrize("neox", [False, True])
def test_deepseek_rotary(neox):
    from vllm.model_executor.layers.rotary_embedding import DeepseekScalingRotaryEmbedding

    with torch.device("hpu"):
        rotary = DeepseekScalingRotaryEmbedding(8, 8, 64, 10000.0, neox, 4.0, torch.float32)
    inputs = [torch.randint(256, (9,)), torch.randn(9, HEADS, 8), torch.randn(9, 1, 8)]
    inputs = [tensor.to("hpu") for tensor in inputs]
    (graph,), (results,) = graphs_of([(rotary, *inputs)])

    assert "rotary_pos_embedding" in graph.code
    for result, expected in zip(results, rotary.forward_native(*inputs), strict=True):
        torch.testing.assert_close(result.cpu(), expected.cpu())
