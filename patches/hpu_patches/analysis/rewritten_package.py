"""A package with some of its files rewritten by entries. All the others are the original's."""

import hashlib
import re
from collections.abc import Iterable
from typing import Any

from hpu_patches.analysis.modules import Module, Package
from hpu_patches.definitions.lookup import SourceFile


class RewrittenPackage(Package):
    def __init__(self, original: Package, files: Iterable[SourceFile]) -> None:
        # What is not set here comes from the original, so both share what has been read.
        self._original = original
        self._rewritten = {file.module: _RewrittenModule(self, file) for file in files}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)

    def module(self, name: str) -> Module | None:
        original = self._original.module(name)
        return self._rewritten.get(name, original)

    @property
    def modules(self) -> list[Module]:
        return [self._rewritten.get(module.name, module) for module in self._original.modules]

    @property
    def words(self) -> Any:
        return self._original.words

    def holding(self, word: str) -> list[Module]:
        kept = [m for m in self._original.holding(word) if m.name not in self._rewritten]
        return kept + [module for module in self._rewritten.values() if word in module.spelled]


class _RewrittenModule(Module):
    def __init__(self, package: Package, file: SourceFile) -> None:
        super().__init__(package, file.module, file.path)
        content = file.text.encode()
        vars(self).update(
            text=file.text, content=content, digest=hashlib.sha256(content).hexdigest()[:32]
        )
        self.spelled = frozenset(re.findall(r"\w+", file.text))


def rewritten(package: Package, files: Iterable[SourceFile]) -> Package:
    own = [file for file in files if file.module.partition(".")[0] == package.name]
    return RewrittenPackage(package, own) if own else package
