"""Each sampling option through the real engine, against transformers' logits processors."""

import pytest

from tests.support.engines import engine, generate, tokens_of
from tests.support.models import EOS, VOCAB, assert_follows, random_prompts, reference_logits

pytestmark = pytest.mark.engine

(PROMPT,) = random_prompts([40])


CASES = {
    "temperature": {"temperature": 0.6},
    "top_k": {"top_k": 7},
    "top_p": {"top_p": 0.6},
    "min_p": {"min_p": 0.2},
    "repetition": {"repetition_penalty": 1.7},
    "presence and frequency": {"presence_penalty": -1.5, "frequency_penalty": -0.5},
    "logit_bias": {"logit_bias": {3: 2.5, 299: -4.0}},
    "allowed_token_ids": {"allowed_token_ids": [0, 31, 32, 63, 299]},
    "min_tokens": {"min_tokens": 4, "logit_bias": {EOS: 20.0}},
    "together": {
        "logit_bias": {PROMPT[0]: 5.0},
        "repetition_penalty": 1.3,
        "frequency_penalty": 0.7,
        "temperature": 0.8,
        "min_p": 0.01,
        "top_k": 20,
        "top_p": 0.9,
    },
}


class TestProcessedDistribution:
    """In this mode vLLM reports the very distribution that each token was drawn from."""

    @pytest.fixture(scope="class")
    @classmethod
    def llm(cls, llama):
        options = {"logprobs_mode": "processed_logprobs", "max_logprobs": VOCAB}
        with engine(llama.path, max_num_seqs=16, **options) as llm:
            yield llm

    @pytest.fixture(scope="class")
    @classmethod
    def outputs(cls, llm):
        """All in one batch, where an option could leak into its neighbours' rows."""
        from vllm import SamplingParams

        params = [
            SamplingParams(max_tokens=10, logprobs=VOCAB, seed=1, **options)
            for options in CASES.values()
        ]
        results = generate(llm, [PROMPT] * len(CASES), params)
        return dict(zip(CASES, results, strict=True))

    @staticmethod
    def check(model, result, **options):
        implied = {"temperature": 1, "logprobs": VOCAB, "stop_token_ids": [EOS]}
        assert_follows(model, result, processed=True, **{**implied, **options})

    @pytest.mark.parametrize("name", CASES)
    def test_option(self, llama, outputs, name):
        assert len(outputs[name].outputs[0].token_ids) >= 5
        self.check(llama.reference, outputs[name], **CASES[name])

    def test_bad_words(self, llm, llama):
        a, b, c = llm.get_tokenizer().encode("abc", add_special_tokens=False)
        bias = {a: 12.0, b: 12.0, c: 12.0}
        options = {"logit_bias": bias, "bad_words": ["ab", "c"], "temperature": 1, "seed": 0}
        (result,) = generate(llm, [PROMPT], logprobs=VOCAB, **options)
        assert a in result.outputs[0].token_ids[:-1]
        self.check(llama.reference, result, logit_bias=bias, bad_words_token_ids=[[a, b], [c]])


class TestRawLogprobs:
    @pytest.fixture(scope="class")
    @classmethod
    def llm(cls, llama):
        with engine(llama.path, max_num_batched_tokens=13, max_num_seqs=4) as llm:
            yield llm

    def test_seeded_request_ignores_its_batch(self, llm):
        from vllm import SamplingParams

        seeded = SamplingParams(seed=-7, top_p=0.95, max_tokens=30, ignore_eos=True)
        (alone,) = tokens_of(generate(llm, [PROMPT], seeded))
        others = [SamplingParams(top_k=3), SamplingParams(temperature=0), SamplingParams(seed=-7)]
        prompts = [*random_prompts([3, 50, 9], seed=1), PROMPT]
        assert tokens_of(generate(llm, prompts, [*others, seeded]))[-1] == alone

    def test_n_gives_the_sequences_of_consecutive_seeds(self, llm):
        (result,) = generate(llm, [PROMPT], temperature=1, n=3, seed=10)
        singles = [
            tokens_of(generate(llm, [PROMPT], temperature=1, seed=s))[0] for s in (10, 11, 12)
        ]
        assert [list(output.token_ids) for output in result.outputs] == singles
        assert len(set(map(tuple, singles))) == 3

    def test_unseeded_requests_differ(self, llm):
        first, second = tokens_of(generate(llm, [PROMPT, PROMPT], temperature=1))
        assert first != second

    def test_logprobs_and_ranks_ignore_the_options(self, llm, llama):
        options = {"temperature": 2, "seed": 0, "logit_bias": {1: 3.0}, "logprobs": 0}
        (output,) = generate(llm, [PROMPT], **options)[0].outputs
        tokens = PROMPT + list(output.token_ids)
        self.check_chosen(llama.reference, tokens, len(PROMPT), output.logprobs)

    @pytest.mark.parametrize("lengths", [[14], [13], [1, 2, 27, 40]])
    def test_prompt_logprobs(self, llm, llama, lengths):
        for result in generate(llm, random_prompts(lengths), prompt_logprobs=2, max_tokens=1):
            first, *rest = result.prompt_logprobs
            assert first is None
            assert len(rest) == len(result.prompt_token_ids) - 1
            self.check_chosen(llama.reference, list(result.prompt_token_ids), 1, rest)

    @pytest.mark.release(">=0.26")
    def test_logprobs_of_named_tokens(self, llm, llama):
        (result,) = generate(llm, [PROMPT], logprobs=None, logprob_token_ids=[9, 4], max_tokens=1)
        expected = reference_logits(llama.reference, PROMPT)[-1].log_softmax(-1)
        reported = {token: each.logprob for token, each in result.outputs[0].logprobs[0].items()}
        wanted = {token: expected[token].item() for token in (expected.argmax().item(), 9, 4)}
        assert reported == pytest.approx(wanted, abs=1e-3)

    def test_choice_is_enforced_beside_free_requests(self, llm):
        from vllm import SamplingParams
        from vllm.sampling_params import StructuredOutputsParams

        choice = SamplingParams(structured_outputs=StructuredOutputsParams(choice=["yes", "no"]))
        params = [SamplingParams(max_tokens=20, ignore_eos=True), choice, choice]
        free, *bound = generate(llm, random_prompts([5, 30, 8]), params)
        texts = llm.get_tokenizer().batch_decode(tokens_of(bound), skip_special_tokens=True)
        assert set(texts) <= {"yes", "no"}
        assert len(free.outputs[0].token_ids) == 20

    @staticmethod
    def check_chosen(model, tokens, first, logprobs):
        expected = reference_logits(model, tokens).log_softmax(-1)
        for position, reported in enumerate(logprobs, first):
            row, token = expected[position - 1], tokens[position]
            assert reported[token].logprob == pytest.approx(row[token].item(), abs=1e-3)
            assert reported[token].rank == (row >= row[token]).sum().item()
