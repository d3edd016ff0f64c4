"""Paths as users see and type them."""

from pathlib import Path

#: In place of a file to write, this stands for standard output.
STANDARD_OUTPUT = Path("-")


def shown(path: Path) -> str:
    """A path that an editor or a CI service can open from the current folder."""
    try:
        return str(path.absolute().relative_to(Path.cwd()))
    except (ValueError, OSError):
        return str(path)
