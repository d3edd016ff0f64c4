"""States that only some engines have: offloaded blocks, sleep and drafts."""

from dataclasses import replace

from hpu_selftest.checks import states
from hpu_selftest.checks.engine import Engine, refusals
from hpu_selftest.checks.states import Prompts
from hpu_selftest.judging.answers import Answers
from hpu_selftest.questions import Question


def evicted(engine: Engine, prompts: Prompts) -> Answers:
    """Other prompts push two out of the device's cache, which then come back from the host."""
    unit = prompts.unit
    returning = prompts.fresh(3 * unit + 9, 2 * unit + 1)
    answers = engine.ask_in_turn(returning)
    others = prompts.fresh(*[3 * unit + 20] * 4 * engine.subject.cache_groups)
    engine.ask_in_turn([question.sampled(max_tokens=2) for question in others])
    again = engine.ask(returning)
    hit = any(answer.cached for answer in again)
    return Answers(answers + again, missed=None if hit else "no block came back from the host")


def slept(engine: Engine, prompts: Prompts) -> Answers:
    """The first level of sleep keeps the weights, and drops the cache."""
    questions = prompts.fresh(5, prompts.unit + 20)
    answers = engine.ask(questions)
    with refusals():
        engine.llm.sleep(1)
    engine.llm.wake_up()
    return Answers(answers + engine.ask(questions))


def slept_and_reloaded(engine: Engine, prompts: Prompts) -> Answers:
    """The second level drops the weights too. It leaves the engine with other weights."""
    questions = prompts.fresh(5, prompts.unit + 20)
    engine.ask(questions)
    with refusals():
        engine.llm.sleep(2)
    engine.llm.wake_up(["weights"])
    states.reload_weights(engine)
    engine.llm.wake_up(["kv_cache"])
    return Answers(engine.ask(questions), reloaded=True)


def drafted(engine: Engine, prompts: Prompts) -> Answers:
    """Long greedy answers in one batch, of which one crosses the end of a block."""
    questions = prompts.fresh(9, prompts.unit - 20, 30, 17)
    return _with_drafts(engine, [each.sampled(max_tokens=60, logprobs=None) for each in questions])


def drafted_at_random(engine: Engine, prompts: Prompts) -> Answers:
    """Accepting drafts must leave the distribution of random tokens as it is."""
    questions = enumerate(prompts.fresh(*range(5, 45, 5)))
    options = {"max_tokens": 60, "temperature": 1.5, "top_k": 4, "logprobs": 2}
    return _with_drafts(engine, [each.sampled(seed=seed, **options) for seed, each in questions])


def _with_drafts(engine: Engine, questions: list[Question]) -> Answers:
    names = ("spec_decode_num_draft_tokens", "spec_decode_num_accepted_tokens")
    before = list(map(engine.metric, names))
    answers = Answers(engine.ask(questions))
    drafts, accepted = (
        engine.metric(name) - count for name, count in zip(names, before, strict=True)
    )
    if 0 < accepted < drafts:
        return answers
    return replace(answers, missed=f"{accepted:.0f} of {drafts:.0f} drafts were accepted")
