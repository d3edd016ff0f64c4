import numpy as np
import pytest

pytestmark = pytest.mark.engine


@pytest.fixture
def draws(plugin):
    from hpu_runtime.batch.requests import Request

    a, b = (Request(name, None, 1, [0], [], 0) for name in "ab")
    return [(a, ()), (a, (5,)), (a, (5, 6)), (a, (5, 6, 7)), (b, ())]


def test_nothing_stands_after_a_rejected_draft(draws):
    from hpu_runtime.heads.outputs import accept

    assert accept(draws, [5, 9, 7, 8, 1]) == ([[5, 9], [1]], [0, 4])
    assert draws[0][0].tokens == [0, 5, 9]


def test_each_request_gets_what_its_accepted_rows_hold(draws):
    from hpu_runtime.compat import outputs
    from hpu_runtime.heads.logprobs import Logprobs
    from hpu_runtime.heads.outputs import accept, fill_output
    from hpu_runtime.heads.sampler import Sampled

    tokens = [5, 6, 9, 8, 1]
    column = np.array(tokens)[:, None]
    logprobs = Logprobs(column, -column.astype(np.float32), np.ones(5))
    nans = np.array([0, 0, 0, 300, 2])  # The row after a rejected draft does not count.
    output = outputs.new_output(["a", "b", "waiting"])
    fill_output(output, accept(draws, tokens), Sampled(tokens, nans, logprobs))
    assert output.sampled_token_ids == [[5, 6, 9], [1], []]
    assert output.logprobs.slice_request(1, 1).logprobs.tolist() == [[-1]]
    assert output.num_nans_in_logits == {"b": 2}


def test_chosen_token_comes_first_among_equal_scores(plugin):
    from hpu_runtime.heads.logprobs import unpack

    # The rank, then the chosen token and the best three, then their scores.
    packed = np.array([[3, 7, 4, 9, 7, -2, -1, -2, -2], [9, 5, 4, 9, 7, -8, -1, -2, -2]])
    assert unpack(packed.astype(np.float32), 2).tokens.tolist() == [[7, 4, 7], [5, 4, 9]]
