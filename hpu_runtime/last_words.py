"""Takes the cause of a worker's end to its engine, which reads only one rank's replies."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path


def leave(engine_id: str, cause: str) -> None:
    """The first worker's count. The others fail because it has gone."""
    with suppress(OSError):
        descriptor = os.open(_file(engine_id), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        with os.fdopen(descriptor, "w", encoding="utf-8", errors="replace") as file:
            file.write(cause)


def take(engine_id: str) -> str | None:
    """None if no worker on this host has left any. The log has those of other hosts."""
    file = _file(engine_id)
    with suppress(OSError):
        cause = file.read_text(encoding="utf-8")
        file.unlink()
        return cause
    return None


def _file(engine_id: str) -> Path:
    return Path(tempfile.gettempdir(), f"hpu-patches-{engine_id}.failure")
