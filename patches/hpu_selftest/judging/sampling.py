"""What each sampling option must do, by transformers' logits processors."""

import math
import random
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from transformers import generation

#: How often a right sampler may fail the test of its distribution.
_FALSE_ALARMS = 1e-7
#: Fewer draws than this say too little.
_FEWEST_DRAWS = 100


def edited(
    logits: torch.Tensor, prompt: Sequence[int], tokens: Sequence[int], options: Mapping[str, Any]
) -> torch.Tensor:
    """The logits for each of `tokens`, after the options that change a greedy answer too."""
    processors = list(_editors(len(prompt), logits.shape[1], options))
    if not processors:
        return logits
    rows = []
    for count, row in enumerate(logits):
        history = torch.tensor([[*prompt, *tokens[:count]]], dtype=torch.long)
        scores = row[None].clone()
        for processor in processors:
            scores = processor(history, scores)
        rows.append(scores)
    return torch.cat(rows)


def _editors(prompt_length: int, vocabulary: int, options: Mapping[str, Any]) -> Iterator[Any]:
    """In vLLM's order."""
    if allowed := options.get("allowed_token_ids"):
        yield generation.SuppressTokensLogitsProcessor(sorted({*range(vocabulary)} - {*allowed}))
    if words := options.get("bad_words_token_ids"):
        yield generation.NoBadWordsLogitsProcessor(words)
    if bias := options.get("logit_bias"):
        yield generation.SequenceBiasLogitsProcessor({(token,): x for token, x in bias.items()})
    if fewest := options.get("min_tokens"):
        stops = options["stop_token_ids"]
        yield generation.MinNewTokensLengthLogitsProcessor(prompt_length, fewest, stops)
    if penalty := options.get("repetition_penalty"):
        yield generation.RepetitionPenaltyLogitsProcessor(penalty)
    presence, frequency = options.get("presence_penalty", 0), options.get("frequency_penalty", 0)

    def openai_penalties(history: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        counts = torch.bincount(history[0, prompt_length:], minlength=vocabulary)
        return scores - presence * (counts > 0) - frequency * counts

    if presence or frequency:
        yield openai_penalties


def warped(logits: torch.Tensor, options: Mapping[str, Any]) -> torch.Tensor:
    """The logits after the options that shape a random draw."""
    for name, neutral, warper in (
        ("temperature", (0, 1), lambda value: generation.TemperatureLogitsWarper(float(value))),
        ("min_p", (0,), generation.MinPLogitsWarper),
        ("top_k", (0, -1), generation.TopKLogitsWarper),
        ("top_p", (1,), generation.TopPLogitsWarper),
    ):
        if name in options and options[name] not in neutral:
            logits = warper(options[name])(None, logits)
    return logits


class Draws:
    """Tests whether random tokens follow their distributions, although each has another.

    Lay a position's probabilities end to end, from 0 to 1, and pick a random point inside the drawn
    token's stretch. Under a right sampler those points are uniform. A wrong temperature or cut-off
    shows with the tokens in order of probability, and biased noise with them in order of id.
    """

    def __init__(self) -> None:
        self._points: dict[str, list[float]] = {"probability": [], "token id": []}
        self._random = random.Random(0)

    def add(self, probabilities: torch.Tensor, tokens: Sequence[int]) -> None:
        for row, token in zip(probabilities, tokens, strict=True):
            inside = self._random.random() * row[token].item()
            self._points["probability"].append(row[row > row[token]].sum().item() + inside)
            self._points["token id"].append(row[:token].sum().item() + inside)

    def fault(self, slack: float) -> str | None:
        """By the Kolmogorov-Smirnov test. `slack` allows for errors in the logits."""
        for order, points in self._points.items():
            count = len(points)
            if count < _FEWEST_DRAWS:
                return None
            gap = max(abs(point - (n + 0.5) / count) for n, point in enumerate(sorted(points)))
            limit = math.sqrt(math.log(2 / _FALSE_ALARMS) / (2 * count)) + slack
            if gap > limit:
                return (
                    f"{count} random tokens do not follow the reference's distribution. Summed in "
                    f"order of {order}, the two differ by {gap:.3f}, and the limit is {limit:.3f}."
                )
        return None
