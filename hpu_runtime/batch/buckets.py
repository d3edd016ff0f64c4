"""The bounded set of shapes that forward passes are padded to.

Gaudi compiles a recipe for each shape. Work that exceeds the largest bucket is split into several
passes, so nothing ever runs on a shape outside this set.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator
from itertools import pairwise, product
from typing import TYPE_CHECKING, NamedTuple

from hpu_runtime import settings
from hpu_runtime.batch import bucket_file
from hpu_runtime.compat import multimodal
from hpu_runtime.settings import Range

if TYPE_CHECKING:
    from vllm.config import VllmConfig

# Longer prompts take several passes: a mask grows with the square of its query.
LONGEST_QUERY = 2048
# Dynamo traces a graph of its own for a size of 1.
_LEAST = 2
# An encoder's prompts are mostly short, and have no other shapes to multiply with.
_ENCODER_BATCH = 32


class Shape(NamedTuple):
    decode: bool
    batch: int
    query: int
    blocks: int  # For decode, of the whole batch. For prefill, the context of each sequence.

    @property
    def starts_prompts(self) -> bool:
        return not (self.decode or self.blocks)


class Limits(NamedTuple):
    block_size: int
    model_len: int
    sequences: int
    tokens: int  # Of one step.
    drafts: int  # Of one sequence in one step.
    decode_blocks: int  # How many blocks one pass may gather.
    decodes: bool = True  # A pooling model has no decode passes.
    contexts: bool = True  # An encoder has no cache, so each prompt is one chunk.
    unsplit: int = 1  # The longest run of tokens that must share a pass.
    lockstep: bool = False  # Other ranks' passes may widen this one's.
    states: bool = False  # The model has recurrent layers.

    @classmethod
    def of(cls, config: VllmConfig, block_size: int, decode_blocks: int) -> Limits:
        speculation = config.speculative_config
        return cls(
            block_size=block_size,
            model_len=config.model_config.max_model_len,
            sequences=config.scheduler_config.max_num_seqs,
            tokens=config.scheduler_config.max_num_batched_tokens,
            drafts=speculation.num_speculative_tokens if speculation else 0,
            decode_blocks=decode_blocks,
            decodes=config.model_config.runner_type != "pooling",
            unsplit=longest_span(config) if multimodal.has_spans(config.model_config) else 1,
            lockstep=config.parallel_config.data_parallel_size > 1 and config.model_config.is_moe,
        )


def longest_span(config: VllmConfig) -> int:
    """How many tokens an image may have, if they see each other in both directions."""
    scheduler = config.scheduler_config
    chunk = scheduler.long_prefill_token_threshold or LONGEST_QUERY
    return min(
        chunk, LONGEST_QUERY, scheduler.max_num_batched_tokens, config.model_config.max_model_len
    )


class Axis:
    """The sizes of one dimension, ascending."""

    def __init__(self, sizes: set[int]) -> None:
        self.sizes = sorted(sizes)
        self.max = self.sizes[-1]

    def fit(self, size: int) -> int:
        return self.sizes[bisect_left(self.sizes, size)]

    def spans(self) -> list[tuple[int, int]]:
        """For each size, the least that is padded to it, and the size."""
        least = [min(1, self.sizes[0]), *(size + 1 for size in self.sizes[:-1])]
        return list(zip(least, self.sizes, strict=True))


def spaced(span: Range, linear: bool, fine_from: int | None = None) -> set[int]:
    """Sizes that double up to the step, then grow by the step or, if not `linear`, keep doubling.

    From `fine_from` on, a size lies halfway between two doublings, which halves the padding.
    """
    sizes = {span.min, span.max}
    size = max(span.min, 1)
    while size < (min(span.step, span.max) if linear else span.max):
        sizes.add(size)
        if not linear and fine_from is not None and size >= fine_from:
            sizes.add(size * 3 // 2)
        size *= 2
    if linear:
        sizes.update(range(span.step, span.max, span.step))
    elif span.step > 1:
        sizes = {size if size < span.step else _round_up(size, span.step) for size in sizes}
    return {size for size in sizes if span.min <= size <= span.max} | {span.min, span.max}


def thinned(sizes: set[int], most: int, percent: int) -> set[int]:
    """Without those whose absence pads nothing by over `most`, or that `percent` of its bucket."""
    first, *rest = sorted(sizes)
    kept = [first]
    for size, following in pairwise(rest):
        padding = following - kept[-1] - 1
        if padding > most or 100 * padding > percent * following:
            kept.append(size)
    return {*kept, max(sizes)}


def _round_up(size: int, step: int) -> int:
    return -(-size // step) * step


class Buckets:
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.sequence_blocks = -(-limits.model_len // limits.block_size)
        strategy, needed = settings.bucketing_strategy(), self._most_needed()
        listed = [each.within(needed) for each in bucket_file.listed()]

        def sizes(axis: str, default: Range, linear_step: int, fine_from: int | None) -> set[int]:
            if given := {each.sizes[axis] for each in listed if axis in each.sizes}:
                return given
            step = default.step if strategy == "exp" else linear_step
            span = settings.bucket_range(axis, default._replace(step=step)).up_to(needed[axis])
            if strategy == "exp":
                return spaced(span, False, fine_from)
            found = spaced(span, linear=True)
            return (
                found if strategy == "lin" else thinned(found, *settings.padding_limits(axis, span))
            )

        longest = min(limits.tokens, limits.model_len, LONGEST_QUERY)
        prompts = 1 if limits.contexts else min(limits.sequences, _ENCODER_BATCH)
        queries = sizes("PROMPT_QUERY", Range(32, 1, max(longest, limits.unsplit)), 128, 64)
        self.query = Axis(queries | {max(*queries, limits.unsplit)})
        batches = sizes("PROMPT_BS", Range(1, 1, prompts), 1, None)
        if min(batches) * self.query.max > limits.tokens:  # A long prompt then goes alone.
            batches.add(1)
        self.prompt_batch = Axis(batches)
        # Passes with a context are the rarer ones, and their shapes multiply with the contexts'.
        self.context_query = Axis(
            sizes("PROMPT_QUERY", Range(128, 1, longest), 128, None) | {self.query.max}
        )
        # A context cannot be split, nor can one row's blocks: the longest must fit in any case.
        whole = self.sequence_blocks
        contexts = sizes("PROMPT_CTX", Range(_LEAST, 1, whole), 8, None)
        self.context = Axis({size for size in contexts if 0 < size < whole} | {whole})

        rows = needed["DECODE_BS"]
        self.draws = Axis(spaced(Range(min(_LEAST, rows), 1, rows), linear=False, fine_from=8))
        self.decode_batch = Axis(sizes("DECODE_BS", Range(_LEAST, 1, rows), 32, 8))
        most = min(rows * whole, max(limits.decode_blocks, whole))
        blocks = sizes("DECODE_BLOCK", Range(_LEAST, 1, most), 128, 16)
        self.decode_blocks = Axis(blocks | {max(*blocks, whole)})
        # Ranks in lockstep need every combination of the sizes.
        self._listed = [] if limits.lockstep else self._with_largest(listed)

    def _most_needed(self) -> dict[str, int]:
        """For each axis, the most that a step can hold. No setting makes a larger bucket."""
        limits = self.limits
        rows = min(limits.sequences * (1 + limits.drafts), limits.tokens)
        return {
            "PROMPT_BS": min(limits.sequences, limits.tokens),
            "PROMPT_QUERY": max(min(limits.tokens, limits.model_len), limits.unsplit),
            "PROMPT_CTX": self.sequence_blocks,
            "DECODE_BS": rows,
            "DECODE_BLOCK": rows * self.sequence_blocks,
        }

    def _with_largest(self, listed: list[bucket_file.Listed]) -> list[Shape]:
        """A file's shapes and those that fit any pass, in order. Prefills have one prompt."""
        if not listed:
            return []
        shapes = {
            Shape(query == 1, batch if query == 1 else 1, query, blocks)
            for batch, query, blocks in listed
        }
        shapes.add(Shape(True, self.decode_batch.max, 1, self.decode_blocks.max))
        shapes |= {Shape(False, 1, self.query.max, blocks) for blocks in (0, self.context.max)}
        return sorted(shapes)

    def _cheapest(self, need: Shape) -> Shape:
        return next(
            shape
            for shape in self._listed
            if (shape.decode, shape.starts_prompts) == (need.decode, need.starts_prompts)
            and all(size >= needed for size, needed in zip(shape, need, strict=True))
        )

    def smallest(self) -> Shape:
        return self.decode(1, 1) if self.limits.decodes else self.prefill(1, 1, 0)

    def decode(self, rows: int, blocks: int) -> Shape:
        if self._listed:
            return self._cheapest(Shape(True, rows, 1, blocks))
        return Shape(True, self.decode_batch.fit(rows), 1, self.decode_blocks.fit(blocks))

    def prefill(self, sequences: int, query: int, computed: int) -> Shape:
        batch = self.prompt_batch.fit(sequences)
        blocks = -(-computed // self.limits.block_size)
        if self._listed:
            return self._cheapest(Shape(False, 1, query, blocks))._replace(batch=batch)
        if computed == 0:
            return Shape(False, batch, self.query.fit(query), 0)
        return Shape(False, batch, self.context_query.fit(query), self.context.fit(blocks))

    def most_prompts(self, query: int) -> int:
        """How many sequences of that padded length share a pass."""
        sizes = self.prompt_batch.sizes
        return max((n for n in sizes if n * query <= self.limits.tokens), default=sizes[0])

    def shapes(self) -> list[Shape]:
        """Every shape that some step can need, the smallest first."""
        decodes = self._decode_shapes() if self.limits.decodes else ()
        return sorted([*decodes, *self._prefill_shapes()])

    def _decode_shapes(self) -> Iterator[Shape]:
        if self._listed:
            yield from (shape for shape in self._listed if shape.decode)
            return
        for (fewest_rows, rows), (fewest_blocks, blocks) in product(
            self.decode_batch.spans(), self.decode_blocks.spans()
        ):
            if fewest_rows <= blocks and fewest_blocks <= rows * self.sequence_blocks:
                yield Shape(True, rows, 1, blocks)

    def _prefill_shapes(self) -> Iterator[Shape]:
        pairs = [(query, 0) for query in self.query.sizes]
        for (shortest, query), (fewest, blocks) in product(
            self.context_query.spans(), self.context.spans() if self.limits.contexts else ()
        ):
            fits = shortest + (fewest - 1) * self.limits.block_size < self.limits.model_len
            if fits or self.limits.lockstep:
                pairs.append((query, blocks))
        if self._listed:
            pairs = [(each.query, each.blocks) for each in self._listed if not each.decode]
        for batch, (query, blocks) in product(self.prompt_batch.sizes, pairs):
            if batch <= self.most_prompts(query):
                yield Shape(False, batch, query, blocks)
