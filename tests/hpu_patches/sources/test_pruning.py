import os
import time

import pytest

from hpu_patches.analysis import Package
from hpu_patches.sources import cache_folder, cached_versions, open_release, pruning
from tests.support.entries import run
from tests.support.indexes import FILES, sdist

DAY = 24 * 3600


def age(path, days):
    os.utime(path, (time.time() - days * DAY,) * 2)


@pytest.fixture
def releases(index):
    """Three of a megabyte each. The last was used longest ago."""
    names = ["1.3.0", "1.4.0", "1.5.0"]
    for days, name in enumerate(names, 1):
        index.publish(f"vllm-{name}.tar.gz", sdist({**FILES, "vllm/big.py": b"#" * 10**6}))
        age(open_release(name).root, days)
    return names


def cached():
    return list(map(str, cached_versions()))


def test_what_went_unused_for_longest_goes_first(releases, monkeypatch):
    monkeypatch.setenv(pruning.LIMIT_VARIABLE, "0.0025")
    open_release("1.5.0")
    assert run("cache", "prune").out.startswith("Removed 1.0 MB")
    assert cached() == ["1.3.0", "1.5.0"]


def test_a_command_prunes_but_spares_what_may_be_in_use(releases, monkeypatch, tmp_path):
    monkeypatch.setenv(pruning.LIMIT_VARIABLE, "0")
    open_release("1.4.0")
    (tmp_path / "acme.py").write_text("import vllm.core\n")
    assert run("verify", tmp_path / "acme.py", "--vllm", "1.4.0").status == 0
    assert cached() == ["1.4.0"]


def test_old_derived_files_go_and_old_downloads_stay(releases):
    derived = cache_folder() / "outlines/format/old.json"
    derived.parent.mkdir(parents=True)
    derived.write_text("{}")
    age(derived, 400), age(open_release("1.3.0").root, 400)
    pruning.prune()
    assert (derived.exists(), cached()) == (False, releases)


def test_clearing_leaves_what_is_not_the_commands(releases, tmp_path):
    (cache_folder() / "simulator").mkdir()
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/notes").write_text("kept")
    (cache_folder() / "facts").symlink_to(tmp_path / "mine")
    assert "MB  releases" in run("cache").out
    run("cache", "clear")
    assert cached() == []
    assert (cache_folder() / "simulator").exists() and (tmp_path / "mine/notes").exists()


@pytest.mark.parametrize("text", ["2GB", "-1", "nan"])
def test_a_bound_that_is_no_number_is_refused(index, monkeypatch, text):
    monkeypatch.setenv(pruning.LIMIT_VARIABLE, text)
    result = run("cache")
    assert (result.status, "is not a number of gigabytes" in result.err) == (2, True)


def test_an_edited_checkout_adds_no_word_index(index, tmp_path):
    (folder := tmp_path / "vllm").mkdir()
    for name in "abcdef":
        (folder / f"{name}.py").write_text("shared = 1\n")
    assert len(Package("vllm", folder).holding("shared")) == 6
    (folder / "a.py").write_text("renamed = 1\n")
    (folder / "b.py").rename(folder / "g.py")
    words = Package("vllm", folder).words
    assert words.holders("shared") == [f"vllm.{name}" for name in "cdefg"]
    assert words.holders("renamed") == ["vllm.a"]
    assert len(list(cache_folder().glob("words/*/*.stamps.json"))) == 1
    words.path.write_text("damaged")
    del words
    assert Package("vllm", folder).words.holders("renamed") == ["vllm.a"]
