"""Take vLLM's Python files out of a wheel or an sdist, and nothing else."""

import base64
import csv
import hashlib
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from hpu_patches.errors import InputError

# vLLM 0.35.0 has about 4,000 Python files, of 65 MB in all.
MAX_FILES = 100_000
MAX_FILE_BYTES = 32 << 20
MAX_TOTAL_BYTES = 1 << 30

_DAMAGE = (
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    csv.Error,
    EOFError,
    NotImplementedError,
    RuntimeError,
    UnicodeDecodeError,
    OSError,
)


def unpack(archive: IO[bytes], name: str, into: Path) -> None:
    """Write `vllm/**/*.py` and the metadata, as `PKG-INFO`, from the archive called `name`."""
    total = 0
    for count, (path, content) in enumerate(_members(archive, name)):
        total += len(content)
        if count > MAX_FILES or total > MAX_TOTAL_BYTES or len(content) > MAX_FILE_BYTES:
            raise InputError(f"{name} unpacks to far more than any vLLM release does")
        (into / path).parent.mkdir(parents=True, exist_ok=True)
        (into / path).write_bytes(content)
    if not (into / "vllm" / "__init__.py").is_file():
        raise InputError(f"{name} is not a vLLM wheel or sdist: it has no vllm/__init__.py")


def destination(member: str) -> PurePosixPath | None:
    """Where an archive's member goes, or None if it is not wanted."""
    path = PurePosixPath(member)
    if path.is_absolute() or ".." in path.parts or "\\" in member or ":" in member:
        return None
    if path.parts[:1] == ("vllm",) and path.suffix == ".py":
        return path
    if member == "PKG-INFO" or (len(path.parts) == 2 and member.endswith(".dist-info/METADATA")):
        return PurePosixPath("PKG-INFO")
    return None


def _members(archive: IO[bytes], name: str) -> Iterator[tuple[PurePosixPath, bytes]]:
    try:
        yield from _wheel_members(archive) if name.endswith(".whl") else _sdist_members(archive)
    except _DAMAGE as error:
        raise InputError(f"{name} is corrupt or incomplete: {error}") from error


def _sdist_members(archive: IO[bytes]) -> Iterator[tuple[PurePosixPath, bytes]]:
    with tarfile.open(fileobj=archive, mode="r:*") as tar:
        for member in tar:
            path = destination(member.name.removeprefix("./").partition("/")[2])
            # Links and devices are skipped, so nothing can be written outside the folder.
            if path and member.isreg() and (stream := tar.extractfile(member)):
                yield path, stream.read(MAX_FILE_BYTES + 1)
        # The compressed stream's checksum is only tested at its very end.
        while tar.fileobj and tar.fileobj.read(1 << 20):
            pass


def _wheel_members(archive: IO[bytes]) -> Iterator[tuple[PurePosixPath, bytes]]:
    with zipfile.ZipFile(archive) as wheel:
        digests = _recorded_digests(wheel)
        for member in sorted(wheel.infolist(), key=lambda info: info.header_offset):
            if path := destination(member.filename):
                with wheel.open(member) as stream:
                    content = stream.read(MAX_FILE_BYTES + 1)
                recorded = digests.get(member.filename)
                if recorded and len(content) <= MAX_FILE_BYTES and recorded != _digest(content):
                    raise zipfile.BadZipFile(f"{member.filename} does not match the wheel's RECORD")
                yield path, content


def _recorded_digests(wheel: zipfile.ZipFile) -> dict[str, str]:
    for name in wheel.namelist():
        if name.endswith(".dist-info/RECORD") and name.count("/") == 1:
            with wheel.open(name) as stream:
                rows = csv.reader(stream.read(MAX_FILE_BYTES).decode().splitlines())
            return {
                row[0]: row[1].rstrip("=")
                for row in rows
                if len(row) > 1 and row[1].startswith("sha256=")
            }
    return {}


def _digest(content: bytes) -> str:
    encoded = base64.urlsafe_b64encode(hashlib.sha256(content).digest())
    return f"sha256={encoded.decode().rstrip('=')}"
