"""Each sampling option, by its effect on the tokens."""

import re
import string
from collections.abc import Callable
from functools import partial
from typing import Any

from hpu_selftest.checks.engine import Engine
from hpu_selftest.judging.answers import Answers
from hpu_selftest.models.peculiar import OVERFLOWS
from hpu_selftest.questions import Question
from hpu_selftest.results import Verdict
from hpu_selftest.scenes import Check

#: How many requests a check runs at once.
ROWS = 16
Options = dict[str, Any]


def _letters(engine: Engine, text: str) -> list[int]:
    encode = partial(engine.llm.get_tokenizer().encode, add_special_tokens=False)
    return [encode(letter)[-1] for letter in text]


def _bad_words(engine: Engine, prompt: list[int]) -> Options:
    """The bias makes the words likely, so that banning them changes the answer."""
    a, b, c = _letters(engine, "abc")
    return {
        "logit_bias": {a: 30.0, b: 30.0, c: 30.0},
        "bad_words": ["ab", "c"],
        "bad_words_token_ids": [[a, b], [c]],
    }


def _min_tokens(engine: Engine, prompt: list[int]) -> Options:
    stop, end = prompt[0], engine.llm.get_tokenizer().eos_token_id
    return {
        "logit_bias": {stop: 40.0},
        "stop_token_ids": [stop] if end is None else [stop, end],
        "min_tokens": len(prompt) % 7 + 1,
    }


#: For each option, the arguments of a request with a given prompt.
OPTIONS: dict[str, Callable[[Engine, list[int]], Options]] = {
    "temperature": lambda *_: {"temperature": 0.6},
    "top-k": lambda *_: {"temperature": 1.5, "top_k": 3},
    "top-p": lambda *_: {"temperature": 0.8, "top_p": 0.5},
    "min-p": lambda *_: {"temperature": 1.2, "min_p": 0.3},
    "cut-offs-in-order": lambda *_: {"temperature": 0.7, "min_p": 0.05, "top_k": 8, "top_p": 0.7},
    "repetition-penalty": lambda _, prompt: {"repetition_penalty": (0.6, 1.7)[len(prompt) % 2]},
    "presence-penalty": lambda _, prompt: {"presence_penalty": (-1.5, 2.0)[len(prompt) % 2]},
    "frequency-penalty": lambda _, prompt: {"frequency_penalty": (-0.3, 1.0)[len(prompt) % 2]},
    "logit-bias": lambda _, prompt: {
        "logit_bias": {prompt[0]: 3.5, prompt[1]: 2.5, prompt[2]: -4.0}
    },
    "allowed-tokens": lambda _, prompt: {"allowed_token_ids": prompt[:5], "temperature": 1.0},
    "bad-words": _bad_words,
    "min-tokens": _min_tokens,
    "stop-tokens": lambda engine, prompt: {"stop_token_ids": engine.subject.tokens(20, prompt)},
}


def _questions(engine: Engine, names: list[str], seed: str, **more: Any) -> list[Question]:
    """One request for each name. Every other one is seeded, and they end at different steps."""
    questions = []
    for row, name in enumerate(names):
        prompt = engine.subject.tokens(8 + 3 * row, seed=(seed, row))
        options = {"max_tokens": 48 - row, "logprobs": 2, "seed": row if row % 2 else None, **more}
        questions.append(Question(prompt).sampled(**options, **OPTIONS[name](engine, prompt)))
    return questions


def one_option(name: str, engine: Engine) -> Answers:
    """Greedy options need few rows. Random ones need many draws, to show their distribution."""
    is_random = "temperature" in OPTIONS[name](engine, engine.subject.tokens(8, name))
    return Answers(engine.ask(_questions(engine, [name] * (ROWS if is_random else 4), name)))


def together(engine: Engine) -> Answers:
    """All in one batch, where an option could leak into its neighbours, or into a later request."""
    questions = _questions(engine, [*OPTIONS, *list(OPTIONS)[:5]], "together")
    plain = [Question(engine.subject.tokens(9, n)).sampled(max_tokens=20) for n in range(3)]
    return Answers(engine.ask([*questions, *plain]))


def processed_logprobs(engine: Engine) -> Answers | Verdict:
    """In this mode vLLM reports the very distribution that each token was drawn from."""
    if not engine.precision.is_exact:
        return Verdict("skipped", f"In {engine.precision}, rounding moves the cut-offs.")
    questions = _questions(engine, list(OPTIONS), "processed", max_tokens=12, logprobs=20)
    return Answers(engine.ask(questions), processed=True)


def prompt_logprobs(engine: Engine) -> Answers:
    """Also for a prompt that comes in chunks, and for one whose start is cached."""
    unit = engine.subject.unit
    prompts = [
        engine.subject.tokens(length, "prompt") for length in (2 * unit + 5, 2, 30, unit + 9)
    ]
    questions = [Question(prompt).sampled(prompt_logprobs=2, max_tokens=2) for prompt in prompts]
    return Answers(engine.ask([Question(prompts[-1])]) + engine.ask(questions))


def seeds(engine: Engine) -> Answers | Verdict:
    """A seed gives the same tokens in any batch. Other requests, and other steps, draw afresh."""
    hot = Question(engine.subject.tokens(20, "seeds")).sampled(temperature=2.0, max_tokens=24)
    seeded = [hot.sampled(seed=100 * n) for n in range(4)]
    alone = engine.ask_in_turn(seeded)
    batch = engine.ask([hot, hot, hot.sampled(n=3), *(each.timed(arrives=2) for each in seeded)])
    others, again = batch[:5], batch[5:]
    # In another batch, coarse logits round otherwise. Now and then that changes a draw.
    length, allowed = (None, 0) if engine.precision.is_exact else (3, 2)
    pairs = [(x.tokens, y.tokens) for x, y in zip(alone, again, strict=True)]
    changed = [pair for pair in pairs if pair[0][:length] != pair[1][:length]]
    if len(changed) > allowed:
        return Verdict("wrong", "One seed gave {} alone, and {} in a batch.".format(*changed[0]))
    answers = [*alone, *others]
    if len({tuple(answer.tokens) for answer in answers}) < len(answers):
        return Verdict("wrong", "Requests with different seeds, or none, gave the same tokens.")
    if repeating := [answer for answer in answers if len(set(answer.tokens)) < 12]:
        return Verdict("wrong", f"Draws from a flat distribution repeat: {repeating[0].tokens}.")
    return Answers(answers)


def stop_strings(engine: Engine) -> Verdict:
    """The text is the tokens', and ends before the first stop string."""
    letters = {"allowed_token_ids": _letters(engine, string.ascii_lowercase), "max_tokens": 30}
    question = Question(_letters(engine, "spellitout")).sampled(**letters, repetition_penalty=2.0)
    (whole,) = engine.ask([question])
    expected = engine.llm.get_tokenizer().decode(whole.tokens)
    if whole.text.strip() != expected.strip():
        return Verdict("wrong", f"The tokens spell {expected!r}, and the text is {whole.text!r}.")
    stop = whole.text[10:13]
    (cut,) = engine.ask([question.sampled(stop=[stop])])
    if (cut.text, cut.finish_reason) != (whole.text.partition(stop)[0], "stop"):
        return Verdict("wrong", f"{whole.text!r} was cut at {stop!r} to {cut.text!r}.")
    return Verdict("passed", "The text matches its tokens, and ends before the stop string.")


def structured_output(engine: Engine) -> Answers | Verdict:
    """Each request keeps to its own grammar, and a free neighbour to none."""
    patterns = ["[0-9]{4}-[a-f]{6}", "(yes|no), [A-Z]{3}", "x[0-9]{2}y"]
    # After a prompt that is not valid text, an answer's text would start with the prompt's end.
    prompts = [Question(_letters(engine, string.ascii_letters[n : 5 + 9 * n])) for n in range(5)]
    bound = [
        question.sampled(
            structured_outputs={"regex": pattern},
            ignore_eos=False,
            max_tokens=20,
            temperature=n % 2,
        )
        for n, (question, pattern) in enumerate(zip(prompts, patterns, strict=False))
    ]
    first, *answers, last = engine.ask([prompts[3], *bound, prompts[4].sampled(max_tokens=14)])
    for answer, pattern in zip(answers, patterns, strict=True):
        if not re.fullmatch(pattern, answer.text):
            return Verdict("wrong", f"The answer {answer.text!r} does not match {pattern}.")
    return Answers([first, last])


def grammar_end(engine: Engine) -> Verdict:
    """A chat model ends a turn with a token of its own, which a finished grammar must allow."""
    (stop,), end = _letters(engine, "#"), engine.llm.get_tokenizer().eos_token_id
    question = Question(_letters(engine, "go")).sampled(
        structured_outputs={"regex": "(call;)+"},
        stop_token_ids=[stop],
        logit_bias={stop: 100.0, end: -100.0},
        ignore_eos=False,
        max_tokens=30,
    )
    (answer,) = engine.ask([question])
    if answer.finish_reason != "stop":
        return Verdict("wrong", f"The grammar never allowed the stop token: {answer.text!r}.")
    return Verdict("passed", "A finished grammar allows the request's stop token.")


def beside_overflow(engine: Engine) -> Answers:
    """A request whose logits are NaN may get anything. Its neighbours and successors may not."""
    subject = engine.subject
    healthy = [Question(subject.tokens(n, ("overflow", n))) for n in (5, subject.unit + 9, 30, 12)]
    spoiled = [Question([*each.tokens, OVERFLOWS, *each.tokens[:3]]) for each in healthy[:2]]
    answers = engine.ask([spoiled[0], *healthy[:3], spoiled[1].timed(arrives=2)])
    answers += engine.ask([healthy[1], healthy[3]])
    return Answers([answer for answer in answers if OVERFLOWS not in answer.prompt])


CHECKS: dict[str, Check] = {
    **{name: partial(one_option, name) for name in OPTIONS},
    "together": together,
    "prompt-logprobs": prompt_logprobs,
    "seeds": seeds,
    "stop-strings": stop_strings,
    "structured-output": structured_output,
    "grammar-end": grammar_end,
}
