"""Fetching a release, from an index of our own on the loopback. Its archives hold toy files."""

import hashlib
import io
import os
import random
import tarfile
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from hpu_patches import InputError
from hpu_patches.sources import open_release
from hpu_patches.sources.cache import cached_versions

FILES = {"vllm/__init__.py": b"", "vllm/core.py": b"SIZE = 1\n", "setup.py": b"raise SystemExit\n"}
SDIST = "vllm-1.2.0.tar.gz"


def sdist(files=FILES, links=()):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as tar:
        for name, target in links:
            member = tarfile.TarInfo(f"vllm-1.2.0/{name}")
            member.type, member.linkname = tarfile.SYMTYPE, target
            tar.addfile(member)
        for name, data in files.items():
            member = tarfile.TarInfo(f"vllm-1.2.0/{name}")
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return content.getvalue()


def wheel(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        index, name = self.server, self.path.rpartition("/")[2]
        links = (f'<a href="/{n}#sha256={digest}">{n}</a>' for n, digest in index.digests.items())
        body = index.files[name] if name else "".join(links).encode()
        start, _, end = self.headers.get("Range", "").removeprefix("bytes=").partition("-")
        self.send_response(206 if start else 200)
        if start:
            self.send_header("Content-Range", f"bytes {start}-{end}/{len(body)}")
            body = body[int(start) : int(end) + 1]
        self.send_header("Content-Type", "application/octet-stream" if name else "text/html")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        index.sent += [len(body)] if name else []
        self.wfile.write(body[: len(body) // 2] if name and index.hangs_up else body)

    def log_message(self, *arguments):
        pass


class Index(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files, self.digests, self.sent, self.hangs_up = {}, {}, [], False

    def publish(self, name, content):
        self.files[name], self.digests[name] = content, hashlib.sha256(content).hexdigest()

    def stop(self):
        self.shutdown()
        self.server_close()


@pytest.fixture
def index(tmp_path, monkeypatch):
    server = Index()
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("UV_NO_CONFIG", "1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("PIP_INDEX_URL", f"http://127.0.0.1:{server.server_port}/simple")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    server.publish(SDIST, sdist())
    yield server
    server.stop()


def python_files(release):
    return sorted(str(path.relative_to(release.root)) for path in release.root.rglob("*.py"))


def test_a_release_is_fetched_once_and_then_works_offline(index):
    release = open_release("1.2")
    assert python_files(release) == ["vllm/__init__.py", "vllm/core.py"]
    index.stop()
    assert open_release("1.2.0") == release
    with pytest.raises(InputError, match="cannot get vLLM from the package index"):
        open_release("1.3.0")


def test_latest_is_the_newest_final_release(index):
    for version in ("1.10.0", "1.11.0rc1"):
        index.publish(f"vllm-{version}.tar.gz", sdist())
    assert str(open_release("latest")) == "1.10.0"


def test_an_unknown_release_names_its_neighbours(index):
    with pytest.raises(InputError, match=r"no vLLM 1\.1\.0\. The nearest releases are 1\.2\.0"):
        open_release("1.1.0")


def test_a_wrong_hash_caches_nothing(index):
    index.files[SDIST] = sdist({**FILES, "vllm/core.py": b"SIZE = 2\n"})
    with pytest.raises(InputError, match="does not match the sha256 hash"):
        open_release("1.2.0")
    assert cached_versions() == []


def test_an_interrupted_download_can_be_repeated(index):
    index.hangs_up = True
    with pytest.raises(InputError, match=r"cannot download vLLM 1\.2\.0"):
        open_release("1.2.0")
    assert cached_versions() == []
    index.hangs_up = False
    assert len(python_files(open_release("1.2.0"))) == 2


def test_concurrent_runs_share_one_download(index):
    with ThreadPoolExecutor(4) as pool:
        releases = set(pool.map(open_release, ["1.2.0"] * 4))
    assert len(releases) == len(index.sent) == 1


def test_a_cache_that_lost_a_file_is_fetched_again(index):
    (open_release("1.2.0").root / "vllm" / "core.py").unlink()
    assert "vllm/core.py" in python_files(open_release("1.2.0"))


def test_only_the_python_files_of_a_wheel_are_fetched(index):
    kernels = random.Random(0).randbytes(8 << 20)
    index.publish("vllm-1.3.0-py3-none-any.whl", wheel({**FILES, "vllm/_C.so": kernels}))
    assert python_files(open_release("1.3.0")) == ["vllm/__init__.py", "vllm/core.py"]
    assert sum(index.sent) < len(kernels) / 4


def test_nothing_is_unpacked_outside_the_cache(index, tmp_path):
    files = {**FILES, "vllm/../../../../../escaped.py": b"", "vllm/link/through.py": b""}
    index.publish(SDIST, sdist(files, links=[("vllm/link", str(tmp_path))]))
    release = open_release("1.2.0")
    assert all(path.is_relative_to(release.root) for path in tmp_path.rglob("*.py"))
    assert not (release.root / "vllm" / "link").is_symlink()


def test_a_wheel_that_differs_from_its_record_is_refused(index, tmp_path):
    record = {"vllm-1.3.0.dist-info/RECORD": b"vllm/core.py,sha256=other,9\n"}
    (tmp_path / "vllm.whl").write_bytes(wheel({**FILES, **record}))
    with pytest.raises(InputError, match="does not match the wheel's RECORD"):
        open_release(str(tmp_path / "vllm.whl"))


def test_a_checkout_without_a_version_asks_for_one(tmp_path, monkeypatch):
    (tmp_path / "vllm").mkdir()
    (tmp_path / "vllm" / "__init__.py").touch()
    with pytest.raises(InputError, match="HPU_PATCHES_VLLM_VERSION"):
        _ = open_release(str(tmp_path)).version
    monkeypatch.setenv("HPU_PATCHES_VLLM_VERSION", "0.36.0")
    assert str(open_release(str(tmp_path))) == "0.36.0"
