import numpy as np
import pytest
import torch

BF16 = torch.bfloat16


def packed(nibbles):
    """As little-endian bytes, each with its earlier value in the low half."""
    low_bits = (nibbles.numpy() & 15).astype(np.uint8)
    return torch.from_numpy((low_bits[:, ::2] | low_bits[:, 1::2] << 4).view("<i4")).to("hpu")


@pytest.fixture
def layer(hpu):
    torch.manual_seed(0)
    return torch.randint(16, (6, 16)), torch.randint(16, (2, 16)), torch.rand(2, 16).to(BF16)


@pytest.mark.parametrize("form", ["packed", "unpacked", "none"])
@pytest.mark.parametrize(("name", "offset"), [("convert_from_uint4", 0), ("convert_from_int4", 8)])
def test_each_group_of_rows_has_a_scale_and_a_zero(hpu, layer, form, name, offset):
    nibbles, zeros, scale = layer[0] - offset, layer[1] - offset, layer[2]
    given = {"packed": packed(zeros), "unpacked": zeros.to(hpu, BF16), "none": None}[form]
    result = getattr(torch.ops.hpu, name)(packed(nibbles), scale.to(hpu), given, BF16)
    groups = [0, 0, 0, 1, 1, 1]
    expected = (nibbles - zeros[groups] * (form != "none")) * scale[groups]
    assert torch.equal(result.cpu(), expected)


def test_a_group_index_names_each_rows_group_and_the_op_traces(hpu, layer):
    nibbles, zeros, scale = layer
    groups = torch.tensor([1, 0, 0, 1, 1, 0], dtype=torch.int32)

    def convert(*operands):
        weight = torch.ops.hpu.convert_from_uint4(*operands[:3], BF16, operands[3])
        return weight, weight.shape

    convert = torch.compile(convert, backend="hpu_backend", fullgraph=True)
    result, shape = convert(packed(nibbles), scale.to(hpu), packed(zeros), groups.to(hpu))
    assert torch.equal(result.cpu(), (nibbles - zeros[groups]) * scale[groups])
    assert shape == result.shape


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda words, scale: (words.long(), scale, None, BF16), "must be torch.int32"),
        (lambda words, scale: (words[:5], scale, None, BF16), "must divide"),
        (lambda words, scale: (words, scale, words[:3], BF16), "do not match"),
        (lambda words, scale: (words, scale, scale, BF16, words[:, 0] * 0), "packed zero point"),
    ],
)
def test_refusals(simulator, hpu, layer, arguments, message):
    with pytest.raises(RuntimeError, match=message):
        torch.ops.hpu.convert_from_uint4(*arguments(packed(layer[0]), layer[2].to(hpu)))
