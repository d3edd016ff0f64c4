"""Reads the buckets that `VLLM_BUCKETING_FROM_FILE` names.

Each line is `(batch, query, blocks)`, where a query of 1 is a decode. Each of the three is a
number, a list or a `range(...)`, and the line stands for all their combinations.
"""

import ast
import os
from collections.abc import Mapping, Sequence
from itertools import product
from math import prod
from pathlib import Path
from typing import NamedTuple

VARIABLE = "VLLM_BUCKETING_FROM_FILE"
# Each takes a second or more to compile on a card, and real files list a few hundred.
MOST_BUCKETS = 10_000
_QUOTED = 100  # Characters of a line, in an error.
_FORM = "must be (batch, query, blocks), each a whole number, a list of them or a range(...)"


class Listed(NamedTuple):
    batch: int
    query: int
    blocks: int

    @property
    def sizes(self) -> dict[str, int]:
        """By the name of their axis."""
        if self.query == 1:
            return {"DECODE_BS": self.batch, "DECODE_BLOCK": self.blocks}
        return {"PROMPT_BS": self.batch, "PROMPT_QUERY": self.query, "PROMPT_CTX": self.blocks}

    def within(self, most: Mapping[str, int]) -> "Listed":
        """Cut down to the `most` of each axis."""
        cut = [min(size, most[axis]) for axis, size in self.sizes.items()]
        if self.query == 1:
            return Listed(cut[0], 1, cut[1])
        return Listed(cut[0], max(cut[1], 2), cut[2])  # A prompt stays one.


class _TooMany(Exception):
    """A line stands for more buckets than the file has room for."""


def listed() -> list[Listed]:
    path = os.environ.get(VARIABLE, "").strip()
    if not path:
        return []
    try:
        lines = Path(path).read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        raise ValueError(f"{VARIABLE}={path!r} cannot be read as UTF-8 text: {error}.") from None
    buckets: list[Listed] = []
    for number, line in enumerate(lines, 1):
        if text := line.partition("#")[0].strip().removesuffix(","):
            try:
                buckets += _buckets(ast.parse(text, mode="eval").body, MOST_BUCKETS - len(buckets))
            except (OverflowError, _TooMany):
                raise ValueError(
                    f"{path}:{number}: with {text[:_QUOTED]!r}, the file lists more than "
                    f"{MOST_BUCKETS:,} buckets, which is the limit. Give each range(...) a step."
                ) from None
            except (MemoryError, RecursionError, SyntaxError, TypeError, ValueError):
                raise ValueError(
                    f"{path}:{number}: {text[:_QUOTED]!r} {_FORM}. Only a prompt's blocks may be 0."
                ) from None
    if not buckets:
        raise ValueError(f"{path}: it lists no bucket.")
    return buckets


def _buckets(node: ast.expr, room: int) -> list[Listed]:
    if not isinstance(node, ast.Tuple):
        raise TypeError
    axes = [_sizes(each) for each in node.elts]
    if not all(axes):
        raise ValueError
    if prod(map(len, axes)) > room:
        raise _TooMany
    buckets = [Listed(*sizes) for sizes in product(*axes)]
    if any(min(batch, query, blocks + (query > 1)) < 1 for batch, query, blocks in buckets):
        raise ValueError
    return buckets


def _sizes(node: ast.expr) -> Sequence[int]:
    if isinstance(node, ast.Call) and ast.unparse(node.func) == "range":
        return range(*map(ast.literal_eval, node.args))
    value = ast.literal_eval(node)
    sizes = list(value) if isinstance(value, list | tuple) else [value]
    if any(type(size) is not int for size in sizes):
        raise TypeError
    return sizes
