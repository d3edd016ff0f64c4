"""Turns one step's scheduled tokens into forward passes, and into the rows that need logits.

Each token's hidden state is sent to a *row* of one buffer: the rows to sample from come first,
then those for prompt logprobs, and the last row takes all that nobody needs.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from hpu_runtime.batch.buckets import Buckets
from hpu_runtime.batch.passes import Chunk, Pass
from hpu_runtime.batch.requests import Request
from hpu_runtime.batch.spans import uncut


class Draw(NamedTuple):
    """One token to sample: the request's next, supposing that `drafts` came before it."""

    request: Request
    drafts: tuple[int, ...]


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

    ids: list[str]  # The scheduled requests.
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
        plan = Plan(list(counts))
        decodes: list[Chunk] = []
        prefills: list[Chunk] = []
        draws = plan.draws
        for id_, count in counts.items():
            request = live[id_]
            start = request.computed
            drafts = speculation.get(id_, ())
            # A request admitted in this step may have hit blocks that this very step computes.
            # It is a prefill however short, and so runs after whatever was scheduled before it.
            if request.prompt_len <= start == len(request.tokens) - 1 and id_ not in admitted:
                decodes.append(Chunk(request, start, request.tokens[start:], (len(draws),)))
                draws.append(Draw(request, ()))
                if drafts:
                    decodes += _pieces(self._drafts(plan, request, drafts), 1)
            else:
                prefills.append(self._prefill(plan, request, count - len(drafts)))
                if drafts:
                    prefills.append(self._drafts(plan, request, drafts))
        # Decodes read only what earlier steps wrote, but a prefill may read a block they finish.
        plan.passes = [*self.decode_passes(decodes), *self._prefill_passes(prefills)]
        return plan

    def _prefill(self, plan: Plan, request: Request, count: int) -> Chunk:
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
            plan.draws.append(Draw(request, ()))
        return Chunk(request, start, tokens, rows)

    def _drafts(self, plan: Plan, request: Request, drafts: Sequence[int]) -> Chunk:
        first = len(plan.draws)
        plan.draws += [Draw(request, tuple(drafts[: n + 1])) for n in range(len(drafts))]
        # The scheduler pads with -1, which no sampled token equals and no embedding has.
        tokens = [max(token, 0) for token in drafts]
        return Chunk(request, len(request.tokens), tokens, range(first, len(plan.draws)))

    def decode_passes(self, chunks: list[Chunk]) -> Iterator[Pass]:
        buckets = self.buckets
        block_size = buckets.limits.block_size
        most_rows, most_blocks = buckets.decode_batch.max, buckets.decode_blocks.max
        first = blocks = 0
        for index, chunk in enumerate(chunks):
            needed = chunk.start // block_size + 1
            if index - first == most_rows or blocks + needed > most_blocks:
                yield Pass(buckets.decode(index - first, blocks), chunks[first:index])
                first, blocks = index, 0
            blocks += needed
        if chunks:
            yield Pass(buckets.decode(len(chunks) - first, blocks), chunks[first:])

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
