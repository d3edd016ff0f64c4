"""Fetching a release, from an index of our own on the loopback. Its archives hold toy files."""

import os
import random
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from hpu_patches import InputError
from hpu_patches.sources import open_release
from hpu_patches.sources.cache import cached_versions
from tests.support.indexes import FILES, SDIST, sdist, wheel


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
    index.faults = {SDIST: ["hang up"] * 4}
    with pytest.raises(InputError, match=r"cannot download vLLM 1\.2\.0"):
        open_release("1.2.0")
    assert cached_versions() == []
    assert len(python_files(open_release("1.2.0"))) == 2


def test_concurrent_runs_share_one_download(index):
    with ThreadPoolExecutor(4) as pool:
        releases = set(pool.map(open_release, ["1.2.0"] * 4))
    assert len(releases) == len(index.sent) == 1


def test_a_cache_that_lost_a_file_is_fetched_again(index):
    (open_release("1.2.0").root / "vllm" / "core.py").unlink()
    assert "vllm/core.py" in python_files(open_release("1.2.0"))


@pytest.mark.parametrize("damage", [b"", b"SIZE = 2\n", b"\0" * 9])
def test_a_damaged_file_is_fetched_again(index, damage):
    open_release("1.2.0")
    file = open_release("1.2.0").root / "vllm" / "core.py"
    before = file.stat()
    file.write_bytes(damage)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    open_release("1.2.0")
    assert file.read_bytes() == FILES["vllm/core.py"]


def test_a_damaged_release_is_refused_offline(index):
    (open_release("1.2.0").root / "vllm" / "core.py").write_text("")
    index.stop()
    with pytest.raises(InputError, match="is damaged"):
        open_release("1.2.0")


def test_a_cache_that_was_copied_is_kept(index, tmp_path, monkeypatch):
    open_release("1.2.0")
    monkeypatch.setenv("XDG_CACHE_HOME", str(shutil.copytree(tmp_path / "cache", tmp_path / "ci")))
    assert open_release("1.2.0").root.is_relative_to(tmp_path / "ci")
    assert len(index.sent) == 1


def test_opening_a_cached_release_imports_nothing_for_fetching(index):
    open_release("1.2.0")
    code = "import sys, hpu_patches.sources as s; s.open_release('1.2.0'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"filelock", "fsspec", "httpx2", "rich", "tarfile", "unearth"} & set(loaded)


def test_a_full_disk_is_not_blamed_on_the_archive(index):
    index.publish(SDIST, sdist({**FILES, "vllm/large.py": b"#" * 100_000}))
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))"
    code = f"from hpu_patches.cli import main; {limit}; exit(main(['list', '--vllm', 'latest']))"
    done = subprocess.run([sys.executable, "-B", "-c", code], capture_output=True, text=True)
    assert (done.returncode, cached_versions()) == (2, [])
    assert done.stderr.startswith("error: cannot write to the cache")


@pytest.mark.parametrize("fault", [429, 503, "hang up"])
@pytest.mark.parametrize("name", ["", SDIST, "vllm-1.3.0-py3-none-any.whl"])
def test_a_passing_fault_is_retried(index, name, fault):
    if name.endswith(".whl"):
        index.publish(name, wheel(FILES))
    index.faults = {name: [fault, fault]}
    assert len(python_files(open_release("latest"))) == 2
    assert index.faults == {name: []}


def test_a_lasting_fault_is_not(index):
    index.faults = {SDIST: [403, 403]}
    with pytest.raises(InputError, match=rf"{SDIST}: HTTP 403"):
        open_release("1.2.0")
    assert index.faults == {SDIST: [403]}


def test_a_wheel_comes_whole_from_a_server_without_ranges(index):
    index.publish("vllm-1.3.0-py3-none-any.whl", wheel(FILES))
    index.serves_ranges = False
    assert len(python_files(open_release("1.3.0"))) == 2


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
