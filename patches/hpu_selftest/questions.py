"""A request as a check makes it, and the engine's answer, in terms that need no vLLM."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

#: A question's sampling options are laid over these.
GREEDY: dict[str, Any] = {"temperature": 0, "max_tokens": 6, "logprobs": 5, "ignore_eos": True}
SAMPLING_RATE = 16_000


@dataclass(frozen=True, eq=False)
class Question:
    #: The prompt, unless `text` or `embeddings` takes its place.
    tokens: list[int]
    text: str | None = None
    images: tuple[Image.Image, ...] = ()
    sound: np.ndarray | None = None
    embeddings: torch.Tensor | None = None
    #: For a prompt that mixes tokens with embeddings, which positions are tokens.
    is_token: list[bool] | None = None
    #: The folder of a LoRA adapter.
    adapter: str | None = None
    #: A pooling task, such as "embed". Without one, the question asks for tokens.
    task: str | None = None
    #: Arguments of vLLM's `SamplingParams`, or of its `PoolingParams`.
    options: dict[str, Any] = field(default_factory=GREEDY.copy)
    #: The engine's step before which the request is added, and the one before which it is aborted.
    arrives: int = 0
    cancelled: int | None = None

    def sampled(self, **options: Any) -> "Question":
        return replace(self, options={**self.options, **options})

    def timed(self, arrives: int = 0, cancelled: int | None = None) -> "Question":
        return replace(self, arrives=arrives, cancelled=cancelled)


class Reported(NamedTuple):
    logprob: float
    rank: int | None


#: What the engine reports at one position, by token.
Logprobs = dict[int, Reported]


@dataclass(frozen=True, eq=False)
class Answer:
    question: Question
    #: The prompt as the engine saw it, with its images expanded.
    prompt: list[int]
    tokens: list[int] = field(default_factory=list)
    logprobs: list[Logprobs] | None = None
    #: For each token of the prompt but the first.
    prompt_logprobs: list[Logprobs] | None = None
    text: str = ""
    finish_reason: str | None = None
    pooled: torch.Tensor | None = None
    #: How many of the prompt's tokens came from a cache.
    cached: int = 0
    #: With this, another engine can fetch the prompt's blocks.
    ticket: dict[str, Any] | None = None


def answers_in(result: Any, question: Question) -> list[Answer]:
    """Reads vLLM's output for a request, which holds `n` answers."""
    prompt, cached = list(result.prompt_token_ids or ()), result.num_cached_tokens or 0
    if question.task is not None:
        return [Answer(question, prompt, pooled=result.outputs.data.float().cpu(), cached=cached)]
    of_prompt = result.prompt_logprobs
    return [
        Answer(
            question,
            prompt,
            tokens=list(output.token_ids),
            logprobs=None if output.logprobs is None else _plain(output.logprobs),
            prompt_logprobs=None if of_prompt is None else _plain(list(of_prompt)[1:]),
            text=output.text,
            finish_reason=output.finish_reason,
            cached=cached,
            ticket=result.kv_transfer_params,
        )
        for output in result.outputs
    ]


def _plain(positions: Any) -> list[Logprobs]:
    return [
        {token: Reported(each.logprob, each.rank) for token, each in (position or {}).items()}
        for position in positions
    ]
