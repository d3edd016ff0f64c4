"""Write a file so that nobody ever reads half of it."""

import os
import shutil
from contextlib import suppress
from pathlib import Path


def replace_file(path: Path, content: bytes, *, is_precious: bool = False) -> None:
    """Write beside the file, and rename. Raises OSError.

    A precious file is the user's: it keeps its permissions, and outlasts a power cut.
    """
    # A first run writes thousands of files, and a `Path` for each would cost as much again.
    folder, name = os.path.split(path)
    draft = os.path.join(folder, f".{name}.{os.urandom(4).hex()}")  # noqa: PTH118
    try:
        with open(draft, "wb") as file:  # noqa: PTH123
            file.write(content)
            if is_precious:
                file.flush()
                os.fsync(file.fileno())
        if is_precious and path.exists():
            shutil.copymode(path, draft)
        os.replace(draft, path)  # noqa: PTH105
    except BaseException:
        with suppress(OSError):
            os.unlink(draft)  # noqa: PTH108
        raise
