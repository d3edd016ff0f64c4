"""Give new code a file that `linecache` knows, so that tracebacks and `inspect` show its lines."""

import __future__

import hashlib
import linecache
from types import ModuleType

FUTURE_FLAGS = __future__.annotations.compiler_flag


def file_name(original: str, text: str) -> str:
    """The digest keeps two edits of one file apart, also in caches that go by a file's name."""
    digest = hashlib.blake2b(text.encode(errors="replace"), digest_size=4).hexdigest()
    return f"{original}#edited-{digest}"


def register(name: str, text: str) -> None:
    # Only "\n" ends a line for Python. Without a time, `checkcache` leaves the entry alone.
    lines = [f"{line}\n" for line in text.removesuffix("\n").split("\n")]
    linecache.cache[name] = (len(text), None, lines, name)


def future_flags(module: ModuleType) -> int:
    return FUTURE_FLAGS * (vars(module).get("annotations") is __future__.annotations)
