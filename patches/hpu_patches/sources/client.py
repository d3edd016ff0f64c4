"""HTTP for the package index: it retries a passing fault, and words one without secrets."""

import email.utils
import os
import re
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import httpx2
import tenacity
from unearth.auth import MultiDomainBasicAuth
from unearth.fetchers import PyPIClient

from hpu_patches.errors import InputError

#: Whatever a request can raise. A malformed URL or listing gives a ValueError.
REQUEST_ERRORS = (httpx2.HTTPError, httpx2.InvalidURL, ValueError)
_DEFAULT_TIMEOUT_SECONDS = 30
# With waits that double from a quarter of a second, being offline costs under two seconds.
_DEFAULT_RETRIES = 3
_BACKOFF = tenacity.wait_exponential(multiplier=0.25, max=10)
# A server that asks for more seconds than this is not tried again.
_LONGEST_WAIT = 120
_PASSING_STATUSES = {408, 429, 500, 502, 503, 504, 520, 527}
_PASSING_ERRORS = (httpx2.TimeoutException, httpx2.NetworkError, httpx2.RemoteProtocolError)
_BARE_YANKED = re.compile(rb"(?<=\sdata-yanked)(?=[\s>/])(?!\s*=)")


class Client(PyPIClient):
    """unearth's client, set up as the user's pip or uv is."""

    def __init__(self, settings: dict[str, list[str]], index_urls: list[str]) -> None:
        trust, proxy = _trust(settings), next(iter(settings.get("proxy", [])), None)
        hosts = " ".join(settings.get("trusted-host", [])).split()
        timeouts = [*settings.get("timeout", []), *settings.get("default-timeout", [])]
        try:
            # pip lets the scheme be left out.
            proxy = proxy if proxy is None or "://" in proxy else f"http://{proxy}"
            # unearth's own transport for a trusted host would bypass the proxy and the certificate.
            unverified = httpx2.HTTPTransport(verify=_trust(settings, verify=False), proxy=proxy)
            super().__init__(
                trusted_hosts=hosts,
                verify=trust,
                proxy=proxy,
                mounts={f"all://{host}": unverified for host in hosts},
                timeout=_number(timeouts, _DEFAULT_TIMEOUT_SECONDS),
                follow_redirects=True,
            )
        except REQUEST_ERRORS:
            raise InputError("the URL of a proxy, or a trusted host, is malformed") from None
        well_formed = [url for url in index_urls if is_well_formed(url)]
        self.auth = MultiDomainBasicAuth(prompting=False, index_urls=well_formed)
        retries = int(_number(settings.get("retries", []), _DEFAULT_RETRIES))
        #: Calls a function with its arguments, and again while it meets a passing fault.
        self.retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_is_passing),
            stop=tenacity.stop_after_attempt(1 + retries),
            wait=_wait,
            reraise=True,
        )

    def get(self, url: Any, **options: Any) -> httpx2.Response:
        """A listing, for unearth. Left to itself, it would log a failure and list no files."""
        response = super().get(url, **options)
        if response.is_error:
            response.raise_for_status()
        # unearth overlooks the mark of a yanked file when it has no value, which PEP 592 allows.
        content = _BARE_YANKED.sub(b'=""', response.content)
        headers = {"Content-Type": response.headers.get("Content-Type", "unknown")}
        return httpx2.Response(200, headers=headers, content=content, request=response.request)

    @contextmanager
    def file(self, url: str, byte_range: str | None = None) -> Iterator[httpx2.Response]:
        headers = {"Accept-Encoding": "identity"}
        if byte_range:
            headers["Range"] = f"bytes={byte_range}"
        with self.stream("GET", url, headers=headers) as response:
            yield response.raise_for_status()


def is_well_formed(url: str) -> bool:
    try:
        _ = urlsplit(url).port
    except ValueError:
        return False
    return True


def without_secrets(url: str) -> str:
    """A URL for a message. In one that is malformed, any part may be a piece of the password."""
    scheme, separator, rest = url.partition("://")
    if not separator or not scheme.isalpha():
        scheme, separator, rest = "", "", url
    if "@" not in rest and not is_well_formed(url):
        return "a URL in the settings"
    return scheme + separator + rest.rpartition("@")[2].partition("?")[0].partition("#")[0]


def describe(error: Exception) -> str:
    """The cause of a failed request. A library's message about a URL quotes it, so is dropped."""
    if isinstance(error, httpx2.HTTPStatusError):
        wait = _asked_wait(error)
        asked = f", which asks to wait {wait:.0f} seconds" if wait > _LONGEST_WAIT else ""
        return f"HTTP {error.response.status_code}{asked}"
    if isinstance(error, OSError):
        return error.strerror or type(error).__name__
    if isinstance(error, (*_PASSING_ERRORS, httpx2.ProxyError, httpx2.TooManyRedirects)):
        return str(error) or type(error).__name__
    return f"the URL or the answer is malformed ({type(error).__name__})"


def _trust(settings: dict[str, list[str]], *, verify: bool = True) -> ssl.SSLContext:
    """The certificates to trust, and the one to show."""
    cert, own = (next(iter(settings.get(key, [])), None) for key in ("cert", "client-cert"))
    try:
        if verify and cert:
            context = ssl.create_default_context(cafile=os.path.expanduser(cert))  # noqa: PTH111
        else:
            context = httpx2.create_ssl_context(verify=verify)
    except OSError as error:
        raise InputError(f"cannot read the certificates in {cert}: {error}") from error
    try:
        if own:
            context.load_cert_chain(os.path.expanduser(own), password="")  # noqa: PTH111
    except OSError as error:
        raise InputError(
            f"cannot use the client certificate {own}: {error.strerror or error}. It must be one "
            "PEM file with the certificate and its key, without a password."
        ) from error
    return context


def _wait(attempt: tenacity.RetryCallState) -> float:
    error = attempt.outcome.exception() if attempt.outcome else None
    return max(_BACKOFF(attempt), _asked_wait(error))


def _asked_wait(error: BaseException | None) -> float:
    """The seconds that an answer's `Retry-After` asks for, as a number or as a date."""
    if not isinstance(error, httpx2.HTTPStatusError):
        return 0
    asked = error.response.headers.get("Retry-After", "").strip()
    if asked.isdecimal():
        return float(asked)
    date = email.utils.parsedate_tz(asked)
    return email.utils.mktime_tz(date) - time.time() if date else 0


def _is_passing(error: BaseException) -> bool:
    if isinstance(error, httpx2.HTTPStatusError):
        return (
            error.response.status_code in _PASSING_STATUSES and _asked_wait(error) <= _LONGEST_WAIT
        )
    return isinstance(error, _PASSING_ERRORS)


def _number(values: list[str], default: float) -> float:
    return float(values[0]) if values and values[0].replace(".", "", 1).isdecimal() else default
