"""Sampling options at the ends of their ranges, and those that hold for a whole engine."""

import math
from contextlib import suppress

import pytest
import torch

from tests.support.engines import engine, generate, tokens_of
from tests.support.models import EOS, VOCAB, random_prompts, reference_logits

pytestmark = [pytest.mark.engine, pytest.mark.core]

(PROMPT,) = random_prompts([40])


class TestExtremes:
    @pytest.fixture(scope="class")
    @classmethod
    def llm(cls, llama):
        with engine(llama.path) as llm:
            yield llm

    @pytest.mark.parametrize("token", [2**63, 2**31, VOCAB, -1])
    def test_stop_token_beyond_the_vocabulary(self, llm, token):
        from vllm.exceptions import VLLMValidationError

        expected = tokens_of(generate(llm, [PROMPT] * 2))
        with suppress(VLLMValidationError):  # Newer releases refuse it themselves.
            assert tokens_of(generate(llm, [PROMPT] * 2, stop_token_ids=[token], min_tokens=9)) == (
                expected
            )
        assert tokens_of(generate(llm, [PROMPT] * 2)) == expected

    @pytest.mark.parametrize("penalty", [1e-9, 1e-300, 1e9, 1e300])
    @pytest.mark.parametrize("temperature", [0, 0.01])
    def test_repetition_penalty(self, llm, llama, penalty, temperature):
        logits = reference_logits(llama.reference, PROMPT)[-1].double()
        seen = logits[PROMPT]
        logits[PROMPT] = torch.where(seen > 0, seen / penalty, seen * penalty)
        options = {"repetition_penalty": penalty, "temperature": temperature, "seed": 0}
        assert tokens_of(generate(llm, [PROMPT], max_tokens=1, **options)) == [[logits.argmax()]]

    @pytest.mark.parametrize("bias", [1e38, 1e300, math.inf])
    def test_huge_bias_forces_its_token(self, llm, bias):
        options = {"temperature": 0.01, "repetition_penalty": 1e-9, "top_p": 0.5, "max_tokens": 3}
        assert tokens_of(generate(llm, [PROMPT], logit_bias={5: bias}, **options)) == [[5] * 3]

    def test_grammar_may_end_before_min_tokens(self, llm):
        from vllm.sampling_params import StructuredOutputsParams

        choice = StructuredOutputsParams(choice=["no"])
        (result,) = generate(llm, [PROMPT], structured_outputs=choice, min_tokens=3, max_tokens=3)
        word = llm.get_tokenizer().encode("no", add_special_tokens=False)
        assert tokens_of([result]) == [[*word, EOS]]

    def test_request_that_runs_out_of_tokens_fails_alone(self, llm):
        from vllm import SamplingParams

        (letter,) = llm.get_tokenizer().encode("a", add_special_tokens=False)
        stuck = SamplingParams(allowed_token_ids=[letter], bad_words=["aa"])
        free = SamplingParams(temperature=0, max_tokens=12, ignore_eos=True)
        failed, other = generate(llm, [PROMPT] * 2, [stuck, free])
        assert (failed.outputs[0].finish_reason, tokens_of([failed])) == ("error", [[letter]])
        assert tokens_of([other]) == tokens_of(generate(llm, [PROMPT]))


@pytest.mark.release(">=0.35")
class TestWholeEngine:
    MASKED = range(0, VOCAB, 2)

    @pytest.fixture(scope="class", params=["plain", "ngram"])
    @classmethod
    def llm(cls, request, llama):
        options = {"masked_token_ids": list(cls.MASKED), "return_sampling_mask": True}
        if request.param == "ngram":
            drafts = {"num_speculative_tokens": 2, "prompt_lookup_min": 1}
            options["speculative_config"] = {"method": "ngram", **drafts}
        mode = {"logprobs_mode": "processed_logprobs", "max_num_batched_tokens": 32}
        with engine(llama.path, **mode, **options) as llm:
            yield llm

    def test_masked_tokens_and_sampling_masks(self, llm, llama):
        from vllm import SamplingParams

        counts = (1, 4, 17)
        params = [SamplingParams(top_k=k, seed=k, max_tokens=25, ignore_eos=True) for k in counts]
        results = generate(llm, random_prompts([70, 5, 40]), params)
        for top_k, result in zip(counts, results, strict=True):
            prompt, (output,) = result.prompt_token_ids, result.outputs
            logits = reference_logits(llama.reference, [*prompt, *output.token_ids])
            logits[:, self.MASKED] = -math.inf
            best = logits[len(prompt) - 1 : -1].topk(top_k).indices.sort().values.tolist()
            assert output.sampling_mask.token_ids == best
            assert all(token in row for token, row in zip(output.token_ids, best, strict=True))

    def test_prompt_logprobs_are_not_masked(self, llm, llama):
        options = {"temperature": 1, "top_k": 2, "max_tokens": 1, "prompt_logprobs": 0}
        (result,) = generate(llm, [[3, 4]], **options)
        expected = reference_logits(llama.reference, [3])[0].log_softmax(-1)[4].item()
        assert result.prompt_logprobs[1][4].logprob == pytest.approx(expected, abs=1e-3)

    def test_allowing_only_masked_tokens_is_refused(self, llm):
        with pytest.raises(ValueError, match="No token is left to sample"):
            generate(llm, [PROMPT], temperature=1, top_k=2, allowed_token_ids=[2, 4])
