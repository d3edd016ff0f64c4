"""Remember answers, together with the questions about the plugin that they rest on.

Findings are cached for each module of the plugin, and stay valid while everything that was read
for them is the same. An answer that is remembered hides its reads from whoever asks next, so
each one keeps its own list, and hands it on with every recall.
"""

import functools
import sys
from collections.abc import Callable, Hashable
from typing import Any, ParamSpec, TypeVar

#: A role and a word with a space between, such as `sets block_size`. See `analysis.facts`.
Question = str
Arguments = ParamSpec("Arguments")
Answer = TypeVar("Answer")

# Far above any real chain of assignments. Each level takes about six of Python's own frames.
_MAX_DEPTH = 200
_SETTLED = _MAX_DEPTH + 1
#: An answer, its reads, and the depth of the unfinished answer that it used.
_Entry = tuple[Any, Any, int]


class Reads:
    """The questions that have been asked. The memos of two releases share one."""

    def __init__(self) -> None:
        #: Questions, and the reads of the remembered answers that were used, which nest likewise.
        self.current: list[Any] = []

    def note(self, role: str, word: str) -> None:
        self.current.append(sys.intern(f"{role} {word}"))

    def take(self) -> set[Question]:
        """Every question since the last call."""
        pending, self.current = [self.current], []
        seen, questions = set(), set()
        while pending:
            for item in pending.pop():
                if type(item) is str:
                    questions.add(item)
                elif id(item) not in seen:
                    seen.add(id(item))
                    pending.append(item)
        return questions


class Memo:
    """One release's answers. One that needs itself gets a fallback in its own place."""

    def __init__(self, reads: Reads | None = None) -> None:
        self.reads = reads or Reads()
        self._entries: dict[Hashable, _Entry] = {}
        self._provisional: list[Hashable] = []
        self._depth = 0
        self._leans_on = _SETTLED

    def once(self, key: Hashable, fallback: Any, compute: Callable[..., Any], *given: Any) -> Any:
        entry = self._entries.get(key) or self._compute(key, fallback, compute, given)
        answer, reads, leans_on = entry
        if leans_on < self._leans_on:
            self._leans_on = leans_on
        if reads or leans_on != _SETTLED:  # An unfinished answer has more to read.
            self.reads.current.append(reads)
        return answer

    def _compute(
        self, key: Hashable, fallback: Any, compute: Callable[..., Any], given: tuple[Any, ...]
    ) -> _Entry:
        depth, mark = self._depth + 1, len(self._provisional)
        if depth > _MAX_DEPTH:
            return fallback, (), _SETTLED
        reads: list[Any] = []
        self._entries[key] = fallback, reads, depth
        outer = self.reads.current, self._leans_on
        self.reads.current, self._leans_on, self._depth = reads, _SETTLED, depth
        try:
            answer, leans_on = compute(*given), self._leans_on
        except BaseException:
            del self._entries[key]
            raise
        finally:
            self.reads.current, self._leans_on = outer
            self._depth = depth - 1
        if leans_on < depth:
            self._provisional.append(key)
        else:
            leans_on = _SETTLED
            # What was worked out from this answer's fallback would depend on the questions' order.
            while len(self._provisional) > mark:
                self._entries.pop(self._provisional.pop(), None)
        # A run has some hundred thousand entries, and most of them read one thing or nothing.
        entry = self._entries[key] = answer, reads[0] if len(reads) == 1 else tuple(reads), leans_on
        return entry


def remembered(
    fallback: Any = None,
) -> Callable[[Callable[Arguments, Answer]], Callable[Arguments, Answer]]:
    """Keep a function's answers in the `memo` of its first argument. Call it by position."""

    def decorate(function: Callable[Arguments, Answer]) -> Callable[Arguments, Answer]:
        @functools.wraps(function)
        def recall(owner: Any, *given: Any) -> Any:
            return owner.memo.once((function, *given), fallback, function, owner, *given)

        return recall  # type: ignore[return-value]

    return decorate
