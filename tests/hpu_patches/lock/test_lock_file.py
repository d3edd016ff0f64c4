"""The lock file, and `accept`, which writes it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from packaging.version import Version

from hpu_patches.lock import Lock, Record, read_lock
from hpu_patches.lock.write import render
from tests.support.entries import RELEASE, run_json
from tests.support.toys import entry

CDIV = entry("vllm.utils.math_utils:cdiv", "noop", id="cdiv")
ROUND = entry("vllm.utils.math_utils:round_up", "noop", id="round")
BODY = "utils/math_utils.py", "return -(a // -b)", "return (a + b - 1) // b"
GOOD = "version: 1\nreleases: [0.35.0]\nentries:\n  cdiv:\n    target: a:b\n"


def test_the_order_of_entries_and_of_runs_does_not_matter(project):
    newer = project.edited("0.36.0", *BODY)
    texts = []
    for entries, releases in (([CDIV, ROUND], [RELEASE, newer]), ([ROUND, CDIV], [newer, RELEASE])):
        project.lock.unlink(missing_ok=True)
        project.declare(*entries)
        for release in releases * 2:
            assert project.run("accept", vllm=release).status == 0
        texts.append(project.lock.read_text())
    assert texts[0] == texts[1]
    assert "releases: [0.35.0, 0.36.0]" in texts[0]
    assert "a // -b" not in texts[0]


def test_names_that_yaml_would_misread_survive(project):
    fingerprints = {Version("0.9.0"): "1234567890123456", Version("0.10.0"): "1234567e90123456"}
    fingerprints[Version("0.11.0")] = "0123456789012345"
    records = {name: Record("a:b", None, fingerprints) for name in ("yes", "0.20", "1e3", "null")}
    lock = Lock(project.lock, {Version("0.9.0")}, records)
    project.lock.write_text(render(lock))
    assert read_lock(project.manifest) == lock


def test_accepting_one_entry_leaves_the_others_and_the_releases(project):
    project.declare(CDIV, ROUND)
    report = run_json("accept", "cdiv", "--manifest", project.manifest, "--vllm", RELEASE)
    assert report["entries"] == [{"id": "cdiv", "outcome": "new", "why": None}]
    lock = read_lock(project.manifest)
    assert (list(lock.records), lock.releases) == (["cdiv"], set())


def test_a_broken_entry_is_refused_and_keeps_the_release_out(project):
    project.declare(CDIV, entry("vllm.gone:f", "noop", id="gone"))
    result = project.run("accept")
    assert result.status == 1
    assert "refused  gone: The target vllm.gone:f does not exist" in result.out
    lock = read_lock(project.manifest)
    assert (list(lock.records), lock.releases) == (["cdiv"], set())


@pytest.mark.parametrize(("name", "cause"), [("cdv", "Did you mean `cdiv`"), ("round", '"<0.20"')])
def test_an_id_that_is_unknown_or_out_of_range_is_unusable(project, name, cause):
    project.declare(CDIV, ROUND | {"vllm": "<0.20"})
    result = project.run("accept", name)
    assert (result.status, project.lock.exists()) == (2, False)
    assert cause in result.err


def test_a_narrowed_range_drops_its_releases(project):
    project.declare(CDIV)
    project.run("accept")
    project.declare(CDIV | {"vllm": ">=0.36"})
    project.run("accept")
    assert read_lock(project.manifest).records["cdiv"].fingerprints == {}


def test_a_failed_write_leaves_the_old_file(project, monkeypatch):
    project.declare(CDIV)
    project.run("accept")
    before = project.lock.read_bytes(), sorted(project.root.iterdir())

    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    project.declare(CDIV, ROUND)
    result = project.run("accept")
    assert (result.status, "No space left" in result.err) == (2, True)
    assert (project.lock.read_bytes(), sorted(project.root.iterdir())) == before


def test_concurrent_runs_lose_nothing(project):
    project.declare(CDIV, ROUND)
    command = [sys.executable, "-m", "hpu_patches", "accept", "--manifest", project.manifest]
    runs = [subprocess.Popen([*command, "--vllm", RELEASE, name]) for name in ("cdiv", "round")]
    assert [process.wait() for process in runs] == [0, 0]
    assert list(read_lock(project.manifest).records) == ["cdiv", "round"]


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("", 1, "not a lock file"),
        ("\0\1\2", 1, ""),
        (GOOD.replace("version: 1", "version: 2"), 1, "Upgrade"),
        (GOOD + "<<<<<<< HEAD\n  a:\n=======\n", 6, "a merge conflict"),
        (GOOD + "  cdiv:\n    target: a:b\n", 6, "duplicate"),
        (GOOD.replace("0.35.0", "soon"), 2, "`soon` is not a release number"),
        (GOOD.replace("target: a:b", "impl: a:b"), 5, "`target` is missing"),
        (GOOD + "    reviewd: {}\n", 6, "Did you mean `reviewed`"),
        (GOOD + "    reviewed: {abc: [0.35.0]}\n", 6, "`abc` is not a fingerprint"),
        (GOOD + "    reviewed: []\n", 6, "`reviewed` must be a mapping"),
        (GOOD[:-22], 3, "`entries` must be a mapping"),
    ],
)
@pytest.mark.parametrize("command", ["accept", "verify"])
def test_a_corrupt_lock_file_is_unusable_and_untouched(project, command, text, line, cause):
    project.declare(CDIV)
    project.lock.write_text(text)
    result = project.run(command)
    assert (result.status, project.lock.read_text()) == (2, text)
    assert f"{project.lock}:{line}: " in result.err
    assert cause in result.err


@pytest.mark.parametrize(
    ("release", "nearest"),
    [
        ("0.36.0", "0.35.0"),
        ("0.20.2", "0.20.1"),
        ("0.21.0", "0.20.1"),
        ("0.23.0", "0.20.1"),
        ("0.24.0", "0.26.0"),
        ("0.13.0", "0.20.0"),
    ],
)
def test_the_nearest_release(release, nearest):
    lock = Lock(Path(), set(map(Version, ["0.20.0", "0.20.1", "0.26.0", "0.35.0"])))
    assert lock.nearest(Version(release)) == Version(nearest)
