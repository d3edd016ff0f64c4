"""Which files of a package hold an identifier. Asking this first spares parsing all the others."""

import re
from bisect import bisect_left
from collections import defaultdict
from contextlib import suppress
from functools import cached_property

from hpu_patches.analysis import store
from hpu_patches.sources.packages import SourcePackage

_ONLY_WORDS = re.sub(rb"[^\w\x80-\xff]", b" ", bytes(range(256)))


class WordIndex:
    """Stored for as long as no file changes, as sorted rows of a word and its files' numbers."""

    def __init__(self, source: SourcePackage) -> None:
        self._source = source
        self._path = store.stored_path("words", source.stamp.encode())
        self._holders: dict[str, list[str]] = {}

    @property
    def is_stored(self) -> bool:
        return self._path.exists()

    def holders(self, word: str) -> list[str]:
        """The names of the modules whose code, strings or comments hold the whole word."""
        if word not in self._holders:
            numbers = map(int, self._row(word).split()[1:])
            self._holders[word] = list(map(self._names.__getitem__, numbers))
        return self._holders[word].copy()

    def __contains__(self, word: str) -> bool:
        return bool(self._row(word))

    def prepare(self) -> None:
        """Build and store the index, for another process to load."""
        self._build()

    def _row(self, word: str) -> str:
        rows, start = self._rows, f"{word} "
        position = bisect_left(rows, start)
        return rows[position] if position < len(rows) and rows[position].startswith(start) else ""

    def _build(self) -> list[str]:
        holders: dict[bytes, bytearray] = defaultdict(bytearray)
        for number, file in enumerate(self._source.file_names.values()):
            tag = b" %d" % number
            with suppress(OSError):
                for word in set(self._source.read(file).translate(_ONLY_WORDS).split()):
                    holders[word].extend(tag)
        text = b"\n".join([word + tags for word, tags in holders.items()])
        rows = sorted(text.decode(errors="replace").split("\n"))
        store.save(self._path, rows)
        return rows

    @cached_property
    def _rows(self) -> list[str]:
        stored = store.load(self._path)
        return stored if isinstance(stored, list) else self._build()

    @cached_property
    def _names(self) -> list[str]:
        return list(self._source.file_names)
