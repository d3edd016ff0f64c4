"""Find a vLLM release on the user's package index, and fetch as little of it as will do."""

import hashlib
import logging
import posixpath
import ssl
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

import httpx2
from packaging.version import InvalidVersion, Version
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn
from unearth import Link, PackageFinder
from unearth.auth import MultiDomainBasicAuth
from unearth.fetchers import PyPIClient

from hpu_patches.errors import InputError
from hpu_patches.sources.archives import unpack
from hpu_patches.sources.remote_wheel import RemoteWheel
from hpu_patches.sources.settings import index_settings

MAX_SDIST_BYTES = 60_000_000
_NETWORK_ERRORS = (httpx2.HTTPError, httpx2.InvalidURL)


class PackageIndex:
    """The configured indexes' files of vLLM. Creating one reads their listings."""

    def __init__(self) -> None:
        settings = index_settings()
        default = settings.index_url or PackageFinder().sources[0]["url"]
        urls = [] if settings.no_index else [default, *settings.extra_index_urls]
        try:
            trust = ssl.create_default_context(cafile=settings.cert) if settings.cert else True
        except OSError as error:
            raise InputError(f"cannot read the certificates in {settings.cert}: {error}") from error
        self._client = PyPIClient(
            trusted_hosts=settings.trusted_hosts,
            verify=trust,
            timeout=settings.timeout,
            follow_redirects=True,
        )
        self._client.auth = MultiDomainBasicAuth(prompting=False, index_urls=urls)
        self._links: dict[Version, list[Link]] = {}
        self._faults: list[str] = []
        for url in urls:
            self._read(url, is_index=True)
        for url in settings.find_links:
            self._read(url, is_index=False)
        if not self._links:
            self.close()
            cause = "; ".join(self._faults) or (
                "it lists no vLLM release" if urls else "pip or uv is set to use no index"
            )
            raise InputError(f"cannot get vLLM from the package index: {cause}")

    def close(self) -> None:
        self._client.close()

    def versions(self) -> list[Version]:
        """Final releases that have not been withdrawn, oldest first."""
        return sorted(
            version
            for version, links in self._links.items()
            if not version.is_prerelease and not all(link.is_yanked for link in links)
        )

    def download(self, version: Version, into: Path) -> None:
        """Unpack the release's Python files into a folder."""
        links = self._links.get(version) or self._local_builds(version)
        if not links:
            known = self.versions()
            near = [*[v for v in known if v < version][-2:], *[v for v in known if v > version][:2]]
            raise InputError(
                f"the package index has no vLLM {version}. "
                f"The nearest releases are {', '.join(map(str, near)) or 'none'}."
                + "".join(f"\n  {fault}" for fault in self._faults)
            )
        sdist = next((link for link in links if link.filename.endswith(".tar.gz")), None)
        wheel = next((link for link in links if link.is_wheel), None)
        try:
            # An sdist comes first because the index's hash covers all that is read from it.
            if sdist and self._whole(sdist, into, MAX_SDIST_BYTES if wheel else None):
                return
            if wheel and self._ranges(wheel, into):
                return
            self._whole(sdist or wheel or links[0], into, None)
        except _NETWORK_ERRORS as error:
            raise InputError(f"cannot download vLLM {version}: {_describe(error)}") from error

    def _local_builds(self, version: Version) -> list[Link]:
        builds = (links for v, links in self._links.items() if Version(v.public) == version)
        return next(builds, [])

    def _read(self, url: str, is_index: bool) -> None:
        finder = PackageFinder(
            self._client,  # type: ignore[arg-type]
            index_urls=[url] if is_index else [],
            find_links=[] if is_index else [url],
            ignore_compatibility=True,
        )
        page = Link(posixpath.join(url, "vllm/") if is_index else url)
        with _complaints() as complaints:
            try:
                packages = list(finder.find_all_packages("vllm", allow_yanked=True))
            except (*_NETWORK_ERRORS, OSError, ValueError) as error:
                packages = []
                complaints.append(f"{page.redacted}: {_describe(error)}")
        if "://" in url and not page.is_file:
            self._faults += complaints
        for package in packages:
            try:
                self._links.setdefault(Version(package.version or ""), []).append(package.link)
            except InvalidVersion:
                continue

    def _whole(self, link: Link, into: Path, limit: int | None) -> bool:
        """Download and unpack a file, unless it is larger than `limit`."""
        with tempfile.TemporaryFile(dir=into) as file:
            expected = link.hashes or ({link.hash_name: link.hash or ""} if link.hash_name else {})
            algorithm = max(
                (name for name in expected if name in hashlib.algorithms_guaranteed),
                key=lambda name: hashlib.new(name).digest_size,
                default="sha256",
            )
            digest = hashlib.new(algorithm)
            with self._get(link) as response:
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

    def _ranges(self, link: Link, into: Path) -> bool:
        """Unpack a wheel through range requests, unless the server does not serve them."""
        with self._get(link, "0-0") as response:
            size = response.headers.get("Content-Range", "").rpartition("/")[2]
            if response.status_code != httpx2.codes.PARTIAL_CONTENT or not size.isdecimal():
                return False

        def fetch(start: int, stop: int) -> bytes:
            with self._get(link, f"{start}-{stop - 1}") as response:
                return response.read()

        wheel = RemoteWheel(int(size), fetch)
        try:
            spans = wheel.wanted_spans()
        except zipfile.BadZipFile as error:
            raise InputError(f"{link.filename} is corrupt or incomplete: {error}") from error
        with _progress(link.filename, sum(stop - start for start, stop in spans)) as advance:
            for start, stop in spans:
                wheel.load(start, stop)
                advance(stop - start)
        unpack(cast(IO[bytes], wheel), link.filename, into)
        return True

    @contextmanager
    def _get(self, link: Link, byte_range: str | None = None) -> Iterator[httpx2.Response]:
        headers = {"Accept-Encoding": "identity"}
        if byte_range:
            headers["Range"] = f"bytes={byte_range}"
        with self._client.stream("GET", link.url_without_fragment, headers=headers) as response:
            if not response.is_success:
                raise InputError(f"cannot download {link.redacted}: HTTP {response.status_code}")
            yield response


def _describe(error: Exception) -> str:
    return str(error) or type(error).__name__


@contextmanager
def _complaints() -> Iterator[list[str]]:
    """Collect unearth's warnings: it logs an index that fails, and then lists no files."""
    messages: list[str] = []

    class Collector(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            messages.append(record.getMessage())

    logger, handler = logging.getLogger("unearth"), Collector(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield messages
    finally:
        logger.removeHandler(handler)


@contextmanager
def _progress(name: str, total: int | None) -> Iterator[Callable[[int], None]]:
    console = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), DownloadColumn()
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as progress:
        task = progress.add_task(name, total=total)
        yield lambda amount: progress.advance(task, amount)
