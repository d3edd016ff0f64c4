"""Turn a manifest's bytes into text, however an editor saved them."""

import stat
from json import detect_encoding as encoding_of  # YAML's rule for it is JSON's.
from pathlib import Path

from yaml.reader import Reader

from hpu_patches.errors import Fault, ManifestError

MAX_BYTES = 4 * 2**20


def read_text(path: Path) -> str:
    data = _read_bytes(path)
    encoding = encoding_of(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(encoding, "replace").count("\n") + 1
        message = f"this is not valid {error.encoding.upper()}. Save the file as UTF-8."
        raise ManifestError([Fault(path, line, message)]) from None
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    text = text.lstrip("\ufeff")
    if control := Reader.NON_PRINTABLE.search(text):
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
