"""Search the text of a whole package. Answers are kept for as long as no file changes."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from hpu_patches.analysis import store

if TYPE_CHECKING:
    from hpu_patches.analysis.modules import Module

_MAX_KEPT = 5000
# Listing a package's words takes about as long as this many searches of its text.
_SCANS_PER_INDEX = 25
_ONLY_WORDS = re.sub(rb"\W", b" ", bytes(range(256)))


class TextSearch:
    def __init__(self, modules: "Sequence[Module]", stamp: str) -> None:
        self._path = store.stored_path("searches", stamp.encode())
        self._modules = {module.name: module for module in modules}
        self._has_news = False
        self._scans = 0

    def mentioning(self, text: str) -> "list[Module]":
        if text not in self._answers:
            needle = text.encode()
            holders = (m for m in self._candidates(needle) if needle in m.content)
            self._keep(text, {module.name: [] for module in holders})
        return [self._modules[name] for name in self._answers[text]]

    def matching(self, text: str, pattern: str, lines: int) -> "dict[Module, list[int]]":
        key = f"{text}\n{lines}\n{pattern}"
        if key not in self._answers:
            expression = re.compile(pattern, re.MULTILINE)
            found = {
                module.name: list(_matches(module.text, text, expression, lines))
                for module in self.mentioning(text)
            }
            self._keep(key, {name: numbers for name, numbers in found.items() if numbers})
        return {self._modules[name]: numbers for name, numbers in self._answers[key].items()}

    def save(self) -> None:
        if self._has_news:
            store.save(self._path, dict(list(self._answers.items())[-_MAX_KEPT:]))
            self._has_news = False

    def _candidates(self, needle: bytes) -> "Iterable[Module]":
        """The modules with a word that holds the needle's longest, once an index pays."""
        self._scans += 1
        longest = max(needle.translate(_ONLY_WORDS).split(), key=len, default=b"")
        if self._scans <= _SCANS_PER_INDEX or len(longest) < 4:
            return self._modules.values()
        vocabulary, holders = self._words
        found: set[str] = set()
        position = vocabulary.find(longest)
        while position >= 0:
            start, end = vocabulary.rfind(b" ", 0, position) + 1, vocabulary.find(b" ", position)
            found.update(holders[vocabulary[start:end]])
            position = vocabulary.find(longest, end)
        return [module for name, module in self._modules.items() if name in found]

    @cached_property
    def _words(self) -> tuple[bytes, dict[bytes, list[str]]]:
        holders = defaultdict(list)
        for name, module in self._modules.items():
            for word in set(module.content.translate(_ONLY_WORDS).split()):
                holders[word].append(name)
        return b" ".join([*holders, b""]), holders

    @cached_property
    def _answers(self) -> dict[str, dict[str, list[int]]]:
        stored = store.load(self._path)
        return stored if isinstance(stored, dict) else {}

    def _keep(self, key: str, answer: dict[str, list[int]]) -> None:
        self._answers[key] = answer
        self._has_news = True


def _matches(source: str, text: str, expression: re.Pattern[str], lines: int) -> Iterator[int]:
    # A pattern that opens with a lookbehind is tried at every character, so it sees single lines.
    number, counted, position = 1, 0, source.find(text)
    while position >= 0:
        start = source.rfind("\n", 0, position) + 1
        ends = [position]
        for _ in range(lines):
            ends.append(source.find("\n", ends[-1] + 1) % (len(source) + 1))
        if expression.search(source, start, ends[-1]):
            number += source.count("\n", counted, start)
            counted = start
            yield number
        position = source.find(text, ends[1])
