"""What a worker tells the front end of its card, with each step's output."""

from dataclasses import dataclass, field
from typing import NamedTuple

from vllm.compilation.cuda_graph import CUDAGraphStat


class BucketUse(NamedTuple):
    """Of one bucket. The last two count what was real, and the rest of the bucket was padding."""

    decode: bool
    batch: int
    query: int
    blocks: int
    passes: int
    real_tokens: int
    real_blocks: int


class Memory(NamedTuple):
    """In bytes."""

    used: int
    peak: int
    total: int


class Usage(NamedTuple):
    """Since the last report. Between processes, each of these tuples becomes a plain list."""

    recipes: int
    buckets: list[BucketUse]
    memory: Memory


@dataclass(frozen=True)
class StepStat(CUDAGraphStat):
    """A step's output has no room for a plugin's figures, so these extend its record of padding."""

    usage: Usage = field(compare=False)

    @classmethod
    def of(cls, usage: Usage) -> "StepStat":
        real = sum(use.real_tokens for use in usage.buckets)
        padded = sum(use.passes * use.batch * use.query for use in usage.buckets)
        return cls(real, padded, padded - real, "HPU", usage)
