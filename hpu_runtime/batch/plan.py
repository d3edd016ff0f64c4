"""Turns one step's scheduled tokens into forward passes, and into the rows that need logits.

Each token's hidden state is sent to a *row* of one buffer: the rows to sample from come first,
then those for prompt logprobs, and the last row takes all that nobody needs.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, groupby
from typing import NamedTuple

from hpu_runtime.batch.buckets import Buckets
from hpu_runtime.batch.passes import Chunk, Pass, Singles
from hpu_runtime.batch.requests import Request
from hpu_runtime.batch.spans import uncut

#: One token to sample: the request's next, supposing that these drafts came before it.
Draw = tuple[Request, tuple[int, ...]]


class PromptRows(NamedTuple):
    """Rows that predict the prompt's tokens `start + 1` to `start + length`."""

    request: Request
    start: int
    length: int
    first_row: int
    ends_prompt: bool


@dataclass
class Plan:
    """It follows from the step and the buckets alone, so every rank makes the same one."""

    ids: list[str]  # The scheduled requests: those that draw, in that order, then the rest.
    passes: list[Pass] = field(default_factory=list)
    draws: list[Draw] = field(default_factory=list)  # Draw i samples from row i.
    prompt_rows: list[PromptRows] = field(default_factory=list)


class Planner:
    def __init__(self, buckets: Buckets) -> None:
        self.buckets = buckets
        # The token budget, the draws, and room to pad the last of the prompt rows.
        self.spare_row = buckets.limits.tokens + 2 * buckets.draws.max

    def plan(
        self,
        counts: dict[str, int],
        speculation: dict[str, list[int]],
        live: dict[str, Request],
        admitted: set[str],
    ) -> Plan:
        """`counts` has each request's scheduled tokens, its drafts in `speculation` among them."""
        plain, others = [], []
        for request in map(live.__getitem__, counts):
            # A request admitted in this step may have hit blocks that this very step computes.
            # It is a prefill however short, and so runs after whatever was scheduled before it.
            decodes = (
                request.prompt_len <= request.computed == len(request.tokens) - 1
                and request.id not in admitted
            )
            if decodes and request.id not in speculation:
                plain.append(request)
            else:
                others.append((request, decodes))
        plan = Plan([request.id for request in plain], draws=[(request, ()) for request in plain])
        singles = Singles.latest(plain)
        prefills: list[Chunk] = []
        silent: list[str] = []
        for request, decodes in others:
            drafts, drawn = speculation.get(request.id, ()), len(plan.draws)
            chunks = [self._own(plan, request, counts[request.id] - len(drafts))]
            if drafts and self.buckets.limits.states and not decodes:
                # A prefill keeps only its last state, so they are rejected unseen.
                request.scheduled -= len(drafts)
            elif drafts:
                chunks.append(self._drafts(plan, request, drafts))
            for chunk in chunks:
                (singles.add if decodes else prefills.append)(chunk)
            (plan.ids if len(plan.draws) > drawn else silent).append(request.id)
        plan.ids += silent
        # Decodes read only what earlier steps wrote, but a prefill may read a block they finish.
        plan.passes = [*self.decode_passes(singles), *self._prefill_passes(prefills)]
        return plan

    def _own(self, plan: Plan, request: Request, count: int) -> Chunk:
        """The next `count` of the request's own tokens, which come before any drafts."""
        start = request.computed
        rows = [self.spare_row] * count
        tokens = request.tokens[start : start + count]
        if request.params is None:  # Pooling takes its tokens' states from the passes.
            return Chunk(request, start, tokens, rows)
        # After a preemption, a request with output has already had its prompt logprobs.
        if request.params.prompt_logprobs is not None and len(request.tokens) == request.prompt_len:
            length = min(count, request.prompt_len - 1 - start)
            first = self.buckets.draws.max + sum(earlier.length for earlier in plan.prompt_rows)
            rows[:length] = range(first, first + length)
            plan.prompt_rows.append(PromptRows(request, start, length, first, length < count))
        if start + count == len(request.tokens):
            rows[-1] = len(plan.draws)
            plan.draws.append((request, ()))
        return Chunk(request, start, tokens, rows)

    def _drafts(self, plan: Plan, request: Request, drafts: Sequence[int]) -> Chunk:
        first = len(plan.draws)
        plan.draws += [(request, tuple(drafts[: n + 1])) for n in range(len(drafts))]
        # The scheduler pads with -1, which no sampled token equals and no embedding has.
        tokens = [max(token, 0) for token in drafts]
        return Chunk(request, len(request.tokens), tokens, range(first, len(plan.draws)))

    def decode_passes(self, singles: Singles) -> Iterator[Pass]:
        buckets, size = self.buckets, self.buckets.limits.block_size
        # For each row, and for the end, the blocks of the rows before it.
        before = [0, *accumulate([start // size + 1 for start in singles.starts])]
        first = 0
        while first < len(singles):
            fitting = bisect_right(before, before[first] + buckets.decode_blocks.max) - 1
            end = min(fitting, first + buckets.decode_batch.max)
            assert end > first, "the buckets hold the longest sequence"
            shape = buckets.decode(end - first, before[end] - before[first])
            yield Pass(shape, singles.part(first, end))
            first = end

    def _prefill_passes(self, chunks: list[Chunk]) -> Iterator[Pass]:
        """Only neighbours share a pass, which keeps the scheduler's order for the prefix cache."""
        buckets = self.buckets
        if not buckets.limits.contexts:
            chunks = sorted(chunks, key=lambda chunk: len(chunk.tokens))
        pieces = (piece for chunk in chunks for piece in _pieces(chunk, buckets.query.max))
        for shape, alike in groupby(pieces, lambda c: buckets.prefill(1, len(c.tokens), c.start)):
            group, most = list(alike), buckets.most_prompts(shape.query)
            for first in range(0, len(group), most):
                batch = group[first : first + most]
                yield Pass(shape._replace(batch=buckets.prompt_batch.fit(len(batch))), batch)


def _pieces(chunk: Chunk, size: int) -> Iterator[Chunk]:
    request, start, tokens, rows = chunk
    at = 0
    while at < len(tokens):
        end = at + size
        if end < len(tokens):
            end = uncut(request.spans, start + at, start + end) - start
            assert end > at, "the buckets hold the longest span"
        yield Chunk(request, start + at, tokens[at:end], rows[at:end])
        at = end
