"""Search the text of a whole package. Answers are kept for as long as no file changes."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from hpu_patches.index import store

if TYPE_CHECKING:
    from hpu_patches.index.modules import Module

_MAX_KEPT = 5000


class TextSearch:
    def __init__(self, modules: "Sequence[Module]", stamp: str) -> None:
        self._path = store.stored_path("searches", stamp.encode())
        self._modules = {module.name: module for module in modules}
        self._has_news = False

    def mentioning(self, text: str) -> "list[Module]":
        if text not in self._answers:
            needle = text.encode()
            self._keep(text, {n: [] for n, m in self._modules.items() if needle in m.content})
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
