"""pip's `proxy` and `client-cert`, and a server's `Retry-After`."""

import ssl
import time
from email.utils import formatdate

import pytest
import trustme

from hpu_patches import InputError
from hpu_patches.sources import open_release
from tests.support.indexes import Handler


@pytest.mark.parametrize("scheme", ["http://", ""])
def test_the_proxy_is_used_even_for_a_trusted_host(index, extra, monkeypatch, scheme):
    """The second index answers whatever it is asked for, as a proxy that has it cached would."""
    monkeypatch.setenv("PIP_PROXY", f"{scheme}127.0.0.1:{extra.server_port}")
    assert str(open_release("latest")) == "1.5.0"
    monkeypatch.setenv("PIP_TRUSTED_HOST", "127.0.0.1")
    assert str(open_release("latest")) == "1.5.0"


def test_the_client_certificate_is_shown(index, monkeypatch, tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    accept = index.get_request

    def accept_with_tls():
        connection, address = accept()
        return context.wrap_socket(connection, server_side=True), address

    index.get_request = accept_with_tls
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("me").private_key_and_cert_chain_pem.write_to_path(tmp_path / "me.pem")
    monkeypatch.setenv("PIP_INDEX_URL", index.url.replace("http", "https"))
    monkeypatch.setenv("PIP_CERT", str(tmp_path / "ca.pem"))
    with pytest.raises(InputError, match="cannot get vLLM"):
        open_release("latest")
    monkeypatch.setenv("PIP_CLIENT_CERT", str(tmp_path / "ca.pem"))
    with pytest.raises(InputError, match="cannot use the client certificate"):
        open_release("latest")
    monkeypatch.setenv("PIP_CLIENT_CERT", str(tmp_path / "me.pem"))
    assert str(open_release("latest")) == "1.2.0"


@pytest.fixture
def busy(index, monkeypatch):
    """Makes the index answer 429 once, and returns the waits."""
    waits, answer = [], Handler._answer
    monkeypatch.setattr(time, "sleep", waits.append)

    def ask_for(wait):
        def with_header(self, status, body, fault=None, headers=None):
            answer(self, status, body, fault, {"Retry-After": wait} if status == 429 else headers)

        monkeypatch.setattr(Handler, "_answer", with_header)
        index.faults = {"": [429]}
        return waits

    return ask_for


@pytest.mark.parametrize("is_date", [False, True])
def test_retry_after_is_waited_for(busy, is_date):
    waits = busy(formatdate(time.time() + 60, usegmt=True) if is_date else "60")
    assert str(open_release("1.2.0")) == "1.2.0"
    assert waits == [pytest.approx(60, abs=30 * is_date)]


def test_a_long_wait_is_reported_and_not_made(busy):
    waits = busy("3600")
    with pytest.raises(InputError, match="HTTP 429, which asks to wait 3600 seconds"):
        open_release("1.2.0")
    assert waits == []
