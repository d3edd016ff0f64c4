"""Each kind of input, as a way to make a question of some tokens.

A question keeps the length of its tokens, and questions whose tokens start alike start alike. So a
state can plan cache hits and block boundaries without knowing the input. Two variants of the same
tokens differ only in their adapter, image, sound or embeddings.
"""

from collections.abc import Callable
from functools import cache

import torch

from hpu_selftest.checks.engine import Refused
from hpu_selftest.models.speech import tune
from hpu_selftest.questions import Question
from hpu_selftest.subjects import Subject

#: Takes the tokens and the variant's number.
Input = Callable[[Subject, list[int], int], Question]
VARIANTS = range(4)
# Indexes into `Pictures.images`. The first two pairs differ in their second image alone.
_IMAGE_PAIRS = [(0, 1), (0, 2), (1, 1), (3, 0)]


def plain(subject: Subject, tokens: list[int], variant: int) -> Question:
    return Question(tokens)


def adapted(subject: Subject, tokens: list[int], variant: int) -> Question:
    """The last variant has no adapter."""
    choices = [*subject.adapters, None]
    return Question(tokens, adapter=choices[variant % len(choices)])


def embedded(subject: Subject, tokens: list[int], variant: int) -> Question:
    """Rows that no token has. The last variant is plain tokens, to share their batch."""
    if variant % len(VARIANTS) == VARIANTS[-1]:
        return Question(tokens)
    table = _table(*subject.embedding, seed=variant % len(VARIANTS))
    return Question(tokens, embeddings=table[torch.tensor(tokens) % len(table)])


def partly_embedded(subject: Subject, tokens: list[int], variant: int) -> Question:
    """Every third position is a token."""
    from vllm.inputs import EmbedsPrompt

    if "prompt_is_token_ids" not in EmbedsPrompt.__annotations__:
        raise Refused("This vLLM takes no prompt that mixes tokens with embeddings.")
    rows = embedded(subject, tokens, variant).embeddings
    if rows is None:
        return Question(tokens)
    is_token = [position % 3 == 1 for position in range(len(tokens))]
    rows[is_token] = 0
    own = [token * counts for token, counts in zip(tokens, is_token, strict=True)]
    return Question(own, embeddings=rows, is_token=is_token)


@cache
def _table(width: int, deviation: float, seed: int) -> torch.Tensor:
    rows = torch.randn(256, width, generator=torch.Generator().manual_seed(seed)) * deviation
    return rows.bfloat16().float()


def pictured(subject: Subject, tokens: list[int], variant: int) -> Question:
    """One image near the start and, if there is room, a second across the end of the first unit.

    A prompt that is shorter than its first image grows to hold it.
    """
    pictures = subject.pictures
    assert pictures is not None
    first, second = _IMAGE_PAIRS[variant % len(_IMAGE_PAIRS)]
    start = subject.unit - pictures.lengths[second] // 2
    places = [(start, second)] if len(tokens) > start + pictures.lengths[second] else []
    places.append((2, first))
    words = [pictures.words[token % len(pictures.words)] for token in tokens]
    for start, image in places:  # From the end, so that the earlier place stays where it is.
        words[start : start + pictures.lengths[image]] = [pictures.placeholder]
    images = tuple(pictures.images[image] for _, image in reversed(places))
    return Question(tokens, text="".join(words), images=images)


def spoken(subject: Subject, tokens: list[int], variant: int) -> Question:
    assert subject.start_token is not None
    variant %= len(VARIANTS)
    return Question(
        [subject.start_token, *tokens[1:]], sound=tune(seconds=1 + variant % 2, seed=variant)
    )


def pooled(task: str, subject: Subject, tokens: list[int], variant: int) -> Question:
    """Every other variant is neither normalized nor made into probabilities."""
    # For a single label, the checkpoint chooses the activation.
    activates = variant % 2 == 0 and (task != "classify" or subject.labels > 1)
    return Question(tokens, task=task, options={"use_activation": activates})
