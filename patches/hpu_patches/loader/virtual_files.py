"""Give new code a file that `linecache` knows, so that tracebacks and `inspect` show its lines."""

import __future__

import hashlib
import importlib.util
import linecache
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

FUTURE_FLAGS = __future__.annotations.compiler_flag
_texts: dict[str, str] = {}


def file_name(original: str, text: str) -> str:
    """The digest keeps two edits of one file apart, also in caches that go by a file's name."""
    digest = hashlib.blake2b(text.encode(errors="replace"), digest_size=4).hexdigest()
    return f"{original}#edited-{digest}"


def register(name: str, text: str) -> None:
    # `linecache` calls this when somebody wants a line. It would end a line at a form feed too.
    linecache.cache[name] = (lambda: text.replace("\f", " "),)
    _texts[name] = text


def text_of(name: str, module_globals: dict[str, Any]) -> str:
    """The text of a file that code came from, or "" if there is none."""
    with suppress(OSError, SyntaxError, ValueError):
        return _texts.get(name) or importlib.util.decode_source(Path(name).read_bytes())
    return "".join(linecache.getlines(name, module_globals))


def future_flags(module: ModuleType) -> int:
    return FUTURE_FLAGS * (vars(module).get("annotations") is __future__.annotations)
