"""Random requests, and the comparison of what each got with the reference."""

from dataclasses import dataclass, field

import torch

from hpu_selftest.judging import tokens as judging
from hpu_selftest.models.images import drawn
from hpu_selftest.questions import Answer, Question, answers_in
from tests.support.combinations.world import ADAPTERS, OVERFLOWING, Context

TOLERANCE = 1e-3
# Letters, which are one token each in every tiny model, and never stand for an image.
_LETTERS = "abcdefghijklmnopqrstuvwxyz"
_IMAGES = [drawn(40, 40, 0), drawn(40, 40, 1), drawn(56, 24, 2)]


@dataclass
class Turn:
    """A request is one turn, and a session has several."""

    prompt: dict
    options: dict
    images: tuple = ()
    earliest: int = 0  # The step before which it is not sent.
    #: The prompt's tokens, once the front end has expanded its images.
    given: list[int] | None = None
    tokens: list[int] = field(default_factory=list)
    logprobs: list = field(default_factory=list)
    versions: list = field(default_factory=list)  # In force when each token came.
    prompt_logprobs: list | None = None
    pooled: torch.Tensor | None = None
    ending: str | None = None

    def take(self, result, version):
        if hasattr(result.outputs, "data"):
            self.pooled, self.ending = result.outputs.data, "stop"
            self.versions.append(version)
            return
        (answer,) = answers_in(result, Question([]))
        self.tokens += answer.tokens
        self.logprobs += (answer.logprobs or [])[: len(answer.tokens)]
        self.versions += [version] * len(answer.tokens)
        self.prompt_logprobs = self.prompt_logprobs or answer.prompt_logprobs
        self.ending = answer.finish_reason


@dataclass
class Job:
    name: str
    turns: list[Turn]
    adapter: int | None = None
    arrives: int = 0  # A step.
    cancelled: int | None = None
    #: Whether it sends all of its turns at once.
    hasty: bool = False
    priority: int = 0
    sent: int = 0

    @property
    def turn(self):
        """The one that is being answered."""
        return next((turn for turn in self.turns if turn.ending is None), None)

    @property
    def has_failed(self):
        return any(turn.ending == "error" for turn in self.turns)

    @property
    def is_open(self):
        return self.cancelled is None and self.turn is not None and not self.has_failed


def greedy_turn(tokens, **options):
    defaults = {"temperature": 0, "logprobs": 2, "ignore_eos": True, "max_tokens": 8}
    return Turn({"prompt_token_ids": tokens}, {**defaults, **options})


class Dealer:
    """Makes the jobs of one round. They share prefixes, images and embeddings."""

    def __init__(self, choose, setup, world):
        self._choose, self._setup, self._world = choose, setup, world
        self._stems = ["", *map(self._text, (16, 33, 47))]
        generator = torch.Generator().manual_seed(choose.getrandbits(32))
        self._rows = torch.randn(2, 256, world.width, generator=generator) / 5

    def _text(self, length):
        return "".join(self._choose.choices(_LETTERS[: self._choose.choice([3, 26])], k=length))

    def job(self, name, may_be_session):
        choose, setup = self._choose, self._setup
        count = choose.choice([2, 3]) if may_be_session and setup.model != "mean" else 1
        turns = [self._turn(first=number == 0, alone=count == 1) for number in range(count)]
        arrives = choose.randrange(60)
        return Job(
            name,
            turns,
            adapter=choose.choice([None, *ADAPTERS]) if setup.lora else None,
            arrives=arrives,
            cancelled=arrives + choose.randrange(12) if choose.random() < 0.15 else None,
            hasty=choose.random() < 0.3,
            priority=choose.randrange(3) if setup.priorities else 0,
        )

    def _turn(self, first, alone):
        choose, world = self._choose, self._world
        stem = choose.choice(self._stems[: 4 if alone else 2]) if first else ""
        text = stem + self._text(choose.randint(1, 24 if alone else 9))
        options = self._options(alone)
        if world.seer is not None and choose.random() < 0.6:
            images = tuple(choose.choices(_IMAGES, k=choose.randint(1, 2 if alone else 1)))
            for _ in images:
                at = text.rfind(">") + 1 + choose.choice([0, 2, 14])
                text = text[:at] + world.seer.placeholder + text[at:]
            if world.tower is not None:
                return Turn(world.tower.prompt(text, images), options, images)
            return Turn({"prompt": text, "multi_modal_data": {"image": [*images]}}, options, images)
        tokens = [ord(letter) - 33 for letter in text]
        if alone and world.overflows and choose.random() < 0.1:
            tokens[choose.randrange(len(stem), len(tokens))] = OVERFLOWING
        elif alone and self._setup.embeddings and choose.random() < 0.5:
            options.pop("prompt_logprobs", None)
            return Turn({"prompt_embeds": choose.choice(self._rows)[tokens]}, options)
        return Turn({"prompt_token_ids": tokens}, options)

    def _options(self, alone):
        choose = self._choose
        menu = [
            {"temperature": 1.0, "seed": choose.getrandbits(32), "top_k": 4},
            {"temperature": 0.7, "top_p": 0.7},
            {"repetition_penalty": choose.choice([0.7, 1.4])},
            {"frequency_penalty": 0.6, "presence_penalty": -0.4},
            {"stop_token_ids": choose.sample(range(256), 60)},
            *([{"prompt_logprobs": 1}] if alone and self._world.seer is None else []),
            *([{"stop_token_ids": choose.sample(range(256), 90)}] * 3 if not alone else []),
            *[{}] * 4,
        ]
        options = {"temperature": 0, "logprobs": 2, "ignore_eos": True}
        options["max_tokens"] = choose.randint(1, 24 if alone else 10)
        # transformers would look for an image in a special token. With drafts, a failure drops
        # its whole step, and so the token that has caused it.
        if self._world.seer is not None or self._setup.drafts:
            options["allowed_token_ids"] = list(range(OVERFLOWING + 1, 256))
        return options | {k: v for each in choose.sample(menu, 2) for k, v in each.items()}


def check(job, world):
    """Every token that a job got is right for the weights and the adapter in force at that time."""
    earlier, images = [], ()
    for turn in job.turns[: job.sent]:
        embeddings = turn.prompt.get("prompt_embeds")
        prompt, images = earlier + turn.given, images + turn.images
        context = Context(prompt + turn.tokens[:-1], images, embeddings)
        if turn.pooled is not None:
            states = world.outputs(turn.versions[0], context).hidden_states[-1][0]
            expected = torch.nn.functional.normalize(states.mean(0), dim=0)
            assert (turn.pooled - expected).abs().max() < TOLERANCE, "its embedding is wrong"
        elif turn.tokens:
            _check_tokens(turn, [] if embeddings is not None else prompt, context, world)
        if turn.ending == "error":
            assert world.overflows and OVERFLOWING in prompt + turn.tokens, "it failed for no cause"
        if turn.ending in (None, "error"):
            assert turn.ending or job.cancelled is not None, "it never ended"
            return
        earlier = context.tokens


def _check_tokens(turn, prompt, context, world):
    assert not (world.overflows and OVERFLOWING in context.tokens), "it went on after an overflow"
    first = len(context.tokens) - len(turn.tokens)
    rows = {version: world.outputs(version, context).logits[0] for version in set(turn.versions)}
    logits = torch.stack([rows[version][first + n] for n, version in enumerate(turn.versions)])
    if turn.prompt_logprobs is not None:
        logits = torch.cat((rows[turn.versions[0]][:first], logits))
    question = Question(prompt, options=turn.options)
    answer = Answer(
        question, prompt, turn.tokens, turn.logprobs, turn.prompt_logprobs, "", turn.ending
    )
    if turn.ending in ("stop", "length"):
        assert judging.shape_fault(answer) is None, judging.shape_fault(answer)
    gap = max(judging.gaps(answer, logits))
    assert gap.size < TOLERANCE, gap
