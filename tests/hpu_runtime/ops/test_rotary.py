import math

import pytest
import torch

pytestmark = pytest.mark.engine


def check(hpu, neox=True, **parameters):
    """Against multiplication by complex numbers, from the layer's own table of angles."""
    from vllm.model_executor.layers.rotary_embedding import get_rope

    parameters = {"rope_type": "default", "rope_theta": 500.0, **parameters}
    layer = get_rope(16, 64, is_neox_style=neox, rope_parameters=parameters).to(hpu)
    assert type(layer).__module__ == "hpu_runtime.ops.rotary"
    positions = torch.tensor([0, 3, 40])
    turns = torch.complex(*layer.cos_sin_cache.cpu()[positions, None].chunk(2, -1))
    width = layer.rotary_dim
    first = torch.arange(width // 2) if neox else torch.arange(0, width, 2)
    second = first + (width // 2 if neox else 1)

    inputs = torch.randn(3, 64), torch.randn(3, 32)
    outputs = layer(positions.to(hpu), *(x.to(hpu) for x in inputs))
    for x, output in zip(inputs, outputs, strict=True):
        expected = x.view(3, -1, 16).clone()
        turned = torch.complex(expected[..., first], expected[..., second]) * turns
        expected[..., first], expected[..., second] = turned.real, turned.imag
        torch.testing.assert_close(output.cpu(), expected.flatten(1))


def test_rotary(vllm_config, hpu):
    for neox in (True, False):
        for share in (1.0, 0.5):
            check(hpu, neox, partial_rotary_factor=share)


def test_llama3_rotary(vllm_config, hpu):
    bands = {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
    check(hpu, rope_type="llama3", factor=4.0, original_max_position_embeddings=32, **bands)


def test_yarn_rotary(vllm_config, hpu):
    check(hpu, rope_type="yarn", factor=4.0, original_max_position_embeddings=16)


@pytest.mark.release(">=0.26")
@pytest.mark.parametrize(
    ("interleaved", "axes"), [(False, [0, 0, 0, 0, 1, 1, 2, 2]), (True, [0, 1, 2, 0, 1, 2, 0, 0])]
)
def test_positions_along_three_axes(vllm_config, hpu, interleaved, axes):
    from vllm.model_executor.layers.rotary_embedding import get_rope

    sections = {"mrope_section": [4, 2, 2], "mrope_interleaved": interleaved}
    parameters = {"rope_type": "default", "rope_theta": 500.0, **sections}
    layer = get_rope(16, 64, rope_parameters=parameters).to(hpu)
    assert type(layer).__module__ == "hpu_runtime.ops.mrope"
    positions, x = torch.randint(64, (3, 5)), torch.randn(5, 16)
    angles = positions[axes].T * 500.0 ** (-torch.arange(8) / 8)
    turned = torch.complex(*x.chunk(2, 1)) * torch.polar(torch.ones(5, 8), angles)
    output, _ = layer(positions.to(hpu), x.to(hpu), x.to(hpu))
    torch.testing.assert_close(output.cpu(), torch.cat((turned.real, turned.imag), 1))


@pytest.mark.parametrize("kind", ["default", "longrope", "yarn", "deepseek_yarn"])
def test_distant_positions(vllm_config, hpu, kind):
    """The fastest frequency turns by one radian a position, under each of these."""
    from vllm.model_executor.layers.rotary_embedding import get_rope

    length, last = 2**18, 2**18 - 1
    scaled = {"factor": 4.0, "original_max_position_embeddings": length // 4}
    factors = {"short_factor": [1.0] * 4, "long_factor": [1.0] * 4}
    parameters = {"rope_type": kind, "rope_theta": 500.0, **scaled, **factors}
    with hpu:  # As vLLM builds a model.
        (table,) = get_rope(8, length, rope_parameters=parameters).buffers()
    assert table.device.type == "hpu"
    cos, sin = table[-1, ::4].tolist()
    assert math.atan2(sin, cos) == pytest.approx(math.remainder(last, math.tau), abs=1e-5)
