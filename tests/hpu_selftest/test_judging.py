"""The judge, on answers that transformers itself gives, as they are and spoiled."""

from dataclasses import replace

import pytest
import torch
import transformers

from hpu_selftest.judging.answers import Answers
from hpu_selftest.judging.reference import Precision, Reference
from hpu_selftest.models.families import decoder
from hpu_selftest.questions import Answer, Question, Reported


@pytest.fixture(scope="module")
def subject(tmp_path_factory):
    return decoder("mistral", tmp_path_factory.mktemp("judged"))


def answered(subject, dtype=torch.float32, count=6, options=None, sampler=None, **config):
    """By `generate`, with its cache and fused attention, which the reference uses neither of."""
    model = transformers.AutoModelForCausalLM.from_pretrained(subject.folder, dtype=dtype, **config)
    question = Question([]).sampled(max_tokens=12, **(options or {}))
    prompts = torch.tensor([subject.tokens(30, seed) for seed in range(count)])
    torch.manual_seed(0)
    output = model.generate(
        prompts,
        attention_mask=torch.ones_like(prompts),
        max_new_tokens=12,
        eos_token_id=None,
        output_logits=True,
        return_dict_in_generate=True,
        **(sampler or {}),
    )
    answers = []
    for sequence, logits in zip(
        output.sequences.tolist(), torch.stack(output.logits, 1), strict=True
    ):
        logprobs = [
            {
                each: Reported(row[each].item(), (row >= row[each]).sum().item())
                for each in (token, *row.topk(5).indices.tolist())
            }
            for token, row in zip(sequence[30:], logits.float().log_softmax(-1), strict=True)
        ]
        asked = replace(question, tokens=sequence[:30])
        answers.append(
            Answer(asked, sequence[:30], sequence[30:], logprobs, finish_reason="length")
        )
    return answers


def verdict(subject, answers, dtype=torch.float32, **fields):
    return Answers(answers, **fields).judge(Reference(subject, Precision(dtype)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_window_that_is_one_token_too_long_exceeds_the_limit(subject, dtype):
    assert verdict(subject, answered(subject, dtype), dtype).status == "passed"
    assert verdict(subject, answered(subject, dtype, sliding_window=21), dtype).status == "wrong"


def test_bfloat16_does_not_pass_for_float32(subject):
    assert verdict(subject, answered(subject, torch.bfloat16)).status == "wrong"


def with_logprob(answer, **fields):
    (token, old), *_ = answer.logprobs[3].items()
    changed = {**answer.logprobs[3], token: old._replace(**fields)}
    return replace(answer, logprobs=[*answer.logprobs[:3], changed, *answer.logprobs[4:]])


SPOILED = {
    "position 33": lambda answer: with_logprob(answer, logprob=float("nan")),
    "has the rank 2": lambda answer: with_logprob(answer, rank=2),
    "it chose token": lambda a: replace(
        a, question=a.question.sampled(logprobs=None), logprobs=None, tokens=[*a.tokens[:-1], 299]
    ),
    "the token -1, which": lambda a: replace(a, tokens=[-1, *a.tokens[1:]]),
    "ended after 11 tokens": lambda a: replace(a, tokens=a.tokens[:-1], logprobs=a.logprobs[:-1]),
    "the reason error": lambda answer: replace(answer, finish_reason="error"),
    "0 positions of logprobs": lambda answer: replace(answer, logprobs=None),
    "differs at position 0": lambda answer: replace(answer, prompt=[299, *answer.prompt[1:]]),
}


@pytest.mark.parametrize("words", SPOILED)
def test_a_spoiled_answer_is_wrong(subject, words):
    first, second = answered(subject, count=2)
    found = verdict(subject, [first, SPOILED[words](second)])
    assert found.status == "wrong"
    assert words in found.detail and "answer 2" in found.detail


def test_a_state_that_was_not_reached_proves_nothing(subject):
    assert verdict(subject, answered(subject), missed="nothing was cached").status == "skipped"


@pytest.mark.parametrize(
    ("used", "status"),
    [
        ({"temperature": 0.7, "top_k": 8}, "passed"),
        ({"temperature": 0.7, "top_k": 9}, "wrong"),
        ({"temperature": 0.7, "top_k": 4}, "wrong"),
        ({"temperature": 1.4, "top_k": 8}, "wrong"),
    ],
)
def test_random_tokens_must_follow_their_options(subject, used, status):
    asked = {"temperature": 0.7, "top_k": 8}
    answers = answered(subject, count=60, options=asked, sampler={"do_sample": True, **used})
    assert verdict(subject, answers).status == status
