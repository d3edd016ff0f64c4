"""Turn a manifest's bytes into text, however an editor saved them."""

import codecs
import re
import stat
from pathlib import Path

from hpu_patches.errors import Fault, ManifestError

MAX_BYTES = 4 * 2**20

# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]
_CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]")


def read_text(path: Path) -> str:
    data = _read_bytes(path)
    encoding = _encoding_of(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        message = f"this is not valid {encoding.upper()}. Save the file as UTF-8."
        raise ManifestError([Fault(path, line, message)]) from None
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    text = text.lstrip("\ufeff")
    if control := _CONTROL.search(text):
        line = text.count("\n", 0, control.start()) + 1
        message = f"the control character {control.group()!r} is not allowed in YAML. Remove it."
        raise ManifestError([Fault(path, line, message)])
    return text


def _read_bytes(path: Path) -> bytes:
    try:
        if stat.S_ISDIR(path.stat().st_mode):
            raise ManifestError([Fault(path, None, "this is a folder, not a manifest.")])
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ManifestError([Fault(path, None, f"cannot read the manifest: {cause}.")]) from None
    if len(data) > MAX_BYTES:
        message = f"the file is larger than the limit of {MAX_BYTES // 2**20} MiB."
        raise ManifestError([Fault(path, 1, message)])
    return data


def _encoding_of(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    # Without a mark, YAML's rule is that the first character is ASCII.
    if data[:1] == b"\0":
        return "utf-16-be"
    return "utf-16-le" if data[1:2] == b"\0" else "utf-8"
