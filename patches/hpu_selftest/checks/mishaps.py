"""Bad requests, which an engine must outlive, and a failing worker, which it must not."""

import time
from contextlib import suppress
from dataclasses import replace
from itertools import count
from typing import Any

import torch

from hpu_selftest.checks.engine import Engine, Refused
from hpu_selftest.checks.states import Prompts
from hpu_selftest.judging.answers import Answers
from hpu_selftest.questions import Question
from hpu_selftest.results import Verdict

#: How long the engine of `failing_rank` waits for a worker. vLLM's default is five minutes.
PATIENCE_SECONDS = 45


def _refusable() -> tuple[type[Exception], ...]:
    """What a server answers with the status 400."""
    from vllm import exceptions

    return ValueError, Refused, getattr(exceptions, "VLLMValidationError", ValueError)


def absurd(engine: Engine, prompts: Prompts) -> Answers:
    """Each of these is refused, or gets any answer at all. Then the engine serves as before."""
    (question,) = prompts.fresh(9)
    bad = [question.sampled(temperature=1, top_k=2**70), question.sampled(seed=2**70)]
    if question.embeddings is not None:
        bad.append(replace(question, embeddings=question.embeddings * torch.nan))
    for each in bad:
        with suppress(*_refusable()):
            engine.ask([each])
    return Answers(engine.ask([question, *prompts.fresh(20)]))


def whole_or_refused(engine: Engine, prompts: Prompts) -> Answers:
    """An adapter that has more than a platform serves must not be applied in part."""
    tokens, answers = prompts.tokens(20), []
    for variant in range(len(engine.subject.adapters)):
        with suppress(*_refusable()):
            answers += engine.ask([prompts.of(tokens, variant)])
    return Answers(answers + engine.ask([prompts.of(tokens, -1)]))


def failing_rank(engine: Engine) -> Verdict:
    """The second rank runs out of memory once, while the first waits for it in a collective."""
    engine.llm.collective_rpc(_fail_soon)
    start = time.monotonic()
    try:
        engine.ask([Question(engine.subject.tokens(20, "failure")).sampled(max_tokens=12)])
    except Exception as error:
        waited = time.monotonic() - start
        if waited < PATIENCE_SECONDS:
            return Verdict("passed", f"The engine has stopped at once: {error}")
        return Verdict("wrong", f"The engine waited {waited:.0f} s for the rank that had failed.")
    return Verdict("wrong", "The engine has answered, although one of its ranks failed in a step.")


def _fail_soon(worker: Any) -> None:
    calls = count()

    def fail(*_: object) -> None:
        if next(calls) == 3:
            raise torch.OutOfMemoryError("selftest has made this failure up.")

    if worker.rank == 1:
        layers = worker.get_model().named_modules()
        next(each for name, each in layers if name.endswith("layers.1")).register_forward_hook(fail)
