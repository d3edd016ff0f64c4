"""Sets of tokens on the host, in the form of vLLM's grammar masks: a bit each, in int32 words."""

from collections.abc import Iterable

import numpy as np


def words(vocab_size: int) -> int:
    return -(-vocab_size // 32)


def known(tokens: Iterable[int], vocab_size: int) -> list[int]:
    """Those that the vocabulary has. A request may name any integer, however large."""
    return [token for token in tokens if 0 <= token < vocab_size]


def of(tokens: Iterable[int], vocab_size: int) -> np.ndarray:
    bits = np.zeros(words(vocab_size) * 32, dtype=bool)
    bits[known(tokens, vocab_size)] = True
    return np.packbits(bits, bitorder="little").view(np.int32)
