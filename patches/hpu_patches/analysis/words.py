"""Which files of a package hold an identifier. Asking this first spares parsing all the others.

A whole index of vLLM has 7 MB. So one is stored for many states of a checkout or a repository,
and the files that differ from it are read on each run.
"""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from weakref import WeakValueDictionary

from hpu_patches.analysis import store
from hpu_patches.sources.cache import mark_used
from hpu_patches.sources.packages import SourcePackage

_ONLY_WORDS = re.sub(rb"[^\w\x80-\xff]", b" ", bytes(range(256)))
# With more of the files changed, reading them on each run costs more than another index does.
_MOST_CHANGED = 1 / 3
_INDEXES_FOR_A_HOME = 4


class _Stored:
    """The index of one state, as sorted rows of a word and its files' numbers."""

    def __init__(self, path: Path, stamps: dict[str, str], source: SourcePackage | None) -> None:
        """`source` is that state, if it is at hand. Then the index can be built."""
        self.path, self.stamps, self._source = path, stamps, source
        self._files = list(stamps.items())
        # The files that other states have changed, each as its module and stamp, and their words.
        self._added: set[tuple[str, str]] = set()
        self._added_holders: dict[str, list[tuple[str, str]]] = defaultdict(list)

    def holders(self, word: str) -> list[tuple[str, str]]:
        """The module and the stamp of each file that holds a word, in any state that is known."""
        rows, start = self.rows or [], f"{word} "
        position = bisect_left(rows, start)
        is_listed = position < len(rows) and rows[position].startswith(start)
        numbers = rows[position].split()[1:] if is_listed else []
        return [self._files[int(number)] for number in numbers] + self._added_holders.get(word, [])

    def add(self, source: SourcePackage) -> None:
        """Read the files of another state that are not known yet."""
        for name in self.differing(source):
            if (file := (name, source.stamps[name])) not in self._added:
                self._added.add(file)
                for word in words_in(_spaced(source, name)):
                    self._added_holders[word].append(file)

    def differing(self, source: SourcePackage) -> list[str]:
        """The modules that are new or changed in another state."""
        return [name for name, stamp in source.stamps.items() if self.stamps.get(name) != stamp]

    @cached_property
    def rows(self) -> list[str] | None:
        """None if the file is lost or damaged, and cannot be built again."""
        if isinstance(stored := store.load(self.path), list):
            mark_used(self.path)
            return stored
        if self._source is None:
            return None
        holders: dict[bytes, bytearray] = defaultdict(bytearray)
        for number, name in enumerate(self.stamps):
            tag = b" %d" % number
            for word in set(_spaced(self._source, name).split()):
                holders[word].extend(tag)
        text = b"\n".join([word + tags for word, tags in holders.items()])
        rows = sorted(text.decode(errors="replace").split("\n"))
        store.save(self.path, rows)
        return rows


_in_use: "WeakValueDictionary[Path, _Stored]" = WeakValueDictionary()


class WordIndex:
    def __init__(
        self, source: SourcePackage, note: Callable[[str], None] = lambda word: None
    ) -> None:
        """`note` is told each word that is asked about."""
        self._source, self._note = source, note
        self._holders: dict[str, list[str]] = {}
        self._catalogue = store.stored_path("words", f"catalogue {source.home}".encode())
        self._stored = self._nearest() or self._of_this_state()

    @property
    def path(self) -> Path:
        """The stored index, which similar states share."""
        return self._stored.path

    def holders(self, word: str) -> list[str]:
        """The names of the modules whose code, strings or comments hold the whole word."""
        self._note(word)
        return self.unnoted_holders(word)

    def unnoted_holders(self, word: str) -> list[str]:
        """The same, for a caller that notes a narrower question itself."""
        if word not in self._holders:
            files, current = self._complete.holders(word), self._source.stamps
            self._holders[word] = sorted([n for n, stamp in files if current.get(n) == stamp])
        return self._holders[word].copy()

    def __contains__(self, word: str) -> bool:
        return bool(self.holders(word))

    def prepare(self) -> None:
        """Build and store the index, for another process to load."""
        _ = self._stored.rows

    def move_to(self, source: SourcePackage) -> None:
        """Answer for another state from now on, without another stored index."""
        _ = self._complete
        self._source, self._holders = source, {}
        del self._complete

    @cached_property
    def _complete(self) -> _Stored:
        """The stored index, once it knows the files that differ in this state."""
        if self._stored.rows is None:
            self._stored = self._of_this_state()
        self._stored.add(self._source)
        return self._stored

    def _nearest(self) -> _Stored | None:
        limit = _MOST_CHANGED * len(self._source.stamps)
        found = filter(None, map(_opened, self._listed()))
        distances = {index: len(index.differing(self._source)) for index in found}
        near = (index for index, distance in distances.items() if distance <= limit)
        return min(near, key=distances.__getitem__, default=None)

    def _of_this_state(self) -> _Stored:
        source = self._source
        path = store.stored_path("words", source.stamp.encode())
        store.save(_stamps_path(path), source.stamps)
        listed = list(dict.fromkeys([path, *self._listed()]))
        store.save(self._catalogue, [each.name for each in listed[:_INDEXES_FOR_A_HOME]])
        for old in listed[_INDEXES_FOR_A_HOME:]:
            with suppress(OSError):
                _stamps_path(old).unlink()
                old.unlink()
        _in_use[path] = stored = _Stored(path, source.stamps, source)
        return stored

    def _listed(self) -> list[Path]:
        """The indexes of this package's home, the newest first."""
        names = store.load(self._catalogue)
        return list(map(self._catalogue.with_name, names)) if isinstance(names, list) else []


def words_in(content: bytes) -> frozenset[str]:
    return frozenset(content.translate(_ONLY_WORDS).decode(errors="replace").split())


def _spaced(source: SourcePackage, module: str) -> bytes:
    """A module's content, with a space for all that is no part of a word."""
    with suppress(OSError):
        return source.read(source.file_names[module]).translate(_ONLY_WORDS)
    return b""


def _stamps_path(index: Path) -> Path:
    return index.with_suffix(".stamps.json")


def _opened(path: Path) -> _Stored | None:
    if index := _in_use.get(path):
        return index
    stamps = store.load(_stamps_path(path)) if path.exists() else None
    if not isinstance(stamps, dict):
        return None
    _in_use[path] = index = _Stored(path, stamps, None)
    return index
