"""Each state that an engine can be in when a request comes. Any of them goes with any input."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from hpu_selftest.checks.engine import Engine
from hpu_selftest.checks.inputs import VARIANTS, Input
from hpu_selftest.judging.answers import Answers
from hpu_selftest.questions import Question
from hpu_selftest.scenes import Check


class Prompts:
    """Makes a state's questions. Each state has tokens of its own, so that it starts cold."""

    def __init__(self, engine: Engine, kind: Input, state: str) -> None:
        self._subject, self._kind, self._state = engine.subject, kind, state
        self._made = 0
        self.unit = engine.subject.unit

    def tokens(self, length: int) -> list[int]:
        self._made += 1
        return self._subject.tokens(length, seed=(self._state, self._made))

    def of(self, tokens: list[int], variant: int = 0) -> Question:
        return self._kind(self._subject, tokens, variant)

    def fresh(self, *lengths: int) -> list[Question]:
        """Unrelated prompts, in one variant after another."""
        return [self.of(self.tokens(length), variant) for variant, length in enumerate(lengths)]


State = Callable[[Engine, Prompts], Answers]


def cold(engine: Engine, prompts: Prompts) -> Answers:
    """Alone and whole, at lengths around the end of a block. The last asks for no logprobs."""
    unit = prompts.unit
    *questions, last = prompts.fresh(1, 7, unit - 3, unit, unit + 1, 20)
    return Answers(engine.ask_in_turn([*questions, last.sampled(logprobs=None, max_tokens=12)]))


def twins(engine: Engine, prompts: Prompts) -> Answers:
    """The same tokens in each variant, one after another and then in one batch."""
    earlier, later = (prompts.tokens(2 * prompts.unit + 9) for _ in range(2))
    answers = engine.ask_in_turn([prompts.of(earlier, variant) for variant in (*VARIANTS, 0)])
    return Answers(answers + engine.ask([prompts.of(later, variant) for variant in VARIANTS]))


def cached(engine: Engine, prompts: Prompts) -> Answers:
    unit = prompts.unit
    stem, opening, shared = (prompts.tokens(n) for n in (2 * unit + 20, unit - 3, unit))
    answers = engine.ask_in_turn([prompts.of(stem), prompts.of(opening)])
    followers = [
        stem,
        stem[: 2 * unit],  # All of it is cached, yet its last token must be computed.
        stem[: 2 * unit + 1],  # What is left looks like a decode.
        stem[: unit + 30] + prompts.tokens(unit),
        opening + answers[1].tokens + prompts.tokens(9),  # Decoding has filled its first block.
    ]
    answers += engine.ask([prompts.of(tokens) for tokens in followers])
    # These find a block that their own step has yet to write.
    answers += engine.ask([prompts.of(shared + prompts.tokens(n), 1) for n in (5, 1, 12)])
    hit = any(answer.cached for answer in answers)
    return Answers(answers, missed=None if hit else "no prefix came from the cache")


def repeated(engine: Engine, prompts: Prompts) -> Answers:
    """For an answer that needs the states of all its tokens, which no cache holds."""
    stem = prompts.tokens(2 * prompts.unit + 9)
    kin = [stem, stem, stem[: prompts.unit + 1], stem + prompts.tokens(20)]
    return Answers(engine.ask_in_turn([prompts.of(tokens) for tokens in kin]))


def chunked(engine: Engine, prompts: Prompts) -> Answers:
    """Alone, the first leaves one token for its second chunk."""
    unit, scheduler = prompts.unit, engine.config.scheduler_config
    budget = min(scheduler.max_num_batched_tokens, 3 * unit)
    first, *others = prompts.fresh(budget + 1, 3 * unit + 17, 2 * unit + 1, unit + 40)
    answers = engine.ask([first]) + engine.ask(others)
    splits = scheduler.enable_chunked_prefill and scheduler.max_num_batched_tokens < 3 * unit + 17
    return Answers(answers, missed=None if splits else "the engine computes these prompts whole")


def past_window(engine: Engine, prompts: Prompts) -> Answers:
    """One passes the window while it decodes. The others leave whole blocks behind it."""
    window, unit = engine.subject.window or 0, prompts.unit
    questions = prompts.fresh(max(window - 4, 1), window + unit + 5, window + 2 * unit - 4)
    answers = engine.ask([question.sampled(max_tokens=12) for question in questions])
    # This one's window still reaches into its first block, while long prompts take every free one.
    (lingering,) = prompts.fresh(unit + max(window - 16, 0))
    churn = prompts.fresh(*[3 * unit] * 5)
    churn = [question.sampled(max_tokens=1).timed(arrives=1) for question in churn]
    return Answers(answers + engine.ask([lingering.sampled(max_tokens=24), *churn])[:1])


def batched(engine: Engine, prompts: Prompts) -> Answers:
    """Requests come and go, so that prefills meet decodes and rows change their places."""
    unit = prompts.unit
    questions = prompts.fresh(3, unit - 2, 1, 40, unit + 9, 17, 2, 60, unit, 5)
    return Answers(
        engine.ask(
            [
                question.timed(arrives=n // 2 * 2).sampled(
                    max_tokens=5 + n * 7 % 11, logprobs=None if n % 4 == 3 else 2 + n % 4
                )
                for n, question in enumerate(questions)
            ]
        )
    )


def _crowd(prompts: Prompts) -> list[Question]:
    """They fill the cache, and then each needs one more block."""
    questions = prompts.fresh(*(2 * prompts.unit - 12 - n % 3 for n in range(8)))
    return [question.sampled(max_tokens=20) for question in questions]


def preempted(engine: Engine, prompts: Prompts) -> Answers:
    before = engine.metric("num_preemptions")
    answers = engine.ask(_crowd(prompts))
    happened = engine.metric("num_preemptions") > before
    return Answers(answers, missed=None if happened else "no request was preempted")


def cancelled(engine: Engine, prompts: Prompts) -> Answers:
    """Neighbours are cancelled in prefill, while decoding and while waiting. Then they return."""
    unit = prompts.unit
    doomed = prompts.fresh(3 * unit + 5, unit - 2, 30)
    healthy = [each.sampled(max_tokens=12) for each in prompts.fresh(9, unit + 3, 25)]
    answers = engine.ask(
        [
            healthy[0],
            doomed[0].timed(arrives=0, cancelled=1),
            doomed[1].sampled(max_tokens=40).timed(arrives=1, cancelled=7),
            doomed[2].timed(arrives=3, cancelled=3),
            healthy[1].timed(arrives=2),
            healthy[2].timed(arrives=7),
        ]
    )
    return Answers(answers + engine.ask(doomed))


def together(engine: Engine, prompts: Prompts) -> Answers:
    """Cache hits, twins, chunks, a cancellation and a full cache, all at once."""
    unit = prompts.unit
    stem = prompts.tokens(2 * unit - 10)
    answers = engine.ask([prompts.of(stem)])
    kin = [prompts.of(stem[: unit + unit // 2] + prompts.tokens(unit // 2 - 10))]
    kin += [prompts.of(stem, variant) for variant in VARIANTS[1:3]]
    crowd = [*(each.sampled(max_tokens=20) for each in kin), *_crowd(prompts)[:6]]
    (doomed,) = prompts.fresh(unit + 20)
    late = [each.timed(arrives=4 + n) for n, each in enumerate(prompts.fresh(1, 33))]
    return Answers(answers + engine.ask([doomed.timed(cancelled=3), *crowd, *late]))


def reloaded(engine: Engine, prompts: Prompts) -> Answers:
    """The same questions before and after. It leaves the engine with other weights."""
    questions = prompts.fresh(5, prompts.unit + 20, 2 * prompts.unit + 3)
    engine.ask(questions)
    reload_weights(engine)
    return Answers(engine.ask(questions), reloaded=True)


def reload_weights(engine: Engine) -> None:
    """As vLLM's documentation has a caller do it."""
    subject = engine.subject
    engine.call("reload_weights", weights_path=(subject.successor or subject).folder)
    engine.llm.reset_prefix_cache()
    if subject.kind in ("images", "speech"):
        engine.llm.reset_mm_cache()
        engine.llm.llm_engine.reset_encoder_cache()


def crossed(kind: Input, *states: State) -> dict[str, Check]:
    """A check for each state, named after it, with questions of one kind."""
    return {state.__name__.replace("_", "-"): partial(_check, state, kind) for state in states}


def _check(state: State, kind: Input, engine: Engine) -> Answers:
    before = engine.metric("num_preemptions")
    answers = state(engine, Prompts(engine, kind, state.__name__))
    return replace(answers, preemptions=int(engine.metric("num_preemptions") - before))
