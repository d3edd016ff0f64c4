"""Fetch as little of a vLLM release as will do, and unpack its Python files."""

import hashlib
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import httpx2
from fsspec.spec import AbstractBufferedFile  # type: ignore[import-untyped]
from packaging.version import Version
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn
from unearth import Link

from hpu_patches.errors import InputError
from hpu_patches.sources.archives import unpack
from hpu_patches.sources.client import REQUEST_ERRORS, Client, describe, without_secrets
from hpu_patches.sources.index import PackageIndex

MAX_SDIST_BYTES = 60_000_000
# The Python files are a twentieth of a wheel, and lie in a few runs between its libraries.
_BLOCK_BYTES = 1 << 19


def download(version: Version, into: Path) -> None:
    """Unpack a release's Python files into a folder."""
    with closing(PackageIndex()) as index:
        links, client = index.links(version), index.client
        sdist = next((link for link in links if link.filename.endswith(".tar.gz")), None)
        wheel = next((link for link in links if link.is_wheel), None)
        try:
            # An sdist comes first because the index's hash covers all that is read from it.
            limit = MAX_SDIST_BYTES if wheel else None
            if (link := sdist) and client.retrying(_whole, client, link, into, limit):
                return
            if (link := wheel) and _in_ranges(client, link, into):
                return
            link = sdist or wheel or links[0]
            client.retrying(_whole, client, link, into, None)
        except REQUEST_ERRORS as error:
            place = without_secrets((link or links[0]).url)
            message = f"cannot download vLLM {version} from {place}: {describe(error)}"
            raise InputError(message) from None


def _whole(client: Client, link: Link, into: Path, limit: int | None) -> bool:
    """Download and unpack a file, unless it is larger than `limit`."""
    expected = link.hashes or ({link.hash_name: link.hash or ""} if link.hash_name else {})
    algorithm = max(
        (name for name in expected if name in hashlib.algorithms_guaranteed),
        key=lambda name: hashlib.new(name).digest_size,
        default="sha256",
    )
    digest = hashlib.new(algorithm)
    with tempfile.TemporaryFile(dir=into) as file:
        with client.file(link.url_without_fragment) as response:
            size = int(response.headers.get("Content-Length", 0))
            if limit and size > limit:
                return False
            with _progress(link.filename, size or None) as advance:
                for chunk in response.iter_bytes():
                    file.write(chunk)
                    digest.update(chunk)
                    advance(len(chunk))
        if algorithm in expected and expected[algorithm] != digest.hexdigest():
            raise InputError(
                f"{link.filename} does not match the {algorithm} hash that the index gives "
                "for it. Nothing was cached; try again."
            )
        file.seek(0)
        unpack(file, link.filename, into)
    return True


def _in_ranges(client: Client, link: Link, into: Path) -> bool:
    """Unpack a wheel through range requests, unless the server does not serve them."""
    url = link.url_without_fragment

    def ask_size() -> str:
        with client.file(url, "0-0") as response:
            is_partial = response.status_code == httpx2.codes.PARTIAL_CONTENT
            return (
                response.headers.get("Content-Range", "").rpartition("/")[2] if is_partial else ""
            )

    def fetch(start: int, stop: int) -> bytes:
        with client.file(url, f"{start}-{min(stop, int(size)) - 1}") as response:
            advance(len(response.read()))
            return response.content

    class Wheel(AbstractBufferedFile):
        def _fetch_range(self, start: int, end: int) -> bytes:
            return client.retrying(fetch, start, end) if start < int(size) else b""

    if not (size := client.retrying(ask_size)).isdecimal():
        return False
    wheel = Wheel(
        None, link.filename, block_size=_BLOCK_BYTES, cache_type="blockcache", size=int(size)
    )
    with _progress(link.filename, None) as advance, wheel:
        unpack(wheel, link.filename, into)
    return True


@contextmanager
def _progress(name: str, total: int | None) -> Iterator[Callable[[int], None]]:
    console = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), DownloadColumn()
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as progress:
        task = progress.add_task(name, total=total)
        yield lambda amount: progress.advance(task, amount)
