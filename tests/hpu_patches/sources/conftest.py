import os

import pytest
import tenacity

from tests.support.indexes import SDIST, Index, sdist


@pytest.fixture
def index(tmp_path, monkeypatch):
    """The only configured index, which has vLLM 1.2.0, and an empty cache."""
    server = Index()
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("UV_NO_CONFIG", "1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("PIP_INDEX_URL", server.url)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr("hpu_patches.sources.client._BACKOFF", tenacity.wait_none())
    server.publish(SDIST, sdist())
    yield server
    server.stop()


@pytest.fixture
def extra(index):
    """A second index, which has vLLM 1.5.0, and which no setting names yet."""
    server = Index()
    server.publish("vllm-1.5.0.tar.gz", sdist())
    yield server
    server.stop()
