"""A request that the worker could not serve is refused in the front end, and the engine lives."""

import math

import pytest

from tests.support.engines import engine, generate, tokens_of
from tests.support.models import VOCAB

pytestmark = [pytest.mark.engine, pytest.mark.core]


@pytest.fixture(scope="module")
def shared(llama):
    with engine(llama.path) as llm:
        yield llm


@pytest.fixture
def llm(shared):
    yield shared
    assert len(tokens_of(generate(shared, [[1, 2]]))[0]) == 12


def refused(message):
    """By us or, in newer releases, by vLLM itself."""
    from vllm.exceptions import VLLMValidationError

    return pytest.raises((ValueError, VLLMValidationError), match=message)


def test_request_option_is_refused(llm):
    with pytest.raises(ValueError, match="prompt_logprobs needs the whole prompt"):
        generate(llm, [[1, 2]], prompt_logprobs=1, skip_reading_prefix_cache=False)


@pytest.mark.release(">=0.35")
def test_option_that_holds_an_array_is_refused(llm):
    with pytest.raises(ValueError, match="the sampling option prompt_logprob_token_ids"):
        generate(llm, [[1, 2, 3]], prompt_logprob_token_ids=[[1, 2], [3, 4]])


def test_option_of_a_later_release_is_refused_unless_it_has_its_default(llm):
    from vllm import SamplingParams

    class LaterParams(SamplingParams):
        mirostat: float = 0.0

    assert generate(llm, [[1, 2]], LaterParams(max_tokens=1))[0].finished
    with pytest.raises(ValueError, match="mirostat: an option that it does not know"):
        generate(llm, [[1, 2]], LaterParams(mirostat=2.0))


def test_request_without_a_choice_is_refused(llm):
    (token,) = llm.get_tokenizer().encode("a", add_special_tokens=False)
    stop = {"stop_token_ids": [token], "min_tokens": 3}
    for ban in ({"bad_words": ["a"]}, {"logit_bias": {token: -math.inf}}, stop):
        with pytest.raises(ValueError, match="No token is left to sample"):
            generate(llm, [[1, 2]], allowed_token_ids=[token], **ban)


@pytest.mark.parametrize("token", [-1, VOCAB, 2**63])
def test_prompt_beyond_the_vocabulary_is_refused(llm, token):
    with refused(r"(?i)token.id"):
        generate(llm, [[1, token]], prompt_logprobs=1)


@pytest.mark.release(">=0.20")
def test_logprobs_beyond_the_vocabulary_are_refused(llm):
    with refused("logprob_token_ids"):
        generate(llm, [[1, 2]], logprobs=None, logprob_token_ids=[VOCAB])


@pytest.mark.parametrize(
    "option",
    [{"temperature": math.nan}, {"repetition_penalty": math.nan}, {"logit_bias": {1: math.nan}}],
)
def test_nan_is_refused(llm, option):
    with refused("NaN|finite"):
        generate(llm, [[1, 2]], **option)


@pytest.mark.parametrize(
    "option",
    [{"top_k": 2**70}, {"seed": -(2**64)}, {"max_tokens": 3, "extra_args": {"a": [2**64]}}],
)
def test_number_beyond_64_bits_is_refused(llm, option):
    with refused("64 bits|seed|top_k|extra_args"):
        generate(llm, [[1, 2]], temperature=1, **option)


def test_transfer_that_is_no_object_is_refused(llm):
    with refused("kv_transfer_params must be an object"):
        generate(llm, [[1, 2]], extra_args={"kv_transfer_params": "remote"})
