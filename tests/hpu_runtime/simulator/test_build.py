"""The build and its cache, on a source file that compiles at once."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import pytest

from hpu_runtime.simulator import SimulatorError
from hpu_runtime.simulator.build import library_path


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "a cache"))
    monkeypatch.delenv("CXX", raising=False)
    source = tmp_path / "answer.cpp"
    source.write_text('extern "C" int answer() { return 1; }')
    return source


def answer(source):
    return ctypes.CDLL(str(library_path(source.parent))).answer()


def test_builds_that_start_together_compile_once(source, caplog):
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(answer, [source] * 3)) == [1, 1, 1]
    assert caplog.text.count("Compiling") == 1


def test_a_changed_source_is_rebuilt_and_a_cached_one_needs_no_compiler(source, monkeypatch):
    assert answer(source) == 1
    source.write_text('extern "C" int answer() { return 2; }')
    assert answer(source) == 2
    monkeypatch.setenv("PATH", "")
    assert answer(source) == 2


def test_an_interrupted_build_is_not_mistaken_for_a_library(source, monkeypatch):
    dying = source.with_name("dying.sh")
    dying.write_text('while [ "$1" != -o ]; do shift; done; echo half > "$2"; kill -9 $$')
    monkeypatch.setenv("CXX", f"sh {dying}")
    with pytest.raises(SimulatorError, match="could not compile"):
        answer(source)
    monkeypatch.delenv("CXX")
    assert answer(source) == 1


def test_without_a_compiler_the_error_says_what_to_install(source, monkeypatch):
    monkeypatch.setenv("PATH", str(source.parent))
    with pytest.raises(SimulatorError, match=r"apt install g\+\+"):
        answer(source)


def test_an_unwritable_cache_is_named(source, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(source))
    with pytest.raises(SimulatorError, match="XDG_CACHE_HOME"):
        answer(source)
