"""The softmax that is taken in parts, against torch's of the whole."""

import pytest
import torch

ops = torch.ops.hpu


@pytest.fixture(params=["gaudi2", "gaudi3"])
def generation(request, simulator):
    torch.manual_seed(0)
    with simulator.simulate(request.param):
        yield request.param


def assert_softmax_of_each_sequence(weights, scores):
    """Blocks 0 and 3 are one sequence, block 1 is another, and block 2 is padding."""
    for blocks in ([0, 3], [1]):
        result, whole = (torch.cat(list(x[blocks].cpu()), -1) for x in (weights, scores))
        torch.testing.assert_close(result, whole.softmax(-1))
    assert not weights[2].any()


@pytest.mark.parametrize("heads", [(6,), (2, 3)])
def test_the_adjustment_joins_each_sequences_blocks(generation, heads):
    scores = torch.randn(4, *heads, 1, 8, device="hpu") * 30
    groups = torch.tensor([1, 0, -1, 1], device="hpu")
    maxes = scores.amax(-1, keepdim=True)
    weights = (scores - maxes).exp()
    sums = weights.sum(-1, keepdim=True)
    factor = ops.block_softmax_adjustment(maxes, sums, groups, 3, maxes.shape)
    assert_softmax_of_each_sequence(weights * factor, scores)


def test_block_softmax_feeds_the_adjustment_and_both_trace(generation):
    def softmax(scores, bias, groups):
        weights, maxes, sums = ops.block_softmax(scores, bias, groups)
        shape = [*scores.shape[:-1], 1]
        return weights * ops.block_softmax_adjustment(maxes, sums, groups, 2, shape), maxes.shape

    scores, bias = (
        torch.randn(4, 2, 3, 1, 8, device="hpu"),
        torch.zeros(4, 1, 1, 1, 8, device="hpu"),
    )
    bias[3, ..., 5:] = -torch.inf
    groups = torch.tensor([1, 0, -1, 1], dtype=torch.int32, device="hpu")
    torch._dynamo.reset()
    for run in (softmax, torch.compile(softmax, backend="hpu_backend", fullgraph=True)):
        weights, shape = run(scores, bias, groups)
        assert_softmax_of_each_sequence(weights, scores + bias)
        assert shape == (4, 64 if generation == "gaudi3" else 6)


def test_the_adjustment_needs_a_shape_below_rank_5(generation):
    x, groups = torch.ones(2, 4, device="hpu"), torch.arange(2, device="hpu")
    with pytest.raises(RuntimeError, match="rank 5, or an out_shape"):
        ops.block_softmax_adjustment(x, x, groups, 2)
    with pytest.raises(RuntimeError, match=r"cannot make \[2, 5\]"):
        ops.block_softmax_adjustment(x, x, groups, 2, [2, 5])


def test_a_running_softmax(generation):
    scores = torch.randn(2, 10, 12, device="hpu")
    # Gaudi 3 keeps eight rows at the start of each vector of 64 floats.
    rows, width = ([*range(8), 64, 65], 128) if generation == "gaudi3" else ([*range(10)], 10)
    maxes, sums = scores.new_full((2, width), -torch.inf), scores.new_zeros(2, width)
    first, maxes, sums, _ = ops.softmax_fa2(scores[..., :5], inputM=maxes, inputL=sums)
    second, maxes, sums, fixup = ops.softmax_fa2(scores[..., 5:], inputM=maxes, inputL=sums)
    result = torch.cat((first * fixup[:, rows, None], second), -1) / sums[:, rows, None]
    torch.testing.assert_close(result, scores.softmax(-1))
    torch.testing.assert_close(maxes[:, rows], scores.amax(-1))
