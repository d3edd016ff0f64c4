"""The upstream code behind a fingerprint, and how it differs between two releases."""

import difflib
import json
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hpu_patches.analysis.symbols import Symbol
from hpu_patches.files import replace_file
from hpu_patches.lock.fingerprint import fingerprint
from hpu_patches.sources import cache_folder

_HUNK = re.compile(r"@@ -(\d+)(\S*) \+(\d+)(\S*) @@")


class Code(NamedTuple):
    """A definition in one release."""

    fingerprint: str
    file: str
    line: int
    text: str


def code_of(symbol: Symbol | None) -> Code | None:
    """The code that defines a symbol of vLLM: every branch, overload and setter of it."""
    if not (symbol and symbol.package == "vllm" and symbol.module and symbol.binding):
        return None
    module = symbol.module
    bindings = [b for b in symbol.bindings if b.kind not in ("attribute", "import")]
    bindings = sorted(bindings or [symbol.binding], key=lambda binding: binding.line)
    lines = [line for b in bindings for line in module.lines[b.start - 1 : b.end]]
    hashed = fingerprint(map(module.statement, bindings))
    return Code(hashed, module.file, bindings[0].start, "\n".join(lines))


def diff(old: Code, old_label: object, new: Code, new_label: object) -> str:
    """A unified diff, with the line numbers of the two files."""

    def shift(hunk: re.Match[str]) -> str:
        before, after = int(hunk[1]) + old.line - 1, int(hunk[3]) + new.line - 1
        return f"@@ -{before}{hunk[2]} +{after}{hunk[4]} @@"

    names = f"{old.file} ({old_label})", f"{new.file} ({new_label})"
    lines = difflib.unified_diff(old.text.split("\n"), new.text.split("\n"), *names, lineterm="")
    return "\n".join(_HUNK.sub(shift, line) if line[:2] == "@@" else line for line in lines)


def remember(code: Code) -> None:
    """Keep reviewed code in the cache: a checkout moves on, and the lock file holds no source."""
    path = _kept_at(code.fingerprint)
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        replace_file(path, json.dumps(code).encode())


def recall(hashed: str) -> Code | None:
    try:
        return Code(*json.loads(_kept_at(hashed).read_bytes()))
    except (OSError, ValueError, TypeError):
        return None


def _kept_at(hashed: str) -> Path:
    return cache_folder() / "reviewed" / f"{hashed}.json"
