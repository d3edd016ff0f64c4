"""The worker's copy of each live request."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from vllm.sampling_params import SamplingParams

from hpu_runtime.compat import scheduler

if TYPE_CHECKING:
    from vllm.multimodal.inputs import MultiModalFeatureSpec

#: Stands for the awaited token of the draw in row 0. Those of later rows count down from it.
FIRST_AWAITED = scheduler.NO_TOKEN - 1


def block_table(blocks: Iterable[int] = ()) -> array[int]:
    """In int64, so that many tables join into one tensor without a look at each number."""
    return array("q", blocks)


@dataclass(slots=True, eq=False)
class Request:
    id: str
    params: SamplingParams  # A pooling request has none, and never meets the sampler.
    prompt_len: int
    # The prompt, then the output, and never a draft. Where the prompt is given as embeddings it has
    # `scheduler.NO_TOKEN`, and an image's placeholder may lie beyond the vocabulary.
    tokens: list[int]
    blocks: list[array[int]]  # A block table for each cache group.
    computed: int  # How many tokens are in the KV cache before this step.
    scheduled: int = 0  # How many follow in this step, drafts included.
    # The first and last position of each image whose tokens see each other in both directions.
    spans: Sequence[tuple[int, int]] = ()
    # Its images, sounds and given embeddings. Those that are computed may have lost their data.
    media: list[MultiModalFeatureSpec] = field(default_factory=list)

    @property
    def awaits_token(self) -> bool:
        """Whether its latest token has been sampled, but has not reached this host yet."""
        return self.tokens[-1] <= FIRST_AWAITED

    def await_token(self, row: int) -> None:
        self.tokens.append(FIRST_AWAITED - row)

    def add(self, token: int) -> None:
        if self.tokens[-1] <= FIRST_AWAITED:
            self.tokens[-1] = token
        else:
            self.tokens.append(token)
