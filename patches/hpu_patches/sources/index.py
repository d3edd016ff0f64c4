"""The files of vLLM that the user's package indexes list."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from logging.handlers import BufferingHandler

import httpx2
from packaging.version import InvalidVersion, Version
from unearth import Link, Package, PackageFinder

from hpu_patches.errors import InputError
from hpu_patches.manifest.conditions import ON
from hpu_patches.sources.client import (
    REQUEST_ERRORS,
    Client,
    describe,
    is_well_formed,
    without_secrets,
)
from hpu_patches.sources.index_settings import index_settings


class PackageIndex:
    """The configured indexes, taken together. Creating one reads their listings."""

    def __init__(self) -> None:
        settings = index_settings()
        urls = _index_urls(settings)
        self.client = Client(settings, urls)
        self._links: dict[Version, list[Link]] = {}
        self._faults: list[str] = []
        for url in urls:
            self._read(url, is_index=True)
        for url in _words(settings, "find-links"):
            self._read(url, is_index=False)
        if not self._links:
            self.close()
            cause = "; ".join(self._faults) or (
                f"no release is listed at {', '.join(map(without_secrets, urls))}"
                if urls
                else "pip or uv is set to use no index"
            )
            raise InputError(f"cannot get vLLM from the package index: {cause}")

    def close(self) -> None:
        self.client.close()

    def versions(self) -> list[Version]:
        """All final releases that have not been yanked, oldest first. Every index must answer."""
        if self._faults:
            raise InputError(
                "cannot tell which releases of vLLM there are, since an index failed: "
                f"{'; '.join(self._faults)}. Try again, or name a release by its number."
            )
        return self._listed_versions()

    def links(self, version: Version) -> list[Link]:
        """A release's files, or else those of one of its builds, such as `0.26.0+cpu`.

        As with pip, a yanked file serves only if the release has no other.
        """
        builds = [links for v, links in self._links.items() if Version(v.public) == version]
        choices = [self._links.get(version, []), *builds]
        unyanked = ([link for link in links if not link.is_yanked] for links in choices)
        if found := next(filter(None, (*unyanked, *choices)), None):
            return found
        known = self._listed_versions()
        near = [*[v for v in known if v < version][-2:], *[v for v in known if v > version][:2]]
        raise InputError(
            f"the package index has no vLLM {version}. "
            f"The nearest releases are {', '.join(map(str, near)) or 'none'}."
            + "".join(f"\n  {fault}" for fault in self._faults)
        )

    def _listed_versions(self) -> list[Version]:
        return sorted(
            version
            for version, links in self._links.items()
            if not version.is_prerelease and not all(link.is_yanked for link in links)
        )

    def _read(self, url: str, is_index: bool) -> None:
        fault = None
        if not is_well_formed(url):
            fault = "it is malformed. In a password, write `/`, `#`, `?` and spaces as %XX"
        else:
            try:
                fault = self._list(url, is_index)
            except (*REQUEST_ERRORS, OSError, AttributeError, TypeError) as error:
                fault = None if _means_not_listed(error) else describe(error)
        # pip passes over a folder that is not there, and so do we.
        if fault and "://" in url and not url.startswith("file:"):
            self._faults.append(f"{without_secrets(url)}: {fault}")

    def _list(self, url: str, is_index: bool) -> str | None:
        """Take in one listing. Returns why unearth passed over it, if it did."""
        finder = PackageFinder(
            self.client,  # type: ignore[arg-type]
            index_urls=[url] if is_index else [],
            find_links=[] if is_index else [url],
            ignore_compatibility=True,
        )
        with _warnings_of_unearth() as warnings:
            packages: list[Package] = self.client.retrying(
                lambda: list(finder.find_all_packages("vllm", allow_yanked=True))
            )
            skipped = [str(record.msg).startswith("Skipping") for record in warnings]
        for package in packages:
            with suppress(InvalidVersion):
                self._links.setdefault(Version(package.version or ""), []).append(package.link)
        if packages or not skipped:
            return None
        if any(skipped):
            return "it is not HTTPS, and its host is not among pip's or uv's trusted hosts"
        return "its answer is not a package listing"


def _index_urls(settings: dict[str, list[str]]) -> list[str]:
    if "".join(settings.get("no-index", [])[:1]).lower() in ON:
        return []
    first = settings.get("index-url", [])[:1] or [PackageFinder().sources[0]["url"]]
    return list(dict.fromkeys([*first, *_words(settings, "extra-index-url")]))


def _words(settings: dict[str, list[str]], key: str) -> list[str]:
    return list(dict.fromkeys(" ".join(settings.get(key, [])).split()))


def _means_not_listed(error: Exception) -> bool:
    if not isinstance(error, httpx2.HTTPStatusError):
        return False
    # A public S3 bucket, as PyTorch's index is, answers 403 for a project that it does not have.
    is_anonymous = "Authorization" not in error.request.headers
    is_bucket = is_anonymous and b"<Code>AccessDenied</Code>" in error.response.content
    return error.response.status_code == httpx2.codes.NOT_FOUND or is_bucket


@contextmanager
def _warnings_of_unearth() -> Iterator[list[logging.LogRecord]]:
    logger, handler = logging.getLogger("unearth.collector"), BufferingHandler(capacity=1000)
    handler.setLevel(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield handler.buffer
    finally:
        logger.removeHandler(handler)
