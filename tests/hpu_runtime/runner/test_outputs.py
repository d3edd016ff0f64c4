from types import SimpleNamespace

import numpy as np
import pytest

pytestmark = pytest.mark.engine


@pytest.fixture
def draws(plugin):
    from hpu_runtime.sampling.options import Draw

    a, b = (SimpleNamespace(id=name, tokens=[]) for name in "ab")
    return [Draw(a, ()), Draw(a, (5,)), Draw(a, (5, 6)), Draw(a, (5, 6, 7)), Draw(b, ())]


def test_nothing_stands_after_a_rejected_draft(draws):
    from hpu_runtime.runner.outputs import accept

    assert accept(draws, [5, 9, 7, 8, 1]) == {"a": range(2), "b": range(4, 5)}
    assert draws[0].request.tokens == [5, 9]


def test_step_output(draws):
    from hpu_runtime.runner.outputs import accept, step_output
    from hpu_runtime.sampling.logprobs import Logprobs

    tokens = [5, 6, 7, 8, 1]
    column = np.array(tokens)[:, None]
    logprobs = Logprobs(column, -column.astype(np.float32), np.ones(5))
    output = step_output(["a", "waiting", "b"], accept(draws, tokens), tokens, logprobs, {})
    assert output.sampled_token_ids == [[5, 6, 7, 8], [], [1]]
    assert output.logprobs.slice_request(2, 1).logprobs.tolist() == [[-1]]


def test_grammar_masks_follow_the_schedulers_order(draws):
    from vllm.v1.core.sched.output import GrammarOutput

    from hpu_runtime.runner.outputs import grammar_rows

    rows = grammar_rows(GrammarOutput(["b", "waiting", "a"], np.arange(6)), draws)
    assert rows == {4: 0, 0: 2, 1: 3, 2: 4, 3: 5}
