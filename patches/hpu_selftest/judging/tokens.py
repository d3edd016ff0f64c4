"""Compares one generated answer with the reference's logits."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch

from hpu_selftest.judging import sampling
from hpu_selftest.judging.limits import Limit
from hpu_selftest.questions import GREEDY, Answer, Logprobs

#: The errors in a logit that are tried, to see which would let a drawn token be drawn.
_HELP = torch.tensor([0.0, *(2.0**power for power in range(-12, 5))])


class Gap(NamedTuple):
    """A difference in logprob, with its place."""

    size: float
    position: int  # Counted from the first token of the prompt.
    what: str


def shape_fault(answer: Answer) -> str | None:
    """What is wrong with the answer's length, its ending, or the number of its logprobs."""
    options, count = answer.question.options, len(answer.tokens)
    stops = [
        n for n, token in enumerate(answer.tokens) if token in options.get("stop_token_ids", ())
    ]
    expected = (stops[0] + 1, "stop") if stops else (options["max_tokens"], "length")
    if (count, answer.finish_reason) != expected:
        return (
            f"It ended after {count} tokens with the reason {answer.finish_reason}, "
            f"and should after {expected[0]} with the reason {expected[1]}."
        )
    for name, rows, tokens in (
        ("logprobs", answer.logprobs, answer.tokens),
        ("prompt_logprobs", answer.prompt_logprobs, answer.prompt[1:]),
    ):
        if options.get(name) is None:
            continue
        if len(rows or ()) != len(tokens):
            return f"It has {len(rows or ())} positions of {name} for {len(tokens)} tokens."
    return None


def inconsistency(answer: Answer) -> str | None:
    """Where an answer's tokens and its own logprobs disagree. No rounding can explain that."""
    for name, rows, tokens in (
        ("logprobs", answer.logprobs, answer.tokens),
        ("prompt_logprobs", answer.prompt_logprobs, answer.prompt[1:]),
    ):
        for index, (row, token) in enumerate(zip(rows or (), tokens, strict=False)):
            if token not in row or len(row) < answer.question.options[name]:
                return f"Its {name} at index {index} lack the token {token} or some of the best."
    options = answer.question.options
    if options.keys() == GREEDY.keys() and not options["temperature"]:
        for index, (row, token) in enumerate(
            zip(answer.logprobs or (), answer.tokens, strict=False)
        ):
            if row[token].logprob < max(each.logprob for each in row.values()):
                return f"At index {index} it chose token {token}, which is not its own likeliest."
    return None


def gaps(answer: Answer, logits: torch.Tensor, processed: bool = False) -> list[Gap]:
    """The largest gap at each position. `logits` has a row for each, as `Model.logits` gives them.

    With `processed`, the engine reports logprobs after the sampling options, and not before.
    """
    options, count = answer.question.options, len(answer.tokens)
    start = len(answer.prompt or answer.question.tokens)
    found = []
    if answer.prompt_logprobs is not None:
        rows = zip(answer.prompt_logprobs, logits[:-count].log_softmax(-1), strict=True)
        for position, (reported, row) in enumerate(rows, 1):
            found.append(max(_logprob_gaps(reported, row, options["prompt_logprobs"], position)))
    scores = sampling.edited(logits[-count:], answer.prompt, answer.tokens, options)
    shown = (sampling.warped(scores, options) if processed else logits[-count:]).log_softmax(-1)
    for index, token in enumerate(answer.tokens):
        here = [_choice_gap(token, scores[index], answer, start + index)]
        if answer.logprobs is not None:
            best = options.get("logprobs") or 0
            here += _logprob_gaps(answer.logprobs[index], shown[index], best, start + index)
        found.append(max(here))
    return found


def beyond(found: list[Gap], limit: Limit) -> tuple[Gap, float] | None:
    """The gap that exceeds its limit, if one does, and that limit."""
    largest = max(found)
    if largest.size > limit.single:
        return largest, limit.single
    # No rounding excuses a NaN or a forbidden token, even where single gaps have no limit.
    typical = largest if largest.size == torch.inf else median(found)
    return (typical, limit.typical) if typical.size > limit.typical else None


def median(found: list[Gap]) -> Gap:
    return sorted(found)[(len(found) - 1) // 2]


def _logprob_gaps(reported: Logprobs, row: torch.Tensor, best: int, position: int) -> Iterator[Gap]:
    yield Gap(0.0, position, "")
    expected = row.tolist()
    for token, (logprob, rank) in reported.items():
        wanted = expected[token] if 0 <= token < len(expected) else -torch.inf
        what = f"token {token} has the logprob {logprob:.4f}, and in the reference {wanted:.4f}"
        yield Gap(_distance(logprob, wanted), position, what)
        if rank is not None and wanted > -torch.inf:
            # Tokens that are nearly tied may swap ranks, so compare what stands at that rank.
            ranked = row.topk(min(max(rank, 1), len(row))).values[-1].item()
            yield Gap(_distance(ranked, wanted) / 2, position, f"token {token} has the rank {rank}")
    tops = sorted((each.logprob for each in reported.values()), reverse=True)[:best]
    for place, (logprob, wanted) in enumerate(zip(tops, row.topk(best).values, strict=False), 1):
        what = f"the logprob in place {place} is {logprob:.4f}, and in the reference {wanted:.4f}"
        yield Gap(_distance(logprob, wanted.item()), position, what)


def _choice_gap(token: int, scores: torch.Tensor, answer: Answer, position: int) -> Gap:
    """How far two logits must each be off, for the options to allow this token."""
    if not 0 <= token < len(scores) or scores[token] == -torch.inf:
        return Gap(torch.inf, position, f"it chose token {token}, which the options forbid")
    options = answer.question.options
    if not options["temperature"]:
        what = f"it chose token {token}, and the reference {scores.argmax().item()}"
        return Gap((scores.max() - scores[token]).item() / 2, position, what)
    # Try the token with ever more help, until it is inside top-k, top-p and min-p.
    helped = scores.repeat(len(_HELP), 1)
    helped[:, token] += 2 * _HELP
    allowed = sampling.warped(helped, options)[:, token] > -torch.inf
    size = _HELP[allowed][0].item() if allowed.any() else torch.inf
    return Gap(size, position, f"it drew token {token}, which top_k, top_p or min_p cuts off")


def _distance(value: float, wanted: float) -> float:
    if value == wanted:  # Both may be minus infinity.
        return 0.0
    return torch.inf if math.isnan(value) else abs(value - wanted)
