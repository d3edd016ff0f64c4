"""The evidence of most checks: answers, each of which must be the reference's."""

from dataclasses import dataclass
from pathlib import Path

import torch

from hpu_selftest.judging import sampling, tokens
from hpu_selftest.judging.limits import FLOAT32_LIMIT, MARGIN, Limit, limit_from
from hpu_selftest.judging.reference import Reference
from hpu_selftest.questions import Answer
from hpu_selftest.results import Verdict

#: The reference's own error is measured on this many of the likeliest tokens.
_LIKELIEST = 5


@dataclass(frozen=True)
class Answers:
    answers: list[Answer]
    #: Why the engine never came into the state that the check is about, if it did not.
    missed: str | None = None
    #: Whether they come from the weights that a reload brought.
    reloaded: bool = False
    #: Whether the engine reports logprobs after the sampling options.
    processed: bool = False
    preemptions: int = 0

    def judge(self, reference: Reference) -> Verdict:
        reference = reference.successor if self.reloaded else reference
        pools = self.answers[0].question.task is not None
        verdict = self._judge_pooled(reference) if pools else self._judge_generated(reference)
        if verdict.status == "passed" and self.missed:
            return Verdict("skipped", f"The answers are right, but {self.missed}.")
        if verdict.status == "wrong" and self.preemptions:
            note = f" Requests were preempted {self.preemptions} times."
            return verdict._replace(detail=verdict.detail + note)
        return verdict

    def _judge_generated(self, reference: Reference) -> Verdict:
        for number, answer in enumerate(self.answers):
            if fault := tokens.shape_fault(answer) or _token_fault(answer, reference):
                return Verdict("wrong", f"{self._name(number)}: {fault}")
        logits = [reference.exact.logits(answer) for answer in self.answers]
        limit = self._limit(reference, logits)
        gaps = [
            tokens.gaps(answer, rows, self.processed)
            for answer, rows in zip(self.answers, logits, strict=True)
        ]
        faults = [
            (*excess, number)
            for number, found in enumerate(gaps)
            if (excess := tokens.beyond(found, limit))
        ]
        if faults:
            gap, bound, number = max(faults)
            return Verdict(
                "wrong",
                f"A gap of {gap.size:.3g} at position {gap.position}, where the limit in "
                f"{reference.precision} is {bound:.3g}: {gap.what}. {self._name(number)}; "
                f"{len(faults)} of {len(self.answers)} answers are wrong.",
            )
        for number, answer in enumerate(self.answers):
            if fault := tokens.inconsistency(answer):
                return Verdict("wrong", f"{self._name(number)}: {fault}")
        if fault := self._draws(logits).fault(slack=limit.typical / MARGIN):
            return Verdict("wrong", fault)
        return self._passed(gaps, limit, reference)

    def _passed(self, gaps: list[list[tokens.Gap]], limit: Limit, reference: Reference) -> Verdict:
        if limit.single < torch.inf:
            kind, size, bound = "gap", max(map(max, gaps)).size, limit.single
        else:
            kind, size, bound = "median gap", max(map(tokens.median, gaps)).size, limit.typical
        return Verdict(
            "passed",
            f"The largest {kind} in {len(self.answers)} answers is {size:.2g}, and the limit in "
            f"{reference.precision} is {bound:.2g}.",
        )

    def _limit(self, reference: Reference, logits: list[torch.Tensor]) -> Limit:
        if reference.rough is None:
            return Limit()
        errors = []
        for answer, exact in zip(self.answers, logits, strict=True):
            best, places = exact.log_softmax(-1).topk(_LIKELIEST)
            rough = reference.rough.logits(answer).log_softmax(-1).gather(1, places)
            errors.append((rough - best).abs().amax(1))
        return limit_from(errors, has_outliers=reference.subject.chooses)

    def _draws(self, logits: list[torch.Tensor]) -> sampling.Draws:
        draws = sampling.Draws()
        for answer, rows in zip(self.answers, logits, strict=True):
            options = answer.question.options
            if options["temperature"]:
                rows = rows[-len(answer.tokens) :]
                scores = sampling.edited(rows, answer.prompt, answer.tokens, options)
                draws.add(sampling.warped(scores, options).softmax(-1), answer.tokens)
        return draws

    def _judge_pooled(self, reference: Reference) -> Verdict:
        questions = [answer.question for answer in self.answers]
        expected = [reference.exact.pooled(question) for question in questions]
        limit = FLOAT32_LIMIT
        if reference.rough is not None:
            pairs = zip(map(reference.rough.pooled, questions), expected, strict=True)
            limit = limit_from([(x - y).abs().flatten() for x, y in pairs], False).single
        largest = 0.0
        for number, (answer, wanted) in enumerate(zip(self.answers, expected, strict=True)):
            if answer.pooled is None or answer.pooled.numel() != wanted.numel():
                shape = None if answer.pooled is None else list(answer.pooled.shape)
                what = f"Its shape is {shape}, and the reference's {list(wanted.shape)}."
                return Verdict("wrong", f"{self._name(number)}: {what}")
            gap, place = (answer.pooled.flatten() - wanted.flatten()).abs().max(0)
            if not gap <= limit:
                return Verdict(
                    "wrong",
                    f"A gap of {gap:.3g} at position {place} of the output, where the limit in "
                    f"{reference.precision} is {limit:.3g}. {self._name(number)}.",
                )
            largest = max(largest, gap.item())
        return Verdict(
            "passed",
            f"The largest gap in {len(self.answers)} answers is {largest:.2g}, and the limit in "
            f"{reference.precision} is {limit:.2g}.",
        )

    def _name(self, number: int) -> str:
        answer = self.answers[number]
        question = answer.question
        traits = [f"{len(answer.prompt or question.tokens)} prompt tokens"]
        traits += [f"{answer.cached} of them cached"] if answer.cached else []
        traits += [f"{len(question.images)} images"] if question.images else []
        traits += [Path(question.adapter).name] if question.adapter else []
        return f"In answer {number + 1} ({', '.join(traits)})"


def _token_fault(answer: Answer, reference: Reference) -> str | None:
    """Tokens that the reference could not even be given, or a prompt that is not the question's."""
    for position, token in enumerate(answer.tokens, len(answer.prompt)):
        if not 0 <= token < reference.exact.vocabulary:
            return f"At position {position} it has the token {token}, which the model lacks."
    expected = reference.exact.prompt_of(answer.question)
    if expected is None or expected == answer.prompt:
        return None
    pairs = enumerate(zip(answer.prompt, expected, strict=False))
    first = next((n for n, (one, other) in pairs if one != other), len(expected))
    return f"The reference's prompt has {len(expected)} tokens, and differs at position {first}."
