"""Write edits to a plugin's files as a patch for `git apply`. The files are only read."""

import difflib
import io
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from hpu_patches.errors import InputError
from hpu_patches.repair.files import holds_earlier_content, write_atomically

_OPENING = b"diff --git "
_NO_NEWLINE = b"\n\\ No newline at end of file\n"


def write_patch(path: Path, edited: Mapping[Path, bytes]) -> Path:
    """Write the patch that gives each file its new content, and return where to apply it.

    With nothing to change the patch is empty, so that an earlier one is not applied by mistake.
    """
    _refuse_other_files(path)
    contents = {file.resolve(): content for file, content in edited.items()}
    root = _root_of(list(contents))
    lines = [line for file in sorted(contents) for line in _diff(root, file, contents[file])]
    write_atomically(path, b"".join(lines))
    return root


def _refuse_other_files(path: Path) -> None:
    """A slip such as `--diff plugin/worker.py` must not cost the user that file."""
    if holds_earlier_content(path) and not _read(path).startswith(_OPENING):
        raise InputError(f"{path} exists and is not a patch, so it was left alone.")


def _root_of(files: list[Path]) -> Path:
    """Git reads paths from the top of a repository, and elsewhere from the current folder."""
    if not files:
        return Path.cwd()
    shared = Path(os.path.commonpath([file.parent for file in files]))
    for folder in (shared, *shared.parents):
        if (folder / ".git").exists():
            return folder
    if shared.is_relative_to(Path.cwd()):
        return Path.cwd()
    return next(f for f in (shared, *shared.parents) if not (f / "__init__.py").is_file())


def _diff(root: Path, file: Path, content: bytes) -> Iterator[bytes]:
    name = os.fsencode(file.relative_to(root).as_posix())
    before, after = _quoted(b"a/" + name), _quoted(b"b/" + name)
    is_new = not file.exists()
    original = b"" if is_new else _read(file)
    if original == content:
        return
    yield b"%s%s %s\n" % (_OPENING, before, after)
    if is_new:
        yield b"new file mode 100644\n"
    # Git ends lines at line feeds alone, which `splitlines` does not.
    old, new = io.BytesIO(original).readlines(), io.BytesIO(content).readlines()
    source = b"/dev/null" if is_new else before
    for line in difflib.diff_bytes(difflib.unified_diff, old, new, source, after):
        yield line if line.endswith(b"\n") else line + _NO_NEWLINE


def _quoted(name: bytes) -> bytes:
    """A name as git spells it: in quotes, with octal escapes, unless it is plain."""
    escaped = b"".join(
        bytes([byte]) if 32 < byte < 127 and byte not in b'"\\' else b"\\%03o" % byte
        for byte in name
    )
    return name if escaped == name else b'"%s"' % escaped


def _read(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror or error}") from error
