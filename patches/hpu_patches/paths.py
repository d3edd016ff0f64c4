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


def described(path: Path) -> str:
    """A file that was written, for a sentence."""
    return "standard output" if path == STANDARD_OUTPUT else shown(path)


def output_path(text: str) -> Path:
    """The file that a flag names. `-` and `/dev/stdout` are standard output, and `./-` is not."""
    if text in ("-", "/dev/stdout", "/dev/fd/1"):
        return STANDARD_OUTPUT
    return Path(text).absolute() if Path(text) == STANDARD_OUTPUT else Path(text)
