"""Which questions about vLLM have another answer on another commit.

A check reads vLLM in three ways, and `Package` notes each as a question: it opens a module, it
searches the text of every module that holds a word, or it only asks which modules hold one.
"""

import ast
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

from hpu_patches.analysis import syntax
from hpu_patches.analysis.memo import Question
from hpu_patches.analysis.modules import HOLDERS, OPENS, SEARCHES
from hpu_patches.analysis.words import words_in
from hpu_patches.sources.packages import SourcePackage


def changed_modules(old: SourcePackage, new: SourcePackage) -> set[str]:
    return {name for name, _ in old.stamps.items() ^ new.stamps.items()}


def changed_answers(old: SourcePackage, new: SourcePackage) -> set[Question]:
    """Both packages must still be readable, as two commits are."""
    changed: set[Question] = set()
    for name in changed_modules(old, new):
        before, after = _content(old, name), _content(new, name)
        changed.add((OPENS, name))
        # A folder without `__init__.py` comes and goes with its files.
        changed.update((OPENS, p) for p in _parents(name) if bool(old.find(p)) != bool(new.find(p)))
        changed.update((HOLDERS, word) for word in words_in(before) ^ words_in(after))
        # A search judges a match by the statement around it. To look further, it opens the module.
        was, now = _statements(before), _statements(after)
        text = b" ".join((was - now) + (now - was))
        changed.update((SEARCHES, word) for word in words_in(text))
    return changed


def _content(package: SourcePackage, module: str) -> bytes:
    file = package.file_names.get(module)
    return package.read(file) if file else b""


def _parents(module: str) -> Iterator[str]:
    while module := module.rpartition(".")[0]:
        yield module


def _statements(content: bytes) -> Counter[bytes]:
    """A file cut at the start of each statement, at any depth."""
    try:
        nodes = ast.walk(syntax.parse(content.decode()))
    except (*syntax.PARSE_ERRORS, UnicodeDecodeError):
        return Counter([content])
    lines = content.splitlines()
    starts = sorted({0, len(lines), *(n.lineno - 1 for n in nodes if isinstance(n, ast.stmt))})
    return Counter(b"\n".join(lines[start:end]) for start, end in pairwise(starts))
